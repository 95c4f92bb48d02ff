//! One Arrow column as fields of a binary `COPY`.

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Decimal256Array, Float64Array,
    Int64Array, IntervalMonthDayNanoArray, RecordBatch, StringViewArray, Time64MicrosecondArray,
    TimestampMicrosecondArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use bytes::BufMut;
use tranche_common::{Error, Result};

use super::convert::convert;
use super::numeric;
use super::types::{CopyFormat, plain};
use crate::decode::time::MICROS_PER_DAY;
use crate::encode::{EncodedRows, RowEncoder};

/// PostgreSQL counts from 2000.
const EPOCH_DAYS: i32 = 10_957;
const DATES: std::ops::Range<i32> = -2_451_545..2_145_031_949;
const TIMESTAMPS: std::ops::Range<i64> = -211_813_488_000_000_000..9_223_371_331_200_000_000;

/// Why a value cannot be stored. In a message it follows the column's name.
pub(super) type Flaw = &'static str;
const OUT_OF_RANGE: Flaw = "is out of range for the table's column";
const NOT_A_TIME: Flaw = "is not written as the table's column needs, like 2024-03-01, 12:00:00 or both";
const HOLDS_NUL: Flaw = "holds a NUL character, which PostgreSQL cannot store in text";

pub(super) struct Values {
    nulls: Option<NullBuffer>,
    /// Set if the cast to `typed` lost values: those that are null here, and not in `nulls`.
    losses: Option<(NullBuffer, Flaw)>,
    typed: Typed,
}

enum Typed {
    Boolean(BooleanArray),
    Integer(Int64Array, usize),
    Real(Float64Array),
    Double(Float64Array),
    Decimal(Decimal128Array),
    WideDecimal(Decimal256Array),
    FloatAsDecimal(Float64Array),
    Text(StringViewArray),
    /// Any other type as text, and JSON. The flag is for `jsonb`.
    Printed(EncodedRows, bool),
    Uuid(StringViewArray),
    Bytea(BinaryArray),
    Date(Date32Array),
    Time(Time64MicrosecondArray),
    Timestamp(TimestampMicrosecondArray),
    Interval(IntervalMonthDayNanoArray),
    Array {
        offsets: OffsetBuffer<i32>,
        elements: Box<Values>,
        element_oid: u32,
    },
}

impl Values {
    pub fn new(column: &ArrayRef, wire: &CopyFormat) -> Result<Self> {
        let array = convert(column, wire).map_err(Error::bug)?;
        let typed = match (wire, array.data_type()) {
            (CopyFormat::Boolean, _) => Typed::Boolean(array.as_boolean().clone()),
            (CopyFormat::Integer { bytes }, _) => Typed::Integer(array.as_primitive().clone(), *bytes),
            (CopyFormat::Real, _) => Typed::Real(array.as_primitive().clone()),
            (CopyFormat::Double, _) => Typed::Double(array.as_primitive().clone()),
            (CopyFormat::Numeric, DataType::Float64) => Typed::FloatAsDecimal(array.as_primitive().clone()),
            (CopyFormat::Numeric, DataType::Decimal256(..)) => Typed::WideDecimal(array.as_primitive().clone()),
            (CopyFormat::Numeric, _) => Typed::Decimal(array.as_primitive().clone()),
            (CopyFormat::Text, DataType::Utf8View) => Typed::Text(array.as_string_view().clone()),
            (CopyFormat::Text | CopyFormat::Json | CopyFormat::Jsonb, _) => {
                let batch = RecordBatch::try_from_iter([("value", array.clone())]).map_err(Error::bug)?;
                Typed::Printed(RowEncoder::text(&batch.schema())?.bind(&batch)?, *wire == CopyFormat::Jsonb)
            }
            (CopyFormat::Uuid, _) => Typed::Uuid(array.as_string_view().clone()),
            (CopyFormat::Bytea, _) => Typed::Bytea(array.as_binary().clone()),
            (CopyFormat::Date, _) => Typed::Date(array.as_primitive().clone()),
            (CopyFormat::Time, _) => Typed::Time(array.as_primitive().clone()),
            (CopyFormat::Timestamp, _) => Typed::Timestamp(array.as_primitive().clone()),
            (CopyFormat::Interval, _) => Typed::Interval(array.as_primitive().clone()),
            (CopyFormat::Array { element, element_oid }, _) => {
                let lists = array.as_list::<i32>();
                let elements = Box::new(Self::new(lists.values(), element)?);
                Typed::Array { offsets: lists.offsets().clone(), elements, element_oid: *element_oid }
            }
        };
        let losses = array.logical_nulls().filter(|nulls| nulls.null_count() > column.logical_null_count());
        let flaw = if plain(column.data_type()).is_string() { NOT_A_TIME } else { OUT_OF_RANGE };
        Ok(Self { nulls: column.logical_nulls(), losses: losses.map(|nulls| (nulls, flaw)), typed })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends the field's length and bytes. After a flaw, `out` ends in part of a field.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<(), Flaw> {
        let start = out.len();
        out.extend_from_slice(&NULL_FIELD);
        if self.is_null(row) {
            return Ok(());
        }
        if let Some((_, flaw)) = self.losses.as_ref().filter(|(nulls, _)| nulls.is_null(row)) {
            return Err(flaw);
        }
        self.typed.write(row, out)?;
        let length = i32::try_from(out.len() - start - 4).map_err(|_| "is too large")?;
        out[start..start + 4].copy_from_slice(&length.to_be_bytes());
        Ok(())
    }
}

