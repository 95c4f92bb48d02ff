//! SQL column lists, and the Arrow types that they stand for.

mod parser;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema, TimeUnit};
pub use parser::parse_schema;

/// TEXT. Most strings in events are short enough to live in their view.
pub const TEXT: DataType = DataType::Utf8View;

/// TIME.
pub const TIME: DataType = DataType::Time64(TimeUnit::Microsecond);

pub fn timestamp_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// Kafka's headers: in order, and a key may repeat.
pub fn headers_type() -> DataType {
    let header = vec![Field::new("key", TEXT, true), Field::new("value", DataType::Binary, true)];
    array_of(DataType::Struct(header.into()))
}

pub(crate) fn array_of(item: DataType) -> DataType {
    DataType::new_list(item, true)
}

pub(crate) fn map_of(key: DataType, value: DataType) -> DataType {
    let entry = vec![Field::new("key", key, false), Field::new("value", value, true)];
    DataType::Map(Arc::new(Field::new("entries", DataType::Struct(entry.into()), false)), false)
}

/// The fields directly inside a type: a struct's members, an array's item, or a map's key and value.
pub(crate) fn children(data_type: &DataType) -> Fields {
    match data_type {
        DataType::Struct(fields) => fields.clone(),
        DataType::List(item) => [item.clone()].into(),
        DataType::Map(entries, _) => children(entries.data_type()),
        _ => Fields::empty(),
    }
}

/// The column list that [`parse_schema`] reads back as `schema`, for any schema that this crate made.
pub fn to_sql(schema: &Schema) -> String {
    fields_to_sql(schema.fields())
}

pub(crate) fn fields_to_sql(fields: &Fields) -> String {
    let columns = fields.iter().map(|field| {
        let constraint = if field.is_nullable() { "" } else { " NOT NULL" };
        format!("{} {}{constraint}", quote(field.name()), type_to_sql(field.data_type()))
    });
    columns.collect::<Vec<_>>().join(", ")
}

pub fn type_to_sql(data_type: &DataType) -> String {
    let child = |index: usize| type_to_sql(children(data_type)[index].data_type());
    match data_type {
        DataType::Boolean => "BOOLEAN".into(),
        DataType::Int8 => "TINYINT".into(),
        DataType::Int16 => "SMALLINT".into(),
        DataType::Int32 => "INT".into(),
        DataType::Int64 => "BIGINT".into(),
        DataType::UInt8 => "TINYINT UNSIGNED".into(),
        DataType::UInt16 => "SMALLINT UNSIGNED".into(),
        DataType::UInt32 => "INT UNSIGNED".into(),
        DataType::UInt64 => "BIGINT UNSIGNED".into(),
        DataType::Float32 => "REAL".into(),
        DataType::Float64 => "DOUBLE".into(),
        DataType::Decimal128(precision, scale) => format!("DECIMAL({precision},{scale})"),
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => "TEXT".into(),
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => "BYTEA".into(),
        DataType::Date32 => "DATE".into(),
        DataType::Time64(_) => "TIME".into(),
        DataType::Timestamp(..) => "TIMESTAMP".into(),
        DataType::Struct(fields) => format!("STRUCT<{}>", fields_to_sql(fields)),
        DataType::List(_) => format!("ARRAY<{}>", child(0)),
        DataType::Map(..) => format!("MAP<{}, {}>", child(0), child(1)),
        other => other.to_string(),
    }
}

/// Whether `name` is a letter or `_`, then letters, digits and `_`, all in ASCII.
pub(crate) fn is_plain_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn quote(name: &str) -> String {
    if is_plain_name(name) { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}
