//! How to read what one schema wrote as another: Avro's schema resolution, done once.

use apache_avro::Schema;
use apache_avro::schema::{InnerDecimalSchema, Name, RecordSchema, UuidSchema};
use foldhash::HashMap;
use serde_json::{Map, Value};

use super::logical::{Content, Count};

/// Nodes refer to each other by index, since types can be recursive. The first is the root.
#[derive(Clone, Debug)]
pub(super) struct Plan(pub Vec<Node>);

#[derive(Clone, Debug)]
pub(super) enum Node {
    Null,
    Boolean,
    Int(Count),
    Long(Count),
    Float,
    Double,
    /// With the size of a `fixed`.
    Bytes(Content, Option<usize>),
    /// The reader's symbol for each of the writer's, where it has one.
    Enum(Vec<Option<String>>),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    /// One of several branches that are not null, shown as `{"name": value}`.
    Branch(String, usize),
    /// With the defaults of the reader's fields that the writer lacks.
    Record(Vec<Field>, Map<String, Value>),
    /// It fails only the records that get there.
    Unreadable(String),
}

#[derive(Clone, Debug)]
pub(super) struct Field {
    pub name: String,
    pub node: usize,
    /// The reader has it too.
    pub is_kept: bool,
    pub default: Option<Value>,
}

type Names<'a> = HashMap<&'a Name, &'a Schema>;

/// A type, and the names that it can use.
#[derive(Clone, Copy)]
struct Type<'a>(&'a Schema, &'a Names<'a>);

#[derive(Default)]
struct Planner<'a> {
    nodes: Vec<Node>,
    numbers: HashMap<(*const Schema, *const Schema), usize>,
    /// Pairs that have a number and no node yet.
    pending: Vec<(usize, Type<'a>, Type<'a>)>,
}

impl Plan {
    /// Each list has a schema, then those that it refers to.
    pub fn new(writer: &[Schema], reader: &[Schema]) -> Self {
        let (mut written, mut read) = (Names::default(), Names::default());
        writer.iter().for_each(|schema| gather_names(schema, &mut written));
        reader.iter().for_each(|schema| gather_names(schema, &mut read));
        let mut planner = Planner::default();
        planner.number(Type(&writer[0], &written), Type(&reader[0], &read));
        while let Some((number, writer, reader)) = planner.pending.pop() {
            planner.nodes[number] = planner.resolve(writer, reader);
        }
        Self(planner.nodes)
    }
}

fn gather_names<'a>(schema: &'a Schema, names: &mut Names<'a>) {
    match schema {
        Schema::Ref { .. } => return,
        Schema::Record(it) => it.fields.iter().for_each(|field| gather_names(&field.schema, names)),
        Schema::Union(it) => it.variants().iter().for_each(|variant| gather_names(variant, names)),
        Schema::Array(it) => gather_names(&it.items, names),
        Schema::Map(it) => gather_names(&it.types, names),
        _ => {}
    }
    names.extend(schema.name().map(|name| (name, schema)));
}

impl<'a> Planner<'a> {
    fn number(&mut self, writer: Type<'a>, reader: Type<'a>) -> usize {
        *self.numbers.entry((writer.0, reader.0)).or_insert_with(|| {
            self.pending.push((self.nodes.len(), writer, reader));
            self.nodes.push(Node::Null);
            self.nodes.len() - 1
        })
    }

    fn resolve(&mut self, writer: Type<'a>, reader: Type<'a>) -> Node {
        let mismatch = || Node::Unreadable(format!("{} cannot be read as {}", writer.label(), reader.label()));
        match (writer.0, reader.0) {
            (Schema::Union(written), _) => {
                Node::Union(written.variants().iter().map(|it| self.number(writer.child(it), reader)).collect())
            }
            (_, Schema::Union(read)) => {
                let branches = || read.variants().iter().map(|it| reader.child(it));
                let same = branches().find(|it| it.label() == writer.label());
                match same.or_else(|| branches().find(|&it| writer.fits(it))) {
                    None => mismatch(),
                    Some(it) if matches!(it.0, Schema::Null) || !has_choice(read.variants()) => {
                        self.resolve(writer, it)
                    }
                    Some(it) => Node::Branch(it.label(), self.number(writer, it)),
                }
            }
            _ if !writer.fits(reader) => mismatch(),
            (Schema::Array(a), Schema::Array(b)) => {
                Node::Array(self.number(writer.child(&a.items), reader.child(&b.items)))
            }
            (Schema::Map(a), Schema::Map(b)) => Node::Map(self.number(writer.child(&a.types), reader.child(&b.types))),
            (Schema::Enum(written), Schema::Enum(read)) => {
                let symbol = |it: &String| read.symbols.contains(it).then(|| it.clone()).or(read.default.clone());
                Node::Enum(written.symbols.iter().map(symbol).collect())
            }
            (Schema::Record(written), Schema::Record(read)) => self.record((written, writer), (read, reader)),
            _ => scalar(writer.0).zip(scalar(reader.0)).and_then(|(a, b)| promote(a, b)).unwrap_or_else(mismatch),
        }
    }