pub(super) const NULL_FIELD: [u8; 4] = (-1_i32).to_be_bytes();

impl Typed {
    fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<(), Flaw> {
        match self {
            Self::Boolean(array) => out.push(u8::from(array.value(row))),
            Self::Integer(array, 2) => out.extend(narrow::<i16>(array.value(row))?.to_be_bytes()),
            Self::Integer(array, 4) => out.extend(narrow::<i32>(array.value(row))?.to_be_bytes()),
            Self::Integer(array, _) => out.extend(array.value(row).to_be_bytes()),
            Self::Real(array) => {
                let (wide, real) = (array.value(row), array.value(row) as f32);
                if (wide.is_finite() && !real.is_finite()) || (wide != 0.0 && real == 0.0) {
                    return Err(OUT_OF_RANGE);
                }
                out.extend(real.to_be_bytes());
            }
            Self::Double(array) => out.extend(array.value(row).to_be_bytes()),
            Self::Decimal(array) => {
                let mut digits = itoa::Buffer::new();
                numeric::write_decimal(digits.format(array.value(row)).as_bytes(), array.scale().into(), out);
            }
            Self::WideDecimal(array) => {
                numeric::write_decimal(array.value(row).to_string().as_bytes(), array.scale().into(), out);
            }
            Self::FloatAsDecimal(array) => numeric::write_float(array.value(row), out),
            Self::Text(array) => {
                let text = array.value(row).as_bytes();
                if text.contains(&0) {
                    return Err(HOLDS_NUL);
                }
                out.extend_from_slice(text);
            }
            Self::Printed(rows, is_jsonb) => {
                const JSONB_VERSION: u8 = 1;
                out.extend(is_jsonb.then_some(JSONB_VERSION));
                let start = out.len();
                rows.write(row, out);
                if out[start..].contains(&0) || (*is_jsonb && has_escaped_nul(&out[start..])) {
                    return Err(HOLDS_NUL);
                }
            }
            Self::Uuid(array) => {
                out.extend(uuid::Uuid::try_parse(array.value(row)).map_err(|_| "is not a UUID")?.as_bytes());
            }
            Self::Bytea(array) => out.extend_from_slice(array.value(row)),
            Self::Date(array) => {
                let days = array.value(row).checked_sub(EPOCH_DAYS).filter(|days| DATES.contains(days));
                out.extend(days.ok_or(OUT_OF_RANGE)?.to_be_bytes());
            }
            Self::Time(array) => {
                let micros = Some(array.value(row)).filter(|micros| (0..=MICROS_PER_DAY).contains(micros));
                out.extend(micros.ok_or(OUT_OF_RANGE)?.to_be_bytes());
            }
            Self::Timestamp(array) => {
                let micros = array.value(row).checked_sub(i64::from(EPOCH_DAYS) * MICROS_PER_DAY);
                out.extend(micros.filter(|micros| TIMESTAMPS.contains(micros)).ok_or(OUT_OF_RANGE)?.to_be_bytes());
            }
            Self::Interval(array) => {
                let interval = array.value(row);
                out.put_i64(interval.nanoseconds / 1000);
                out.put_i32(interval.days);
                out.put_i32(interval.months);
            }
            Self::Array { offsets, elements, element_oid } => {
                let mut range = offsets[row] as usize..offsets[row + 1] as usize;
                let (dimensions, lower_bound) = (1, 1);
                out.put_i32(dimensions);
                out.put_i32(range.clone().any(|index| elements.is_null(index)).into());
                out.put_u32(*element_oid);
                out.put_i32(range.len() as i32);
                out.put_i32(lower_bound);
                range.try_for_each(|index| elements.write(index, out))?;
            }
        }
        Ok(())
    }
}

fn narrow<T: TryFrom<i64>>(value: i64) -> Result<T, Flaw> {
    T::try_from(value).map_err(|_| OUT_OF_RANGE)
}

/// Whether JSON text has the escape `\u0000`, and not just an escaped backslash before `u0000`.
fn has_escaped_nul(json: &[u8]) -> bool {
    memchr::memmem::find_iter(json, br"\u0000")
        .any(|at| json[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0)
}
