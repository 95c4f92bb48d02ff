//! An Avro schema's JSON to its types.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use serde_json::Value;
use tranche_common::job::EpochUnit;
use tranche_common::{Error, Result};

use super::schema::{RecordField, Scalar, Schema, Type, TypeId};
use crate::registry::Registered;

const DEBEZIUM_TIME: &str = "io.debezium.time.";

impl Schema {
    pub(crate) fn from_file(path: &Path) -> Result<Self> {
        Self::parse(&tranche_common::text::read(path)?, &[]).map_err(|error| error.context(path.display()))
    }

    pub(crate) fn from_registry(registered: &Registered) -> Result<Self> {
        Self::parse(&registered.schema, &registered.references)
    }

    fn parse(text: &str, references: &[(String, String)]) -> Result<Self> {
        let refuse = |why: String| {
            Error::bad_job(format!("not a valid Avro schema: {why}"))
                .remedy("give the schema as JSON, as in an .avsc file")
        };
        let mut parser = Parser::default();
        for (_, reference) in references.iter().rev() {
            parser.document(reference).map_err(refuse)?;
        }
        let root = parser.document(text).map_err(refuse)?;
        if let Some(name) = parser.ids.iter().filter(|(_, id)| parser.types[**id].is_none()).map(|(name, _)| name).min()
        {
            return Err(refuse(format!("the type {name} is not defined"))
                .remedy("correct its name, or define it in this schema"));
        }
        let names = parser.ids.into_iter().map(|(name, id)| (id, name)).collect();
        Ok(Self {
            types: parser.types.into_iter().flatten().collect(),
            root,
            names,
            aliases: parser.aliases,
            instants: parser.instants,
        })
    }
}

#[derive(Default)]
struct Parser {
    /// `None` for a name that has been used and not yet defined.
    types: Vec<Option<Type>>,
    ids: HashMap<String, TypeId>,
    aliases: HashMap<TypeId, Vec<String>>,
    instants: HashSet<TypeId>,
}

impl Parser {
    fn document(&mut self, text: &str) -> Result<TypeId, String> {
        let json =
            |text: &str| serde_json::from_slice::<Value>(&blank_comments(text)).map_err(|error| error.to_string());
        let document = json(text)?;
        // A registry's whole answer, saved as it came.
        match document["schema"].as_str().filter(|_| document.get("type").is_none()) {
            Some(inner) => self.any(&json(inner)?, ""),
            None => self.any(&document, ""),
        }
    }

    fn any(&mut self, schema: &Value, namespace: &str) -> Result<TypeId, String> {
        let parsed = match (schema, &schema["type"]) {
            (Value::Array(branches), _) => {
                let branches =
                    branches.iter().map(|branch| self.any(branch, namespace)).collect::<Result<Vec<_>, _>>()?;
                if branches.iter().any(|&branch| matches!(self.types[branch], Some(Type::Union(_)))) {
                    return Err("a union holds another union".to_owned());
                }
                Type::Union(branches)
            }
            (Value::String(name), _) | (_, Value::String(name)) => match name.as_str() {
                "null" => Type::Null,
                "record" | "error" | "enum" | "fixed" => return self.definition(name, schema, namespace),
                "array" => Type::Array(self.any(part(schema, "items")?, namespace)?),
                "map" => Type::Map(self.any(part(schema, "values")?, namespace)?),
                name => match primitive(name) {
                    Some(plain) => Type::Scalar(logical(plain, schema)),
                    None => return Ok(self.reference(name, namespace)),
                },
            },
            _ => return self.any(part(schema, "type")?, namespace),
        };
        let debezium = schema["connect.name"].as_str().and_then(|name| name.strip_prefix(DEBEZIUM_TIME));
        if let (Type::Scalar(Scalar::String), Some("ZonedTimestamp" | "IsoTimestamp")) = (&parsed, debezium) {
            self.instants.insert(self.types.len());
        }
        self.types.push(Some(parsed));
        Ok(self.types.len() - 1)
    }

    fn definition(&mut self, kind: &str, schema: &Value, around: &str) -> Result<TypeId, String> {
        let name = qualify(text(part(schema, "name")?)?, schema["namespace"].as_str().unwrap_or(around));
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let id = self.place_of(name.clone());
        let aliases = schema["aliases"].as_array().into_iter().flatten().filter_map(Value::as_str);
        self.aliases.insert(id, aliases.map(|alias| qualify(alias, namespace)).collect());
        let defined = match kind {
            "enum" => Type::Enum(texts(part(schema, "symbols")?)?),
            "fixed" => {
                let size =
                    part(schema, "size")?.as_u64().ok_or_else(|| format!("the size of {name} is not a number"))?;
                Type::Scalar(logical(Scalar::Bytes { size: Some(size as usize) }, schema))
            }
            _ => {
                let fields = list(part(schema, "fields")?)?.iter().map(|field| self.field(field, namespace));
                let fields = fields.collect::<Result<Vec<_>, _>>()?;
                let mut seen = HashSet::new();
                if let Some(repeated) = fields.iter().find(|field| !seen.insert(&field.name)) {
                    return Err(format!("{name} has two fields named {}", repeated.name));
                }
                Type::Record(fields)
            }
        };
        self.types[id] = Some(defined);
        Ok(id)
    }