    fn record(
        &mut self,
        (written, writer): (&'a RecordSchema, Type<'a>),
        (read, reader): (&'a RecordSchema, Type<'a>),
    ) -> Node {
        let mut unmatched: Vec<_> = read.fields.iter().collect();
        let mut fields = Vec::new();
        for field in &written.fields {
            let by_alias = |it: &&apache_avro::schema::RecordField| {
                it.aliases.contains(&field.name) && !written.lookup.contains_key(&it.name)
            };
            let found = unmatched.iter().position(|it| it.name == field.name).or(unmatched.iter().position(by_alias));
            let (own, theirs) = (writer.child(&field.schema), found.map(|index| unmatched.remove(index)));
            fields.push(Field {
                name: theirs.unwrap_or(field).name.clone(),
                node: self.number(own, theirs.map_or(own, |it| reader.child(&it.schema))),
                is_kept: theirs.is_some(),
                default: field.default.as_ref().map(|it| own.default(it)),
            });
        }
        let mut defaults = Map::new();
        for field in unmatched {
            let Some(default) = &field.default else {
                return Node::Unreadable(format!("it lacks {}, which has no default", field.name));
            };
            defaults.insert(field.name.clone(), reader.child(&field.schema).default(default));
        }
        Node::Record(fields, defaults)
    }
}

impl<'a> Type<'a> {
    fn child(self, schema: &'a Schema) -> Self {
        let named = if let Schema::Ref { name } = schema { self.1.get(name).copied() } else { None };
        Self(named.unwrap_or(schema), self.1)
    }

    /// What Avro calls it in a union.
    fn label(self) -> String {
        let plain = match (self.0, scalar(self.0)) {
            (Schema::Array(_), _) => "array",
            (Schema::Map(_), _) => "map",
            (_, Some(Node::Null)) => "null",
            (_, Some(Node::Boolean)) => "boolean",
            (_, Some(Node::Int(_))) => "int",
            (_, Some(Node::Long(_))) => "long",
            (_, Some(Node::Float)) => "float",
            (_, Some(Node::Double)) => "double",
            (_, Some(Node::Bytes(Content::Text, _))) => "string",
            (_, Some(_)) => "bytes",
            (_, None) => "a union",
        };
        self.0.name().map_or(plain.to_owned(), |name| name.fullname(None))
    }

    fn fits(self, reader: Self) -> bool {
        let is_called = |name: &Name| {
            let mut aliases = reader.0.aliases().into_iter().flatten();
            reader.0.name().is_some_and(|it| it.name() == name.name()) || aliases.any(|it| it.name() == name.name())
        };
        self.0.name().is_none_or(is_called)
            && match scalar(self.0).zip(scalar(reader.0)) {
                Some((written, read)) => promote(written, read).is_some(),
                None => std::mem::discriminant(self.0) == std::mem::discriminant(reader.0),
            }
    }

