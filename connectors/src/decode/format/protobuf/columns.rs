//! The columns of a message.

use arrow::datatypes::{DataType, Field};
use prost_reflect::{FieldDescriptor, Kind as Declared, MessageDescriptor};
use tranche_common::{Error, Result};

use super::known::{WellKnown, wrapped};
use crate::decode::subjects::Rules;
use crate::limits::{MAX_SCHEMA_FIELDS, MAX_TYPE_DEPTH};
use crate::schema::{TEXT, array_of, map_of, timestamp_type};

pub(in crate::decode) fn columns(message: &MessageDescriptor, rules: Rules) -> Result<DataType> {
    let refuse = |why: String| {
        Error::bad_job(format!("{} {why}", message.full_name()))
            .remedy("list the columns that the query reads in schema")
    };
    let mut walk = Walk { rules, open: Vec::new(), visits: 0 };
    match walk.members(message, 0) {
        _ if walk.visits > MAX_SCHEMA_FIELDS => Err(refuse(format!("has over {MAX_SCHEMA_FIELDS} fields"))),
        columns => columns.ok_or_else(|| refuse("has no fields".to_owned())),
    }
}

struct Walk {
    rules: Rules,
    /// The messages around the one at hand.
    open: Vec<MessageDescriptor>,
    visits: usize,
}

impl Walk {
    /// `None` for what no column can hold: a message inside itself, or one with no fields.
    fn members(&mut self, message: &MessageDescriptor, depth: usize) -> Option<DataType> {
        if self.visits > MAX_SCHEMA_FIELDS || depth >= MAX_TYPE_DEPTH || self.open.contains(message) {
            return None;
        }
        self.open.push(message.clone());
        // In the order of the file, where `fields()` goes by number.
        let declared =
            message.descriptor_proto().field.iter().filter_map(|field| message.get_field_by_name(field.name()));
        let fields: Vec<_> =
            declared.filter_map(|field| Some(Field::new(field.name(), self.field(&field, depth)?, true))).collect();
        self.open.pop();
        (!fields.is_empty()).then(|| DataType::Struct(fields.into()))
    }

    fn field(&mut self, field: &FieldDescriptor, depth: usize) -> Option<DataType> {
        self.visits += 1;
        match field.kind() {
            Declared::Message(entry) if field.is_map() => {
                let key = self.value(entry.map_entry_key_field().kind(), depth + 1)?;
                Some(map_of(key, self.value(entry.map_entry_value_field().kind(), depth + 1)?))
            }
            kind if field.is_list() => self.value(kind, depth + 1).map(array_of),
            kind => self.value(kind, depth),
        }
    }

    fn value(&mut self, kind: Declared, depth: usize) -> Option<DataType> {
        Some(match kind {
            Declared::Bool => DataType::Boolean,
            Declared::Int32 | Declared::Sint32 | Declared::Sfixed32 => DataType::Int32,
            Declared::Int64 | Declared::Sint64 | Declared::Sfixed64 | Declared::Uint32 | Declared::Fixed32 => {
                DataType::Int64
            }
            Declared::Uint64 | Declared::Fixed64 => DataType::UInt64,
            Declared::Float => DataType::Float32,
            Declared::Double => DataType::Float64,
            Declared::String | Declared::Enum(_) => TEXT,
            Declared::Bytes => DataType::Binary,
            Declared::Message(message) => match (WellKnown::of(&message), wrapped(&message)) {
                (Some(WellKnown::Timestamp), _) => timestamp_type(),
                // Each value has a scale of its own, so only text holds them all.
                (Some(WellKnown::ConfluentDecimal), _) => TEXT,
                (Some(WellKnown::Json(_)), _) if self.rules != Rules::First => TEXT,
                (_, Some(inner)) => return self.value(inner, depth),
                _ => return self.members(&message, depth + 1),
            },
        })
    }
}