    fn field(&mut self, field: &Value, namespace: &str) -> Result<RecordField, String> {
        Ok(RecordField {
            name: text(part(field, "name")?)?.to_owned(),
            aliases: field.get("aliases").map_or(Ok(Vec::new()), texts)?,
            type_id: self.any(part(field, "type")?, namespace)?,
            default: field.get("default").cloned(),
        })
    }

    fn reference(&mut self, name: &str, namespace: &str) -> TypeId {
        let qualified = qualify(name, namespace);
        self.ids.get(&qualified).or(self.ids.get(name)).copied().unwrap_or_else(|| self.place_of(qualified))
    }

    fn place_of(&mut self, full_name: String) -> TypeId {
        *self.ids.entry(full_name).or_insert_with(|| {
            self.types.push(None);
            self.types.len() - 1
        })
    }
}

fn qualify(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }
}

fn primitive(name: &str) -> Option<Scalar> {
    Some(match name {
        "boolean" => Scalar::Boolean,
        "int" => Scalar::Int,
        "long" => Scalar::Long,
        "float" => Scalar::Float,
        "double" => Scalar::Double,
        "string" => Scalar::String,
        "bytes" => Scalar::Bytes { size: None },
        _ => return None,
    })
}

/// A logical type that is unknown or invalid is its plain type, as the specification says.
fn logical(plain: Scalar, schema: &Value) -> Scalar {
    use EpochUnit::{Micros, Millis, Nanos};
    let debezium = || schema["connect.name"].as_str()?.strip_prefix(DEBEZIUM_TIME);
    match (plain, schema["logicalType"].as_str().or_else(debezium).unwrap_or_default()) {
        (Scalar::Int, "date" | "Date") => Scalar::Date,
        (Scalar::Int, "time-millis" | "Time") => Scalar::Time(Millis),
        (Scalar::Long, "time-micros" | "MicroTime") => Scalar::Time(Micros),
        (Scalar::Long, "NanoTime") => Scalar::Time(Nanos),
        (Scalar::Long, "timestamp-millis" | "local-timestamp-millis" | "Timestamp") => Scalar::Timestamp(Millis),
        (Scalar::Long, "timestamp-micros" | "local-timestamp-micros" | "MicroTimestamp") => Scalar::Timestamp(Micros),
        (Scalar::Long, "timestamp-nanos" | "local-timestamp-nanos" | "NanoTimestamp") => Scalar::Timestamp(Nanos),
        (Scalar::Bytes { size: Some(16) }, "uuid") => Scalar::Uuid,
        (Scalar::Bytes { size }, "decimal") => {
            let scale = schema.get("scale").map_or(Some(0), whole).and_then(|scale| u8::try_from(scale).ok());
            match (whole(&schema["precision"]), scale) {
                (Some(precision @ 1..), Some(scale)) if u64::from(scale) <= precision => {
                    Scalar::Decimal { size, precision: precision.min(38) as u8, scale }
                }
                _ => plain,
            }
        }
        _ => plain,
    }
}

/// Also `9.0` and `"9"`, which would otherwise turn a decimal into bytes with no word said.
fn whole(value: &Value) -> Option<u64> {
    let number: f64 = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    (number >= 0.0 && number.fract() == 0.0).then_some(number as u64)
}

fn part<'a>(schema: &'a Value, key: &str) -> Result<&'a Value, String> {
    schema.get(key).ok_or_else(|| format!("{:.60} has no \"{key}\"", schema.to_string()))
}

fn text(value: &Value) -> Result<&str, String> {
    value.as_str().ok_or_else(|| format!("{:.60} is not a string", value.to_string()))
}

fn list(value: &Value) -> Result<&Vec<Value>, String> {
    value.as_array().ok_or_else(|| format!("{:.60} is not an array", value.to_string()))
}

fn texts(value: &Value) -> Result<Vec<String>, String> {
    list(value)?.iter().map(|item| text(item).map(str::to_owned)).collect()
}

/// Java's parser allows comments, so schema files have them. Line ends stay, to keep an error's line number right.
fn blank_comments(text: &str) -> Vec<u8> {
    let (mut bytes, mut at) = (text.as_bytes().to_vec(), 0);
    while at < bytes.len() {
        let closer = match &bytes[at..] {
            [b'/', b'/', ..] => "\n",
            [b'/', b'*', ..] => "*/",
            [b'"', ..] => {
                at = crate::decode::format::json::scan::string(&bytes, at).map_or(bytes.len(), |string| string.end());
                continue;
            }
            _ => {
                at += 1;
                continue;
            }
        };
        let end = text[at + 2..].find(closer).map_or(bytes.len(), |length| at + 2 + length + closer.len());
        bytes[at..end].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
        at = end;
    }
    bytes
}
