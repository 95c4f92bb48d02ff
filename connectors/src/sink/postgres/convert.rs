//! An output column in the Arrow type that its wire format is written from.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};
use arrow::error::ArrowError;

use super::types::{CopyFormat, element, plain};
use crate::decode::time;

/// A value that does not convert becomes null.
pub(super) fn convert(column: &ArrayRef, wire: &CopyFormat) -> Result<ArrayRef, ArrowError> {
    let source = plain(column.data_type());
    let wanted = cast_type(source, wire);
    let parse = match wire {
        CopyFormat::Double | CopyFormat::Numeric if wanted == DataType::Float64 => return to_double(column),
        CopyFormat::Date if source.is_string() => time::parse_date,
        CopyFormat::Time if source.is_string() => time::parse_time,
        CopyFormat::Timestamp if source.is_string() => time::parse_timestamp,
        _ => return cast(column, &wanted),
    };
    let texts = cast(column, &DataType::Utf8View)?;
    let ticks: Int64Array = texts.as_string_view().iter().map(|text| parse(text?.trim().as_bytes())).collect();
    cast(&ticks, &wanted)
}

/// The double that is nearest to each value's digits. A plain cast turns the REAL 0.1 into 0.10000000149, and rounds a
/// long decimal twice.
pub(super) fn to_double(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    match plain(column.data_type()) {
        DataType::Float32 | DataType::Decimal128(16.., _) | DataType::Decimal256(..) => {
            cast(&cast(column, &DataType::Utf8)?, &DataType::Float64)
        }
        _ => cast(column, &DataType::Float64),
    }
}

fn cast_type(source: &DataType, wire: &CopyFormat) -> DataType {
    match (wire, source) {
        (CopyFormat::Boolean, _) => DataType::Boolean,
        (CopyFormat::Integer { .. }, _) => DataType::Int64,
        (CopyFormat::Real | CopyFormat::Double, _) => DataType::Float64,
        (CopyFormat::Numeric, DataType::Decimal128(..) | DataType::Decimal256(..)) => source.clone(),
        (CopyFormat::Numeric, DataType::Decimal32(precision, scale) | DataType::Decimal64(precision, scale)) => {
            DataType::Decimal128(*precision, *scale)
        }
        (CopyFormat::Numeric, _) if source.is_floating() => DataType::Float64,
        (CopyFormat::Numeric, _) => DataType::Decimal128(20, 0),
        (CopyFormat::Text | CopyFormat::Json | CopyFormat::Jsonb, _) if !source.is_string() && !source.is_null() => {
            source.clone()
        }
        (CopyFormat::Text | CopyFormat::Json | CopyFormat::Jsonb | CopyFormat::Uuid, _) => DataType::Utf8View,
        (CopyFormat::Bytea, _) => DataType::Binary,
        (CopyFormat::Date, _) => DataType::Date32,
        (CopyFormat::Time, _) => DataType::Time64(TimeUnit::Microsecond),
        (CopyFormat::Timestamp, DataType::Timestamp(_, zone)) => {
            DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
        }
        (CopyFormat::Timestamp, _) => DataType::Timestamp(TimeUnit::Microsecond, None),
        (CopyFormat::Interval, _) => DataType::Interval(IntervalUnit::MonthDayNano),
        (CopyFormat::Array { .. }, DataType::List(_)) => source.clone(),
        (CopyFormat::Array { .. }, _) => {
            DataType::List(Arc::new(Field::new_list_field(element(source).unwrap_or(source).clone(), true)))
        }
    }
}
