//! Which PostgreSQL types an output column becomes, and which it may be written to.

use arrow::datatypes::DataType;
use tokio_postgres::types::{Kind, Type};

/// A binary format of `COPY`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum CopyFormat {
    Boolean,
    Integer { bytes: usize },
    Real,
    Double,
    Numeric,
    Text,
    Json,
    Jsonb,
    Uuid,
    Bytea,
    Date,
    Time,
    Timestamp,
    Interval,
    Array { element: Box<CopyFormat>, element_oid: u32 },
}

impl CopyFormat {
    /// How to write `source` to a column of type `target`, if it fits.
    pub fn between(source: &DataType, target: &Type) -> Option<Self> {
        let source = plain(source);
        let (wire, fits) = match (target.kind(), target) {
            (Kind::Domain(base), _) => return Self::between(source, base),
            (Kind::Array(target_element), _) => {
                let source_element = if source.is_null() { source } else { element(source)? };
                let element = Box::new(Self::between(source_element, target_element)?);
                return Some(Self::Array { element, element_oid: target_element.oid() });
            }
            (Kind::Enum(_), _) => (Self::Text, source.is_string()),
            (_, &Type::BOOL) => (Self::Boolean, *source == DataType::Boolean),
            (_, &Type::INT2) => (Self::Integer { bytes: 2 }, source.is_integer()),
            (_, &Type::INT4) => (Self::Integer { bytes: 4 }, source.is_integer()),
            (_, &Type::INT8) => (Self::Integer { bytes: 8 }, source.is_integer()),
            (_, &Type::FLOAT4) => (Self::Real, source.is_numeric()),
            (_, &Type::FLOAT8) => (Self::Double, source.is_numeric()),
            (_, &Type::NUMERIC) => (Self::Numeric, source.is_numeric()),
            (_, &Type::TEXT | &Type::VARCHAR | &Type::BPCHAR) => (Self::Text, !source.is_binary()),
            (_, &Type::JSON) => (Self::Json, source.is_string() || source.is_nested()),
            (_, &Type::JSONB) => (Self::Jsonb, source.is_string() || source.is_nested()),
            (_, &Type::UUID) => (Self::Uuid, source.is_string()),
            (_, &Type::BYTEA) => (Self::Bytea, source.is_binary() || source.is_string()),
            // The server would read 01/02/2024, or a time with no zone, by its own settings.
            (_, &Type::DATE) if source.is_string() => (Self::Date, true),
            (_, &Type::TIME) if source.is_string() => (Self::Time, true),
            (_, &Type::TIMESTAMP | &Type::TIMESTAMPTZ) if source.is_string() => (Self::Timestamp, true),
            (_, &Type::DATE) => (Self::Date, matches!(source, DataType::Date32 | DataType::Date64)),
            (_, &Type::TIME) => (Self::Time, matches!(source, DataType::Time32(_) | DataType::Time64(_))),
            (_, &Type::TIMESTAMP | &Type::TIMESTAMPTZ) => (Self::Timestamp, matches!(source, DataType::Timestamp(..))),
            (_, &Type::INTERVAL) => (Self::Interval, matches!(source, DataType::Interval(_) | DataType::Duration(_))),
            _ if target.name() == "citext" => (Self::Text, source.is_string()),
            _ => return None,
        };
        (fits || source.is_null()).then_some(wire)
    }

    /// How to send `source` as `text` or `text[]`, for the server to parse as `target`.
    pub fn as_text(source: &DataType, target: &Type) -> Option<Self> {
        let is_text = |data_type: &DataType| plain(data_type).is_string() || plain(data_type).is_null();
        match (element(plain(source)), target.kind()) {
            // These two cut long text short, with no error.
            _ if matches!(*target, Type::CHAR | Type::NAME | Type::CHAR_ARRAY | Type::NAME_ARRAY) => None,
            (Some(item), Kind::Array(_)) if is_text(item) => Self::between(source, &Type::TEXT_ARRAY),
            _ => is_text(source).then_some(Self::Text),
        }
    }
}

/// Whether it is text in a type that the user made or installed, or an array of such.
pub(super) fn is_label(target: &Type) -> bool {
    match target.kind() {
        Kind::Enum(_) => true,
        Kind::Array(item) => is_label(item),
        _ => target.name() == "citext",
    }
}

/// Whether only the server can tell if a value of `source` is valid as `target`.
pub(super) fn is_parsed_by_server(source: &DataType, target: &Type) -> bool {
    match target.kind() {
        Kind::Domain(_) | Kind::Enum(_) => true,
        Kind::Array(target) => element(plain(source)).is_some_and(|source| is_parsed_by_server(source, target)),
        _ => matches!(*target, Type::JSON | Type::JSONB) && plain(source).is_string(),
    }
}

/// The type of a column that the sink creates, spelled as `format_type` spells it.
pub(super) fn created_as(source: &DataType) -> Option<String> {
    let source = plain(source);
    let name = match source {
        DataType::Boolean => "boolean",
        DataType::Int8 | DataType::Int16 | DataType::UInt8 => "smallint",
        DataType::Int32 | DataType::UInt16 => "integer",
        DataType::Int64 | DataType::UInt32 => "bigint",
        DataType::UInt64 => "numeric(20,0)",
        DataType::Float16 | DataType::Float32 => "real",
        DataType::Float64 => "double precision",
        DataType::Decimal32(precision, scale)
        | DataType::Decimal64(precision, scale)
        | DataType::Decimal128(precision, scale)
        | DataType::Decimal256(precision, scale) => {
            return Some(if *scale < 0 { "numeric".to_owned() } else { format!("numeric({precision},{scale})") });
        }
        DataType::Date32 | DataType::Date64 => "date",
        DataType::Time32(_) | DataType::Time64(_) => "time without time zone",
        DataType::Timestamp(..) => "timestamp with time zone",
        DataType::Interval(_) | DataType::Duration(_) => "interval",
        DataType::Struct(_) | DataType::Map(..) => "jsonb",
        _ if source.is_string() || source.is_null() => "text",
        _ if source.is_binary() => "bytea",
        // PostgreSQL's arrays of arrays must be rectangular.
        _ if element(source)?.is_nested() => "jsonb",
        _ => return Some(format!("{}[]", created_as(element(source)?)?)),
    };
    Some(name.to_owned())
}

/// The type of the values, whatever their encoding.
pub(super) fn plain(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => plain(values),
        other => other,
    }
}

pub(super) fn element(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::List(field) | DataType::LargeList(field) | DataType::FixedSizeList(field, _) => {
            Some(field.data_type())
        }
        _ => None,
    }
}
