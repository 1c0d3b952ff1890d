//! From the JSON that [`super::read`] builds back to Avro. No error quotes the value.

use serde_json::Value;

use super::logical::parse_float;
use super::plan::{Node, Plan};
use crate::payload::flaw::{Flaw, Kind};
use crate::payload::wire::{Budget, put_zigzag};

pub(super) fn all(plan: &Plan, value: &Value) -> Result<Vec<u8>, Flaw> {
    let mut out = Vec::new();
    write(&plan.0, 0, value, &mut out, &mut Budget::of(&[])).map(|()| out)
}

fn write(nodes: &[Node], node: usize, value: &Value, out: &mut Vec<u8>, budget: &mut Budget) -> Result<(), Flaw> {
    let expected = |what: &str| Kind::Violation.because(format_args!("expected {what}"));
    match (&nodes[node], value) {
        (Node::Null, Value::Null) => {}
        (Node::Boolean, &Value::Bool(it)) => out.push(it.into()),
        (Node::Int(count), _) => {
            let number = count.parse(value).filter(|&it| i32::try_from(it).is_ok());
            put_zigzag(out, number.ok_or_else(|| expected("an int, or the date or time that it stands for"))?);
        }
        (Node::Long(count), _) => {
            put_zigzag(out, count.parse(value).ok_or_else(|| expected("a long, or the time that it stands for"))?);
        }
        (Node::Float, _) => out.extend(parse_float::<f32>(value).ok_or_else(|| expected("a number"))?.to_le_bytes()),
        (Node::Double, _) => out.extend(parse_float::<f64>(value).ok_or_else(|| expected("a number"))?.to_le_bytes()),
        (&Node::Bytes(content, size), _) => {
            let bytes = content.parse(value, size).ok_or_else(|| expected("text that fits the field's type"))?;
            size.is_none().then(|| put_zigzag(out, bytes.len() as i64));
            out.extend(bytes);
        }
        (Node::Enum(symbols), _) => {
            let index = symbols.iter().position(|it| it.as_deref() == value.as_str());
            put_zigzag(out, index.ok_or_else(|| expected("one of the enum's symbols"))? as i64);
        }
        (Node::Union(branches), _) => {
            let takes = |&branch: &usize| match &nodes[branch] {
                Node::Null => value.is_null(),
                Node::Branch(name, _) => value.as_object().is_some_and(|it| it.len() == 1 && it.contains_key(name)),
                _ => !value.is_null(),
            };
            let index = branches.iter().position(takes).ok_or_else(|| expected(r#"a branch, like {"long": 7}"#))?;
            put_zigzag(out, index as i64);
            write(nodes, branches[index], value, out, budget)?;
        }
        (Node::Branch(name, inner), _) => write(nodes, *inner, &value[name], out, budget)?,
        (&Node::Array(item), Value::Array(items)) => block(items.len(), out, |out| {
            (0..)
                .zip(items)
                .try_for_each(|(index, it)| write(nodes, item, it, out, budget).map_err(|it| it.within(index)))
        })?,
        (&Node::Map(entry), Value::Object(entries)) => block(entries.len(), out, |out| {
            entries.iter().try_for_each(|(name, it)| {
                put_zigzag(out, name.len() as i64);
                out.extend(name.as_bytes());
                write(nodes, entry, it, out, budget).map_err(|it| it.within('*'))
            })
        })?,
        (Node::Record(fields, _), Value::Object(given)) => {
            if !given.keys().all(|name| fields.iter().any(|it| it.name == *name)) {
                return Err(expected("only the fields that the schema has"));
            }
            // A default can lead back to its own record.
            budget.descend()?;
            for field in fields {
                let value = given.get(&field.name).or(field.default.as_ref());
                let written =
                    value.ok_or_else(|| expected("a value")).and_then(|it| write(nodes, field.node, it, out, budget));
                written.map_err(|flaw| flaw.within(&field.name))?;
            }
            budget.ascend();
        }
        _ => return Err(expected("another type")),
    }
    Ok(())
}

fn block(count: usize, out: &mut Vec<u8>, items: impl FnOnce(&mut Vec<u8>) -> Result<(), Flaw>) -> Result<(), Flaw> {
    if count > 0 {
        put_zigzag(out, count as i64);
        items(out)?;
    }
    out.push(0);
    Ok(())
}
