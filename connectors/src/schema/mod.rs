//! SQL column lists, and the Arrow types that they stand for.

mod parser;
mod types;

use arrow::datatypes::{DataType, Fields, Schema};
pub use parser::parse_schema;
pub use types::{TEXT, TIME, headers_type, timestamp_type};
pub(crate) use types::{array_of, children, map_of};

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
