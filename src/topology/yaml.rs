//! YAML text to a tree whose scalars are still text, so that `version: 1.10` stays `1.10`.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::faults::{Faults, child};

const LARGEST_FILE: usize = 1 << 20;

/// Also notes the line of each setting in `faults`.
pub fn read(text: &str, faults: &mut Faults) -> Option<Value> {
    if text.len() > LARGEST_FILE {
        faults.add("", "the file is larger than 1 MiB", "check that this is the right file");
        return None;
    }
    let text = text.trim_start_matches('\u{feff}');
    match serde_saphyr::from_str::<Spanned<Node>>(text) {
        Ok(root) => Some(tree(root, "", text, faults)),
        Err(error) => {
            // A snippet of the file could show a password.
            let problem = error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let line = error.location().map_or(1, |at| at.line());
            faults.add_at(
                line,
                "",
                problem,
                "fix the YAML: indent with spaces, and quote text with `:`, `#` or `{`".into(),
            );
            None
        }
    }
}

fn tree(node: Spanned<Node>, path: &str, text: &str, faults: &mut Faults) -> Value {
    match node.value {
        Node::Null => Value::Null,
        Node::Text(string) => Value::String(string),
        Node::Plain(fallback) => {
            let span = node.defined.span();
            let range = span.byte_offset().zip(span.byte_len()).map(|(at, length)| at as usize..(at + length) as usize);
            Value::String(range.and_then(|range| text.get(range)).map_or(fallback, str::to_owned))
        }
        Node::List(items) => (items.into_iter().enumerate())
            .map(|(index, item)| {
                faults.locate(&child(path, index), item.referenced.line());
                tree(item, &child(path, index), text, faults)
            })
            .collect(),
        Node::Map(entries) => (entries.into_iter())
            .map(|(key, value)| {
                faults.locate(&child(path, &key.value), key.referenced.line());
                let value = tree(value, &child(path, &key.value), text, faults);
                (key.value, value)
            })
            .collect(),
    }
}

enum Node {
    Null,
    Text(String),
    /// What YAML took for a number or a boolean.
    Plain(String),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Spanned<Node>)>),
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! visit_plain {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Node, E> {
            Ok(Node::Plain(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a setting")
    }

    visit_plain!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        Ok(Node::Text(text.to_owned()))
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
    }
}
