//! One walk over Avro bytes, which either only checks them or builds their JSON.

use serde_json::{Map, Value};

use super::logical::{Content, show_float};
use super::plan::{Field, Node, Plan};
use crate::payload::flaw::Flaw;
use crate::payload::wire::{self, Budget, malformed};

/// What a walk makes. `()` is nothing, with no allocation.
pub(super) trait Output: Sized {
    const IS_BUILT: bool;
    fn of(value: impl FnOnce() -> Value) -> Self;
    fn into_value(self) -> Value;
}

impl Output for () {
    const IS_BUILT: bool = false;

    fn of(_: impl FnOnce() -> Value) {}

    fn into_value(self) -> Value {
        Value::Null
    }
}

impl Output for Value {
    const IS_BUILT: bool = true;

    fn of(value: impl FnOnce() -> Value) -> Self {
        value()
    }

    fn into_value(self) -> Value {
        self
    }
}

/// Of a record, only the `wanted` fields are built.
pub(super) fn all<O: Output>(plan: &Plan, bytes: &[u8], wanted: Option<&[String]>) -> Result<O, Flaw> {
    let mut walk = Walk { nodes: &plan.0, rest: bytes, budget: Budget::of(bytes) };
    let output = match &plan.0[0] {
        Node::Record(fields, defaults) => walk.record(fields, defaults, wanted),
        _ => walk.read(0),
    }?;
    if walk.rest.is_empty() {
        Ok(output)
    } else {
        Err(malformed(format_args!("{} bytes follow its end", walk.rest.len())))
    }
}

struct Walk<'a> {
    nodes: &'a [Node],
    rest: &'a [u8],
    budget: Budget,
}

impl<'a> Walk<'a> {
    fn read<O: Output>(&mut self, node: usize) -> Result<O, Flaw> {
        Ok(match &self.nodes[node] {
            Node::Null => O::of(|| Value::Null),
            Node::Boolean => match wire::take_array(&mut self.rest)? {
                [byte @ (0 | 1)] => O::of(|| (byte == 1).into()),
                _ => return Err(malformed("a boolean is neither 0 nor 1")),
            },
            Node::Int(count) => {
                let number = i32::try_from(self.long()?).map_err(|_| malformed("an int has more than 32 bits"))?;
                O::of(|| count.show(number.into()))
            }
            Node::Long(count) => self.long().map(|number| O::of(|| count.show(number)))?,
            Node::Float => wire::take_array(&mut self.rest).map(|it| O::of(|| show_float(f32::from_le_bytes(it))))?,
            Node::Double => wire::take_array(&mut self.rest).map(|it| O::of(|| show_float(f64::from_le_bytes(it))))?,
            &Node::Bytes(content, size) => self.bytes(content, size).map(|bytes| O::of(|| content.show(bytes)))?,
            Node::Enum(symbols) => {
                let symbol = self.choose(symbols)?.as_deref().ok_or_else(|| malformed("the symbol is unknown"))?;
                O::of(|| symbol.into())
            }
            Node::Union(branches) => self.choose(branches).and_then(|&branch| self.read(branch))?,
            Node::Branch(name, inner) => {
                self.read::<O>(*inner).map(|it| O::of(|| Map::from_iter([(name.clone(), it.into_value())]).into()))?
            }
            &Node::Array(item) => {
                let mut items = Vec::new();
                self.blocks(|walk, index| {
                    let item = walk.read::<O>(item).map_err(|flaw| flaw.within(index))?;
                    items.extend(O::IS_BUILT.then(|| item.into_value()));
                    Ok(())
                })?;
                O::of(|| items.into())
            }
            &Node::Map(entry) => {
                let mut entries = Vec::new();
                self.blocks(|walk, _| {
                    let name = String::from_utf8_lossy(walk.bytes(Content::Text, None)?);
                    let entry = walk.read::<O>(entry).map_err(|flaw| flaw.within(&name))?;
                    entries.extend(O::IS_BUILT.then(|| (name.into_owned(), entry.into_value())));
                    Ok(())
                })?;
                O::of(|| Map::from_iter(entries).into())
            }
            Node::Record(fields, defaults) => self.record(fields, defaults, None)?,
            Node::Unreadable(why) => return Err(malformed(why)),
        })
    }

    fn record<O: Output>(
        &mut self,
        fields: &[Field],
        defaults: &Map<String, Value>,
        wanted: Option<&[String]>,
    ) -> Result<O, Flaw> {
        self.budget.descend()?;
        self.budget.spend(fields.len() + defaults.len())?;
        let mut built = Vec::new();
        for Field { name, node, is_kept, .. } in fields {
            match O::IS_BUILT && *is_kept && wanted.is_none_or(|it| it.contains(name)) {
                true => self.read(*node).map(|value| built.push((name.clone(), value))),
                false => self.read::<()>(*node),
            }
            .map_err(|flaw| flaw.within(name))?;
        }
        self.budget.ascend();
        Ok(O::of(|| Map::from_iter(built.into_iter().chain(defaults.clone())).into()))
    }

    /// A negative count is followed by the size of its block, for readers that skip it.
    fn blocks(&mut self, mut item: impl FnMut(&mut Self, usize) -> Result<(), Flaw>) -> Result<(), Flaw> {
        self.budget.descend()?;
        let mut done = 0;
        while let claimed @ (..=-1 | 1..) = self.long()? {
            let size = (claimed < 0).then(|| self.long()).transpose()?;
            let (count, before) = (usize::try_from(claimed.unsigned_abs()).unwrap_or(usize::MAX), self.rest.len());
            self.budget.spend(count)?;
            (done..done + count).try_for_each(|index| item(self, index))?;
            done += count;
            if size.is_some_and(|size| size != (before - self.rest.len()) as i64) {
                return Err(malformed("a block is not as long as it says"));
            }
        }
        self.budget.ascend();
        Ok(())
    }

    fn bytes(&mut self, content: Content, size: Option<usize>) -> Result<&'a [u8], Flaw> {
        // A negative length turns into one that no record has.
        let length = size.map_or_else(|| self.long().map(|it| it as u64), |size| Ok(size as u64))?;
        let bytes = wire::take(&mut self.rest, length)?;
        if content == Content::Text && !bytes.is_ascii() {
            wire::text(bytes)?;
        }
        Ok(bytes)
    }

    fn choose<'c, T>(&mut self, choices: &'c [T]) -> Result<&'c T, Flaw> {
        let chosen = usize::try_from(self.long()?).ok().and_then(|index| choices.get(index));
        chosen.ok_or_else(|| malformed("the schema has no such branch or symbol"))
    }

    fn long(&mut self) -> Result<i64, Flaw> {
        wire::zigzag(&mut self.rest)
    }
}
