//! The columns of an Avro schema. All can be null, since another version of the schema may lack any of them.

use arrow::datatypes::{DataType, Field};
use tranche_common::{Error, Result};

use super::schema::{Scalar, Schema, Type, TypeId};
use crate::decode::subjects::Rules;
use crate::limits::{MAX_SCHEMA_FIELDS, MAX_TYPE_DEPTH};
use crate::schema::{TEXT, TIME, array_of, map_of, timestamp_type};

impl Schema {
    pub(in crate::decode) fn column_type(&self, rules: Rules) -> Result<DataType> {
        let refuse = |why: String| Error::bad_job(why).remedy("list the columns that the query reads in schema");
        let mut walk = Walk { schema: self, rules, open: Vec::new(), visits: 0 };
        match walk.column(self.root) {
            _ if walk.visits > MAX_SCHEMA_FIELDS => {
                Err(refuse(format!("the schema has over {MAX_SCHEMA_FIELDS} fields")))
            }
            column => column.ok_or_else(|| refuse("the schema has no fields".to_owned())),
        }
    }
}

struct Walk<'a> {
    schema: &'a Schema,
    rules: Rules,
    /// The nested types around the one at hand.
    open: Vec<TypeId>,
    visits: usize,
}

impl Walk<'_> {
    /// `None` for what no column can hold: a record inside itself, or one with no fields.
    fn column(&mut self, id: TypeId) -> Option<DataType> {
        self.visits += 1;
        let choices = self.schema.choices(id);
        let id = if let [only] = choices[..] { only } else { id };
        if self.visits > MAX_SCHEMA_FIELDS || self.open.len() > MAX_TYPE_DEPTH || self.open.contains(&id) {
            return None;
        }
        self.open.push(id);
        let schema = self.schema;
        let column = match &schema.types[id] {
            _ if self.rules != Rules::First && schema.instants.contains(&id) => Some(timestamp_type()),
            Type::Scalar(scalar) => Some(scalar_type(*scalar)),
            Type::Null | Type::Enum(_) => Some(TEXT),
            Type::Array(item) => self.column(*item).map(array_of),
            Type::Map(value) => self.column(*value).map(|value| map_of(TEXT, value)),
            Type::Record(fields) => self.members(fields.iter().map(|field| (field.name.as_str(), field.type_id))),
            Type::Union(_) => {
                let are_all = |kinds: [Scalar; 2]| {
                    choices.iter().all(|&id| matches!(&schema.types[id], Type::Scalar(kind) if kinds.contains(kind)))
                };
                if choices.is_empty() {
                    Some(TEXT)
                } else if are_all([Scalar::Int, Scalar::Long]) {
                    Some(DataType::Int64)
                } else if are_all([Scalar::Float, Scalar::Double]) {
                    Some(DataType::Float64)
                } else {
                    let rules = self.rules;
                    let is_shared =
                        |id| choices.iter().any(|&other| other != id && schema.label(other) == schema.label(id));
                    let name =
                        |id| if rules != Rules::First && is_shared(id) { schema.name(id) } else { schema.label(id) };
                    self.members(choices.iter().map(|&id| (name(id), id)))
                }
            }
        };
        self.open.pop();
        column
    }

    fn members<'a>(&mut self, members: impl Iterator<Item = (&'a str, TypeId)>) -> Option<DataType> {
        let mut fields: Vec<Field> = Vec::new();
        for (name, id) in members {
            // By the first rules, branches from two namespaces that share a label share a member too.
            if fields.iter().all(|field| field.name() != name) {
                fields.extend(self.column(id).map(|column| Field::new(name, column, true)));
            }
        }
        (!fields.is_empty()).then(|| DataType::Struct(fields.into()))
    }
}

fn scalar_type(scalar: Scalar) -> DataType {
    match scalar {
        Scalar::Boolean => DataType::Boolean,
        Scalar::Int => DataType::Int32,
        Scalar::Long => DataType::Int64,
        Scalar::Float => DataType::Float32,
        Scalar::Double => DataType::Float64,
        Scalar::String | Scalar::Uuid => TEXT,
        Scalar::Bytes { .. } => DataType::Binary,
        Scalar::Decimal { precision, scale, .. } if scale <= precision => DataType::Decimal128(precision, scale as i8),
        Scalar::Decimal { .. } => TEXT,
        Scalar::Date => DataType::Date32,
        Scalar::Time(_) => TIME,
        Scalar::Timestamp(_) => timestamp_type(),
    }
}
