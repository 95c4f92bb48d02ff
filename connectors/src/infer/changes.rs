//! Recognises a topic of changes in JSON: Debezium's, or another job's changelog.

use arrow::datatypes::{DataType, Field, Fields};
use serde_json::Value;
use tranche_common::change::DIFF;
use tranche_common::job::{Changes, Envelope};

use super::{Inferred, infer};
use crate::decode::format::json::{self, connect};
use crate::schema::{TEXT, TIME, array_of, fields_to_sql, map_of, timestamp_type};

#[derive(Debug)]
pub struct InferredChanges {
    /// Debezium's `primary_key` is empty if its records have no keys.
    pub changes: Changes,
    pub row: Inferred,
    /// The types come from Connect's schemas, and not from the values.
    pub has_schemas: bool,
}

/// Absent unless most of `values` are changes. `keys` are those of the same records.
pub fn infer_changes(keys: &[&[u8]], values: &[&[u8]]) -> Option<InferredChanges> {
    let records = Vec::from_iter(values.iter().filter_map(|value| opened(value)));
    let are_most =
        |test: fn(&Value) -> bool| 2 * records.iter().filter(|(_, value)| test(value)).count() > values.len();
    if are_most(|value| matches!(value[DIFF].as_i64(), Some(1 | -1))) {
        let changes = Changes { envelope: Envelope::Diff, primary_key: Vec::new() };
        return Some(InferredChanges { changes, row: infer(values), has_schemas: false });
    }
    if !are_most(|value| value["op"].is_string() && (value["after"].is_object() || value["before"].is_object())) {
        return None;
    }
    let key = keys.iter().rev().find_map(|key| Some(opened(key)?.1.as_object()?.keys().cloned().collect()));
    let changes = Changes { envelope: Envelope::Debezium, primary_key: key.unwrap_or_default() };
    let is_after = |field: &&Value| field["field"] == "after";
    let schemas = records.iter().filter_map(|(schema, _)| schema["fields"].as_array()?.iter().find(is_after));
    // A table gains columns more often than it loses them.
    if let Some(fields) = schemas.map(columns).max_by_key(|fields| fields.len()) {
        let row = Inferred { format: json::NAME, schema: Some(fields_to_sql(&fields)), ..Inferred::default() };
        return Some(InferredChanges { changes, row, has_schemas: true });
    }
    let rows = records
        .iter()
        .filter_map(|(_, value)| [&value["after"], &value["before"]].into_iter().find(|row| row.is_object()));
    let rows = Vec::from_iter(rows.map(Value::to_string));
    let row = infer(&Vec::from_iter(rows.iter().map(String::as_bytes)));
    Some(InferredChanges { changes, row, has_schemas: false })
}

/// Connect's schema, which may be null, and the payload.
fn opened(record: &[u8]) -> Option<(Value, Value)> {
    let record = crate::registry::unframe(record).map_or(record, |(_, body)| body);
    let mut whole: Value = serde_json::from_slice(record).ok()?;
    Some(match connect::parts(record) {
        Some(_) => (whole["schema"].take(), whole["payload"].take()),
        None => (Value::Null, whole),
    })
}

fn columns(schema: &Value) -> Fields {
    let field = |member: &Value| Some(Field::new(member["field"].as_str()?, column_type(member), true));
    schema["fields"].as_array().into_iter().flatten().filter_map(field).collect()
}

fn column_type(schema: &Value) -> DataType {
    let (name, parameters) = (schema["name"].as_str().unwrap_or_default(), &schema["parameters"]);
    if name == connect::DECIMAL {
        let digits = parameters["connect.decimal.precision"].as_str().and_then(|digits| digits.parse::<u32>().ok());
        let scale = connect::scale_in(parameters).unwrap_or(0);
        // A negative scale adds zeros.
        let digits = (digits.unwrap_or(38) + scale.min(0).unsigned_abs()).max(scale.unsigned_abs()).min(38);
        return DataType::Decimal128(digits as u8, scale.clamp(0, 38) as i8);
    }
    match (connect::time_name(name).unwrap_or_default(), schema["type"].as_str().unwrap_or_default()) {
        _ if name == "io.debezium.data.VariableScaleDecimal" => DataType::Decimal128(38, 10),
        ("Date", _) => DataType::Date32,
        ("Time" | "MicroTime" | "NanoTime", _) => TIME,
        (time, _) if time.ends_with("Timestamp") => timestamp_type(),
        (_, "boolean") => DataType::Boolean,
        (_, "int8" | "int16") => DataType::Int16,
        (_, "int32") => DataType::Int32,
        (_, "int64") => DataType::Int64,
        (_, "float") => DataType::Float32,
        (_, "double") => DataType::Float64,
        (_, "bytes") => DataType::Binary,
        (_, "array") => array_of(column_type(&schema["items"])),
        (_, "map") if schema["keys"]["type"] == "string" => map_of(TEXT, column_type(&schema["values"])),
        (_, "struct") if !columns(schema).is_empty() => DataType::Struct(columns(schema)),
        _ => TEXT,
    }
}
