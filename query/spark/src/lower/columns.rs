//! Arrow's arrays to values, and back.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, ListArray, MapArray, NullArray, PrimitiveArray,
    StringViewArray, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::*;
use datafusion::common::not_impl_err;

use super::types::{SECOND, canonical};
use super::value::Value;
use crate::SqlResult;

pub(crate) fn conform(array: ArrayRef, wanted: &DataType) -> SqlResult<ArrayRef> {
    if array.data_type() == wanted {
        return Ok(array);
    }
    Ok(cast_with_options(&array, wanted, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// `array` in a form that [`values_of`] reads.
pub(super) fn readable(array: ArrayRef) -> SqlResult<ArrayRef> {
    let wanted = canonical(array.data_type());
    if is_readable(array.data_type()) { Ok(array) } else { conform(array, &wanted) }
}

fn is_readable(of: &DataType) -> bool {
    match of {
        DataType::Utf8 | DataType::Timestamp(TimeUnit::Microsecond, _) => true,
        DataType::List(item) | DataType::Map(item, _) => is_readable(item.data_type()),
        DataType::Struct(members) => members.iter().all(|member| is_readable(member.data_type())),
        other => canonical(other) == *other,
    }
}

pub(super) fn values_of(array: &dyn Array) -> SqlResult<Vec<Value<'_>>> {
    fn each<'a, T: ArrowPrimitiveType>(array: &dyn Array, value: impl Fn(T::Native) -> Value<'a>) -> Vec<Value<'a>> {
        array.as_primitive::<T>().iter().map(|number| number.map_or(Value::Null, &value)).collect()
    }
    Ok(match array.data_type() {
        DataType::Null => vec![Value::Null; array.len()],
        DataType::Boolean => array.as_boolean().iter().map(Value::from).collect(),
        DataType::Int8 => each::<Int8Type>(array, |number| Value::Int(number.into())),
        DataType::Int16 => each::<Int16Type>(array, |number| Value::Int(number.into())),
        DataType::Int32 => each::<Int32Type>(array, Value::from),
        DataType::Int64 => each::<Int64Type>(array, Value::Int),
        DataType::Float32 => each::<Float32Type>(array, |number| Value::Float(number.into())),
        DataType::Float64 => each::<Float64Type>(array, Value::Float),
        DataType::Decimal128(..) => each::<Decimal128Type>(array, Value::Decimal),
        DataType::Date32 => each::<Date32Type>(array, Value::from),
        DataType::Time64(_) => each::<Time64MicrosecondType>(array, Value::Int),
        DataType::Timestamp(..) => each::<TimestampMicrosecondType>(array, Value::Int),
        DataType::Duration(TimeUnit::Second) => {
            each::<DurationSecondType>(array, |seconds| seconds.saturating_mul(SECOND).into())
        }
        DataType::Duration(_) => each::<DurationMicrosecondType>(array, Value::Int),
        DataType::Interval(IntervalUnit::YearMonth) => each::<IntervalYearMonthType>(array, Value::from),
        DataType::Interval(IntervalUnit::MonthDayNano) => each::<IntervalMonthDayNanoType>(array, Value::Calendar),
        DataType::Utf8 => array.as_string::<i32>().iter().map(Value::from).collect(),
        DataType::Utf8View => array.as_string_view().iter().map(Value::from).collect(),
        DataType::Binary => array.as_binary::<i32>().iter().map(Value::from).collect(),
        DataType::List(_) => lists(array, array.as_list::<i32>().offsets(), array.as_list::<i32>().values())?,
        DataType::Map(..) => lists(array, array.as_map().offsets(), array.as_map().entries())?,
        DataType::Struct(_) => {
            let members = array.as_struct().columns().iter().map(|member| values_of(member));
            let mut members = members.collect::<SqlResult<Vec<_>>>()?;
            let mut value = |row| Value::list(members.iter_mut().map(|member| std::mem::take(&mut member[row])));
            (0..array.len()).map(|row| array.is_valid(row).then(|| value(row)).into()).collect()
        }
        other => return not_impl_err!("Spark's functions do not take a value of the type {other}"),
    })
}

fn lists<'a>(array: &dyn Array, offsets: &[i32], items: &'a dyn Array) -> SqlResult<Vec<Value<'a>>> {
    let mut items = values_of(items)?;
    let mut value = |row: usize| {
        Value::list(items[offsets[row] as usize..offsets[row + 1] as usize].iter_mut().map(std::mem::take))
    };
    Ok((0..array.len()).map(|row| array.is_valid(row).then(|| value(row)).into()).collect())
}

