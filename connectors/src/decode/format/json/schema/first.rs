//! The columns of a JSON Schema by the first rules. Jobs that began with these columns keep them, so nothing here may
//! change.

use arrow::datatypes::{DataType, Field};
use serde_json::Value;
use tranche_common::{Error, Result};

use crate::limits::{MAX_SCHEMA_FIELDS, MAX_TYPE_DEPTH};
use crate::schema::{TEXT, array_of, timestamp_type};

pub(super) fn columns(schema: &str) -> Result<DataType> {
    let refuse =
        |why: &str| Error::bad_job(format!("the topic's JSON Schema {why}")).remedy("list the columns in schema");
    let root = serde_json::from_str(schema).map_err(|_| refuse("is not JSON"))?;
    let mut walk = Walk { root: &root, open: vec!["#"], visits: 0 };
    match walk.column(&root, 0) {
        _ if walk.visits > MAX_SCHEMA_FIELDS => Err(refuse(&format!("has more than {MAX_SCHEMA_FIELDS} fields"))),
        columns @ DataType::Struct(_) => Ok(columns),
        _ => Err(refuse("lists no properties")),
    }
}

struct Walk<'a> {
    root: &'a Value,
    /// The references that are being followed. To meet one again is recursion.
    open: Vec<&'a str>,
    visits: usize,
}

impl<'a> Walk<'a> {
    fn column(&mut self, schema: &'a Value, depth: usize) -> DataType {
        self.visits += 1;
        if self.visits > MAX_SCHEMA_FIELDS || depth.max(self.open.len()) > MAX_TYPE_DEPTH {
            return TEXT;
        }
        if let Some(reference) = schema["$ref"].as_str() {
            let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
            let Some(target) = target.filter(|_| !self.open.contains(&reference)) else { return TEXT };
            self.open.push(reference);
            let column = self.column(target, depth);
            self.open.pop();
            return column;
        }
        if let Some(choices) = schema["oneOf"].as_array().or(schema["anyOf"].as_array()) {
            return only(choices, |choice| choice["type"] != "null").map_or(TEXT, |choice| self.column(choice, depth));
        }
        let name = match &schema["type"] {
            Value::Array(names) => only(names, |name| name != "null").and_then(Value::as_str),
            name => name.as_str(),
        };
        match (name, schema["format"].as_str(), schema["properties"].as_object()) {
            (Some("boolean"), ..) => DataType::Boolean,
            (Some("integer"), ..) => DataType::Int64,
            (Some("number"), ..) => DataType::Float64,
            (Some("string"), Some("date-time"), _) => timestamp_type(),
            (Some("string"), Some("date"), _) => DataType::Date32,
            (Some("array"), ..) => array_of(self.column(&schema["items"], depth + 1)),
            (Some("object") | None, _, Some(properties)) if !properties.is_empty() => {
                let fields = properties.iter().map(|(name, part)| Field::new(name, self.column(part, depth + 1), true));
                DataType::Struct(fields.collect())
            }
            _ => TEXT,
        }
    }
}

fn only(values: &[Value], keep: impl Fn(&Value) -> bool) -> Option<&Value> {
    let mut kept = values.iter().filter(|value| keep(value));
    kept.next().filter(|_| kept.next().is_none())
}
