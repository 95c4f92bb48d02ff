//! Partition transforms, as Iceberg's specification has them. Every reader computes the same, to know what to skip.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, StringArray, new_null_array};
use arrow::compute::{DatePart, binary, cast, date_part};
use arrow::datatypes::{DataType, Decimal128Type, Int32Type, Int64Type};
use arrow::error::ArrowError;

use super::schema::decimal_digits;
use crate::decode::time::MICROS_PER_DAY;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Transform {
    Identity,
    Year,
    Month,
    Day,
    Hour,
    Bucket(i32),
    Truncate(i32),
    Void,
}

impl Transform {
    /// `name` may be a plural, as in Spark.
    pub fn named(name: &str, width: Option<i32>) -> Option<Self> {
        Some(match (name.to_lowercase().trim_end_matches('s'), width) {
            ("identity", None) => Self::Identity,
            ("year", None) => Self::Year,
            ("month", None) => Self::Month,
            ("day", None) => Self::Day,
            ("hour", None) => Self::Hour,
            ("void", None) => Self::Void,
            ("bucket", Some(count @ 1..)) => Self::Bucket(count),
            ("truncate", Some(width @ 1..)) => Self::Truncate(width),
            _ => return None,
        })
    }

    /// As metadata has it, such as `bucket[16]`.
    pub fn parse(text: &str) -> Option<Self> {
        match text.strip_suffix(']').and_then(|text| text.split_once('[')) {
            Some((name, width)) => Self::named(name, Some(width.parse().ok()?)),
            None => Self::named(text, None),
        }
    }

    pub fn parts(self) -> (&'static str, Option<i32>) {
        match self {
            Self::Identity => ("identity", None),
            Self::Year => ("year", None),
            Self::Month => ("month", None),
            Self::Day => ("day", None),
            Self::Hour => ("hour", None),
            Self::Void => ("void", None),
            Self::Bucket(count) => ("bucket", Some(count)),
            Self::Truncate(width) => ("truncate", Some(width)),
        }
    }

    /// The type of the partition values of a column of the type `source`. Absent if this sink cannot compute them.
    pub fn result_type(self, source: &str) -> Option<&str> {
        let is_instant = matches!(source, "timestamp" | "timestamptz");
        let can_be_cut = matches!(source, "int" | "long" | "string") || decimal_digits(source).is_some();
        let is_exact = can_be_cut || is_instant || matches!(source, "date" | "time");
        match self {
            Self::Identity => (is_exact || source == "boolean").then_some(source),
            Self::Void => Some(if is_exact || source == "boolean" { source } else { "int" }),
            Self::Year | Self::Month => (is_instant || source == "date").then_some("int"),
            Self::Day => (is_instant || source == "date").then_some("date"),
            Self::Hour => is_instant.then_some("int"),
            Self::Bucket(_) => (is_exact || source == "binary").then_some("int"),
            Self::Truncate(_) => can_be_cut.then_some(source),
        }
    }

    /// The values as text, booleans or whole numbers. A decimal's is the text of its digits, with no point.
    pub fn apply(self, column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        let numbers = || cast(column, &DataType::Int64).map(|numbers| numbers.as_primitive::<Int64Type>().clone());
        let texts = || cast(column, &DataType::Utf8).map(|texts| texts.as_string::<i32>().clone());
        let decimals = |width: i32| {
            let digits = column.as_primitive::<Decimal128Type>().iter();
            Arc::new(StringArray::from_iter(
                digits.map(|of| of.map(|of| (of - of.rem_euclid(width.into())).to_string())),
            ))
        };
        let periods =
            |micros: i64| numbers().map(|times| times.unary::<_, Int32Type>(|time| time.div_euclid(micros) as i32));
        let part = |part| date_part(&cast(&Self::Day.apply(column)?, &DataType::Date32)?, part);
        Ok(match (self, column.data_type()) {
            (Self::Void, _) => new_null_array(&DataType::Int32, column.len()),
            (Self::Identity, DataType::Decimal128(..)) => decimals(1),
            (Self::Identity, of_type) if of_type.is_temporal() => Arc::new(numbers()?),
            (Self::Identity, _) => column.clone(),
            (Self::Year, _) => {
                Arc::new(part(DatePart::Year)?.as_primitive::<Int32Type>().unary::<_, Int32Type>(|year| year - 1970))
            }
            (Self::Month, _) => {
                let (years, months) = (Self::Year.apply(column)?, part(DatePart::Month)?);
                let (years, months) = (years.as_primitive::<Int32Type>(), months.as_primitive::<Int32Type>());
                Arc::new(binary::<_, _, _, Int32Type>(years, months, |years, month| {
                    years.wrapping_mul(12).wrapping_add(month - 1)
                })?)
            }
            (Self::Day, DataType::Date32) => cast(column, &DataType::Int32)?,
            (Self::Day, _) => Arc::new(periods(MICROS_PER_DAY)?),
            (Self::Hour, _) => Arc::new(periods(MICROS_PER_DAY / 24)?),
            (Self::Bucket(count), of_type) => {
                let bucket = |bytes: &[u8]| (murmur3::murmur3_32_of_slice(bytes, 0) as i32 & i32::MAX) % count;
                Arc::new(match of_type {
                    DataType::Utf8 | DataType::Utf8View => {
                        Int32Array::from_unary(&texts()?, |text| bucket(text.as_bytes()))
                    }
                    DataType::Binary => Int32Array::from_unary(column.as_binary::<i32>(), bucket),
                    DataType::Decimal128(..) => {
                        column.as_primitive::<Decimal128Type>().unary(|of| bucket(&shortest_bytes(of)))
                    }
                    _ => numbers()?.unary(|number| bucket(&number.to_le_bytes())),
                })
            }
            (Self::Truncate(width), DataType::Decimal128(..)) => decimals(width),
            (Self::Truncate(width), DataType::Int32) => Arc::new(
                column.as_primitive::<Int32Type>().unary::<_, Int32Type>(|of| of.wrapping_sub(of.rem_euclid(width))),
            ),
            (Self::Truncate(width), DataType::Int64) => {
                Arc::new(numbers()?.unary::<_, Int64Type>(|of| of.wrapping_sub(of.rem_euclid(width.into()))))
            }
            (Self::Truncate(width), _) => {
                let end = |text: &str| text.char_indices().nth(width as usize).map_or(text.len(), |(end, _)| end);
                Arc::new(StringArray::from_iter(texts()?.iter().map(|text| text.map(|text| &text[..end(text)]))))
            }
        })
    }
}

impl fmt::Display for Transform {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parts() {
            (name, Some(width)) => write!(out, "{name}[{width}]"),
            (name, None) => out.write_str(name),
        }
    }
}

/// A decimal's digits as Iceberg hashes and bounds them: big-endian two's complement, in the fewest bytes.
pub(super) fn shortest_bytes(digits: i128) -> Vec<u8> {
    let sign_bits = if digits < 0 { digits.leading_ones() } else { digits.leading_zeros() };
    digits.to_be_bytes()[(sign_bits as usize - 1) / 8..].to_vec()
}