/// Each of `values` fits `of`, which is canonical.
pub(super) fn array_of(values: Vec<Value>, of: &DataType) -> SqlResult<ArrayRef> {
    fn each<T: ArrowPrimitiveType>(values: &[Value], of: &DataType, number: impl Fn(&Value) -> T::Native) -> ArrayRef {
        Arc::new(
            PrimitiveArray::<T>::new(values.iter().map(number).collect(), nulls(values)).with_data_type(of.clone()),
        )
    }
    let present = || values.iter().map(|value| (!value.is_null()).then_some(value));
    Ok(match of {
        DataType::Null => Arc::new(NullArray::new(values.len())),
        DataType::Boolean => Arc::new(BooleanArray::new(values.iter().map(Value::is_true).collect(), nulls(&values))),
        DataType::Int8 => each::<Int8Type>(&values, of, |value| value.int() as i8),
        DataType::Int16 => each::<Int16Type>(&values, of, |value| value.int() as i16),
        DataType::Int32 => each::<Int32Type>(&values, of, |value| value.int() as i32),
        DataType::Int64 => each::<Int64Type>(&values, of, |value| value.int()),
        DataType::Float32 => each::<Float32Type>(&values, of, |value| one_nan(value) as f32),
        DataType::Float64 => each::<Float64Type>(&values, of, one_nan),
        DataType::Decimal128(..) => each::<Decimal128Type>(&values, of, |value| value.unscaled()),
        DataType::Date32 => each::<Date32Type>(&values, of, |value| value.int() as i32),
        DataType::Time64(_) => each::<Time64MicrosecondType>(&values, of, |value| value.int()),
        DataType::Timestamp(..) => each::<TimestampMicrosecondType>(&values, of, |value| value.int()),
        DataType::Duration(TimeUnit::Second) => each::<DurationSecondType>(&values, of, |value| value.int() / SECOND),
        DataType::Duration(_) => each::<DurationMicrosecondType>(&values, of, |value| value.int()),
        DataType::Interval(IntervalUnit::YearMonth) => {
            each::<IntervalYearMonthType>(&values, of, |value| value.int() as i32)
        }
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            each::<IntervalMonthDayNanoType>(&values, of, |value| match value {
                Value::Calendar(span) => *span,
                _ => IntervalMonthDayNano::ZERO,
            })
        }
        DataType::Utf8View => Arc::new(StringViewArray::from_iter(present().map(|value| value.map(Value::text)))),
        DataType::Binary => Arc::new(BinaryArray::from_iter(present().map(|value| value.map(Value::bytes)))),
        DataType::List(item) | DataType::Map(item, _) => {
            let (offsets, nulls) =
                (OffsetBuffer::from_lengths(values.iter().map(|of| of.items().len())), nulls(&values));
            let items = array_of(values.into_iter().flat_map(into_items).collect(), item.data_type())?;
            match of {
                DataType::List(_) => Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls)?),
                _ => Arc::new(MapArray::try_new(item.clone(), offsets, items.as_struct().clone(), nulls, false)?),
            }
        }
        DataType::Struct(members) => {
            let (rows, nulls) = (values.len(), nulls(&values));
            let mut values = Vec::from_iter(values.into_iter().map(|value| into_items(value).into_iter()));
            let mut column = |of| array_of(values.iter_mut().map(|rest| rest.next().unwrap_or_default()).collect(), of);
            let columns = members.iter().map(|member| column(member.data_type())).collect::<SqlResult<_>>()?;
            Arc::new(StructArray::try_new_with_length(members.clone(), columns, nulls, rows)?)
        }
        other => return not_impl_err!("Spark's functions do not give a value of the type {other}"),
    })
}

/// Arrow tells NaNs apart by their bits.
fn one_nan(value: &Value) -> f64 {
    if value.float().is_nan() { f64::NAN } else { value.float() }
}

fn nulls(values: &[Value]) -> Option<NullBuffer> {
    values.iter().any(Value::is_null).then(|| values.iter().map(|value| !value.is_null()).collect())
}

fn into_items(value: Value) -> Vec<Value> {
    if let Value::List(items) = value { items } else { Vec::new() }
}
