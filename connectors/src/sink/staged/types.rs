//! The type in which each of Arrow's is stored.

use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Fields, TimeUnit};

use super::format::FileFormat;
use crate::schema::{TEXT, TIME, timestamp_type};

/// The error is the part of `given` that the format has no type for.
pub(super) fn stored_type(given: &DataType, format: FileFormat) -> Result<DataType, DataType> {
    // Sources give TEXT, so at the top it costs no copy. Inside a nested value it could not be compacted.
    if *given == TEXT { Ok(TEXT) } else { plain_type(given, format) }
}

fn plain_type(given: &DataType, format: FileFormat) -> Result<DataType, DataType> {
    use DataType::*;
    let (is_table, is_text) = (format.table.is_some(), format.is_text());
    let child = |name: &str, field: &Field| Ok(Field::new(name, plain_type(field.data_type(), format)?, true));
    Ok(match given {
        Null | Utf8 | LargeUtf8 | Utf8View => Utf8,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Float16 => Float32,
        Date64 => Date32,
        Dictionary(_, values) => plain_type(values, format)?,
        RunEndEncoded(_, values) => plain_type(values.data_type(), format)?,
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) => {
            List(Arc::new(child("element", item)?))
        }
        Struct(fields) if !fields.is_empty() => {
            Struct(fields.iter().map(|field| child(field.name(), field)).collect::<Result<Fields, DataType>>()?)
        }
        Map(entries, is_sorted) => {
            let Struct(entry) = entries.data_type() else { return Err(given.clone()) };
            let entry = vec![child("key", &entry[0])?.with_nullable(false), child("value", &entry[1])?];
            Map(Arc::new(Field::new("key_value", Struct(entry.into()), false)), *is_sorted)
        }
        _ if is_text => given.clone(),

        Timestamp(..) => timestamp_type(),
        Time64(TimeUnit::Nanosecond) | Time64(TimeUnit::Microsecond) | Time32(_) if !format.is_delta() => TIME,
        Int8 | Int16 | UInt8 if format.is_iceberg() => Int32,
        UInt8 if is_table => Int16,
        UInt16 if is_table => Int32,
        UInt32 if is_table => Int64,
        UInt64 if is_table => Decimal128(20, 0),
        &(Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale)) => match precision.saturating_add(scale.min(0).unsigned_abs()) {
            digits @ ..=DECIMAL128_MAX_PRECISION => Decimal128(digits, scale.max(0)),
            _ if !is_table && scale >= 0 => given.clone(),
            _ => return Err(given.clone()),
        },
        Boolean | Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 | UInt64 | Float32 | Float64 | Date32 => {
            given.clone()
        }
        _ => return Err(given.clone()),
    })
}
