//! Finding the values that a column of the table stores with fewer digits than they have.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, IntervalMonthDayNanoType};
use arrow::error::ArrowError;
use tokio_postgres::types::{Kind, Type};

use super::convert::{convert, to_double};
use super::types::{CopyFormat, element, plain};

/// What a column rounds its values to.
#[derive(Clone, Debug)]
pub(super) enum Precision {
    /// The scale of a `numeric`.
    Scale(i32),
    /// A time, timestamp or interval that keeps multiples of this many microseconds.
    Micros(CopyFormat, i64),
    /// The binary digits of a float, where the query gives whole numbers. A float's fraction is approximate by nature.
    Bits(u32),
    Items(Box<Precision>),
}

impl Precision {
    /// `None` if no value of `source` is rounded, so that most columns cost nothing.
    pub fn of(source: &DataType, target: &Type, modifier: i32) -> Option<Self> {
        let source = plain(source);
        let scale = match source {
            DataType::Decimal128(_, scale) => Some(i32::from(*scale)),
            _ => source.is_integer().then_some(0),
        };
        // The modifier of a time is its digits after the point, in the low sixteen bits.
        let micros = |wire| (modifier & 0xFFFF < 6).then(|| Self::Micros(wire, 10_i64.pow(6 - (modifier & 7) as u32)));
        match (target.kind(), target) {
            _ if source.is_null() => None,
            (Kind::Array(item), _) => Some(Self::Items(Self::of(element(source)?, item, modifier)?.into())),
            (_, &Type::NUMERIC) if modifier != -1 => {
                // A numeric's modifier, less four, has the scale in its low eleven bits, with a sign.
                let kept = (((modifier - 4) & 0x7FF) ^ 0x400) - 0x400;
                scale.is_none_or(|scale| scale > kept).then_some(Self::Scale(kept))
            }
            (_, &Type::FLOAT4) if scale == Some(0) => Some(Self::Bits(f32::MANTISSA_DIGITS)),
            (_, &Type::FLOAT8) if scale == Some(0) => Some(Self::Bits(f64::MANTISSA_DIGITS)),
            (_, &Type::TIME) => micros(CopyFormat::Time),
            (_, &Type::TIMESTAMP | &Type::TIMESTAMPTZ) => micros(CopyFormat::Timestamp),
            (_, &Type::INTERVAL) if !source.is_string() => micros(CopyFormat::Interval),
            _ => None,
        }
    }

    /// Which rows of `column` are rounded.
    pub fn rounded(&self, column: &ArrayRef) -> Result<BooleanBuffer, ArrowError> {
        Ok(match (self, plain(column.data_type())) {
            (Self::Scale(kept), exact @ DataType::Decimal128(_, scale)) => {
                let step = 10_i128.saturating_pow((i32::from(*scale) - kept) as u32);
                let values = cast(column, exact)?;
                flag(values.as_primitive::<Decimal128Type>(), |value| value % step != 0)
            }
            (Self::Scale(kept), _) => {
                let (up, down) = (10_f64.powi(*kept.max(&0)), 10_f64.powi(-kept.min(&0)));
                flag(to_double(column)?.as_primitive::<Float64Type>(), |value| {
                    let steps = (value * up / down).round();
                    // Past 15 digits, a double has none left to lose.
                    steps.abs() < 1e15 && steps * down / up != value
                })
            }
            (Self::Micros(CopyFormat::Interval, step), _) => {
                let values = convert(column, &CopyFormat::Interval)?;
                flag(values.as_primitive::<IntervalMonthDayNanoType>(), |value| value.nanoseconds / 1000 % step != 0)
            }
            (Self::Micros(wire, step), _) => {
                let values = cast(&convert(column, wire)?, &DataType::Int64)?;
                flag(values.as_primitive::<Int64Type>(), |value| value % step != 0)
            }
            (Self::Bits(bits), _) => {
                let values = cast(column, &DataType::Decimal128(38, 0))?;
                flag(values.as_primitive::<Decimal128Type>(), |value| {
                    value.unsigned_abs().leading_zeros() + value.trailing_zeros() + bits < i128::BITS
                })
            }
            (Self::Items(grain), source) => {
                let lists = cast(column, &DataType::new_list(element(source).unwrap_or(source).clone(), true))?;
                let (lists, mut any) = (lists.as_list::<i32>(), Vec::new());
                let items = grain.rounded(lists.values())?;
                for (row, ends) in lists.offsets().windows(2).enumerate() {
                    any.push(lists.is_valid(row) && (ends[0]..ends[1]).any(|item| items.value(item as usize)));
                }
                any.into()
            }
        })
    }
}

fn flag<T>(values: impl IntoIterator<Item = Option<T>>, is_rounded: impl Fn(T) -> bool) -> BooleanBuffer {
    values.into_iter().map(|value| value.is_some_and(&is_rounded)).collect()
}