    /// A default as a schema spells it, in our own spelling.
    fn default(self, value: &Value) -> Value {
        match (self.0, value, scalar(self.0)) {
            (Schema::Union(it), _, _) if !value.is_null() => {
                let Some(first) = it.variants().iter().find(|it| !matches!(it, Schema::Null)) else {
                    return Value::Null;
                };
                let (first, is_named) = (self.child(first), has_choice(it.variants()));
                if is_named { serde_json::json!({first.label(): first.default(value)}) } else { first.default(value) }
            }
            (Schema::Array(it), Value::Array(items), _) => {
                items.iter().map(|item| self.child(&it.items).default(item)).collect()
            }
            (Schema::Map(it), Value::Object(entries), _) => {
                entries.iter().map(|(name, entry)| (name.clone(), self.child(&it.types).default(entry))).collect()
            }
            (Schema::Record(it), Value::Object(given), _) => (it.fields.iter())
                .filter_map(|field| {
                    Some((field.name.clone(), self.child(&field.schema).default(given.get(&field.name)?)))
                })
                .collect(),
            (_, Value::Number(number), Some(Node::Int(count) | Node::Long(count))) => {
                number.as_i64().map_or(Value::Null, |it| count.show(it))
            }
            (_, Value::String(text), Some(Node::Bytes(content, _))) if content != Content::Text => {
                content.show(&text.chars().map(|it| it as u8).collect::<Vec<_>>())
            }
            _ => value.clone(),
        }
    }
}

fn has_choice(variants: &[Schema]) -> bool {
    variants.iter().filter(|it| !matches!(it, Schema::Null)).count() > 1
}

fn scalar(schema: &Schema) -> Option<Node> {
    const MILLI: i128 = 1_000_000;
    const MICRO: i128 = 1000;
    Some(match schema {
        Schema::Null => Node::Null,
        Schema::Boolean => Node::Boolean,
        Schema::Float => Node::Float,
        Schema::Double => Node::Double,
        Schema::Int => Node::Int(Count::Plain),
        Schema::Date => Node::Int(Count::Date),
        Schema::TimeMillis => Node::Int(Count::Time(MILLI)),
        Schema::Long => Node::Long(Count::Plain),
        Schema::TimeMicros => Node::Long(Count::Time(MICRO)),
        Schema::TimestampMillis => Node::Long(Count::Timestamp(MILLI)),
        Schema::TimestampMicros => Node::Long(Count::Timestamp(MICRO)),
        Schema::TimestampNanos => Node::Long(Count::Timestamp(1)),
        Schema::LocalTimestampMillis => Node::Long(Count::LocalTimestamp(MILLI)),
        Schema::LocalTimestampMicros => Node::Long(Count::LocalTimestamp(MICRO)),
        Schema::LocalTimestampNanos => Node::Long(Count::LocalTimestamp(1)),
        Schema::String | Schema::Uuid(UuidSchema::String) => Node::Bytes(Content::Text, None),
        Schema::Bytes | Schema::BigDecimal => Node::Bytes(Content::Binary, None),
        Schema::Fixed(fixed) | Schema::Duration(fixed) => Node::Bytes(Content::Binary, Some(fixed.size)),
        Schema::Uuid(UuidSchema::Bytes) => Node::Bytes(Content::Uuid, None),
        Schema::Uuid(UuidSchema::Fixed(fixed)) => Node::Bytes(Content::Uuid, Some(fixed.size)),
        Schema::Decimal(it) => Node::Bytes(
            Content::Decimal { scale: it.scale, precision: it.precision.into() },
            if let InnerDecimalSchema::Fixed(fixed) = &it.inner { Some(fixed.size) } else { None },
        ),
        Schema::Array(_) | Schema::Map(_) | Schema::Union(_) | Schema::Record(_) | Schema::Enum(_) => return None,
        Schema::Ref { .. } => return None,
    })
}

/// Where both give a number or bytes a meaning, the writer's is the true one.
fn promote(written: Node, read: Node) -> Option<Node> {
    let count = |own, theirs| if own == Count::Plain || theirs == Count::Plain { theirs } else { own };
    Some(match (written, read) {
        (it @ Node::Null, Node::Null) | (it @ Node::Boolean, Node::Boolean) => it,
        (it @ (Node::Int(_) | Node::Long(_) | Node::Float), Node::Float | Node::Double) => it,
        (it @ Node::Double, Node::Double) => it,
        (Node::Int(own), Node::Int(theirs) | Node::Long(theirs)) => Node::Int(count(own, theirs)),
        (Node::Long(own), Node::Long(theirs)) => Node::Long(count(own, theirs)),
        (Node::Bytes(own, size), Node::Bytes(theirs, same)) if size == same => match (own, theirs) {
            (Content::Decimal { .. }, Content::Decimal { .. }) => Node::Bytes(own, size),
            _ => Node::Bytes(theirs, size),
        },
        _ => return None,
    })
}
