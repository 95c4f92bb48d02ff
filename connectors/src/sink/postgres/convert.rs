//! An output column in the Arrow type that its wire format is written from.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};
use arrow::error::ArrowError;

use super::types::{Wire, element, plain};
use crate::decode::time;

/// A value that does not convert becomes null.
pub(super) fn convert(column: &ArrayRef, wire: &Wire) -> Result<ArrayRef, ArrowError> {
    let source = plain(column.data_type());
    let wanted = cast_type(source, wire);
    let parse = match wire {
        Wire::Double | Wire::Numeric if wanted == DataType::Float64 => return to_double(column),
        Wire::Date if source.is_string() => time::parse_date,
        Wire::Time if source.is_string() => time::parse_time,
        Wire::Timestamp if source.is_string() => time::parse_timestamp,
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

fn cast_type(source: &DataType, wire: &Wire) -> DataType {
    match (wire, source) {
        (Wire::Boolean, _) => DataType::Boolean,
        (Wire::Integer { .. }, _) => DataType::Int64,
        (Wire::Real | Wire::Double, _) => DataType::Float64,
        (Wire::Numeric, DataType::Decimal128(..) | DataType::Decimal256(..)) => source.clone(),
        (Wire::Numeric, DataType::Decimal32(precision, scale) | DataType::Decimal64(precision, scale)) => {
            DataType::Decimal128(*precision, *scale)
        }
        (Wire::Numeric, _) if source.is_floating() => DataType::Float64,
        (Wire::Numeric, _) => DataType::Decimal128(20, 0),
        (Wire::Text | Wire::Json | Wire::Jsonb, _) if !source.is_string() && !source.is_null() => source.clone(),
        (Wire::Text | Wire::Json | Wire::Jsonb | Wire::Uuid, _) => DataType::Utf8View,
        (Wire::Bytea, _) => DataType::Binary,
        (Wire::Date, _) => DataType::Date32,
        (Wire::Time, _) => DataType::Time64(TimeUnit::Microsecond),
        (Wire::Timestamp, DataType::Timestamp(_, zone)) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
        (Wire::Timestamp, _) => DataType::Timestamp(TimeUnit::Microsecond, None),
        (Wire::Interval, _) => DataType::Interval(IntervalUnit::MonthDayNano),
        (Wire::Array { .. }, DataType::List(_)) => source.clone(),
        (Wire::Array { .. }, _) => {
            DataType::List(Arc::new(Field::new_list_field(element(source).unwrap_or(source).clone(), true)))
        }
    }
}
