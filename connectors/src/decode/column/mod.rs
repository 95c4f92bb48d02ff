//! A column under construction, which every format writes to.
//!
//! Arrow's own builders cannot take rows back. Here a bad record is undone by [`Column::truncate`], and a value that
//! is not null costs one store.

mod convert;
mod extend;
mod finish;

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use tranche_common::job::EpochUnit;

use super::fault::{DecodeFault, DecodeResult};
use super::time;
use crate::block::wide_at;
use crate::schema;

/// A longer string lies outside its view.
const MAX_INLINE_BYTES: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Boolean,
    Integer,
    Float32,
    Float64,
    Decimal { precision: u8, scale: u8 },
    Text,
    Binary,
    Date,
    Time,
    Timestamp,
    Struct,
    List,
    Map,
}

pub(crate) struct Column {
    pub(crate) field: FieldRef,
    pub(crate) kind: Kind,
    /// Such as `order.lines.price`. An ARRAY's items and a MAP's entries have the path of their column.
    pub(crate) path: String,
    pub(crate) epoch_unit: EpochUnit,
    /// The job gave this very column its unit, so digits in text are a number even if they look like a date.
    pub(super) has_own_unit: bool,
    /// A row since the last `finish` is a time that owes nothing to `epoch_unit`.
    pub(super) has_stated_time: bool,
    /// Text is a decimal of this scale, in Kafka Connect's base64.
    pub(super) base64_scale: Option<i32>,
    pub(crate) children: Vec<Column>,
    /// The integers that need only a multiplication by `plain_factor` to be stored. Empty for most kinds.
    plain: RangeInclusive<i64>,
    plain_factor: i64,
    len: usize,
    /// The rows that are null, in order.
    nulls: Vec<u32>,
    /// A value a row, or for a kind of varying length where the row ends. Floats are the bits of an `f64`.
    words: Vec<i64>,
    /// Decimals, or the views of strings.
    wide: Vec<u128>,
    bytes: Vec<u8>,
}

impl Column {
    /// A struct whose members are the columns of a table.
    pub(crate) fn of_rows(fields: Fields, epoch_unit: EpochUnit) -> Self {
        Self::new(Arc::new(Field::new("", DataType::Struct(fields), true)), epoch_unit)
    }

    /// The field's type must be one that [`crate::parse_schema`] can give.
    pub(crate) fn new(field: FieldRef, epoch_unit: EpochUnit) -> Self {
        Self::at(field.name().clone(), field, epoch_unit)
    }

    fn at(path: String, field: FieldRef, epoch_unit: EpochUnit) -> Self {
        let integer = |min: i64, max: i64| (Kind::Integer, Some((min..=max, 1)));
        let (kind, plain) = match field.data_type() {
            DataType::Boolean => (Kind::Boolean, Some((0..=1, 1))),
            DataType::Int8 => integer(i8::MIN.into(), i8::MAX.into()),
            DataType::Int16 => integer(i16::MIN.into(), i16::MAX.into()),
            DataType::Int32 => integer(i32::MIN.into(), i32::MAX.into()),
            DataType::Int64 => integer(i64::MIN, i64::MAX),
            DataType::UInt8 => integer(0, u8::MAX.into()),
            DataType::UInt16 => integer(0, u16::MAX.into()),
            DataType::UInt32 => integer(0, u32::MAX.into()),
            DataType::UInt64 => integer(0, i64::MAX),
            DataType::Float32 => (Kind::Float32, None),
            DataType::Float64 => (Kind::Float64, None),
            &DataType::Decimal128(precision, scale) => (Kind::Decimal { precision, scale: scale as u8 }, None),
            DataType::Utf8View => (Kind::Text, None),
            DataType::Binary => (Kind::Binary, None),
            DataType::Date32 => (Kind::Date, Some((time::DAYS, 1))),
            DataType::Time64(_) => (Kind::Time, None),
            DataType::Timestamp(..) => {
                let range = |factor| (time::MICROS.start() / factor..=time::MICROS.end() / factor, factor);
                (Kind::Timestamp, time::micros_per(epoch_unit).map(range))
            }
            DataType::Struct(_) => (Kind::Struct, None),
            DataType::List(_) => (Kind::List, None),
            DataType::Map(..) => (Kind::Map, None),
            other => unreachable!("no schema gives a column of {other}"),
        };
        let (plain, plain_factor) = plain.unwrap_or((RangeInclusive::new(1, 0), 0));
        let child = |child: &FieldRef| {
            let path = if kind == Kind::Struct { path_of(&path, child.name()) } else { path.clone() };
            Self::at(path, child.clone(), epoch_unit)
        };
        let children = schema::children(field.data_type()).iter().map(child).collect();
        let (nulls, words, wide, bytes) = Default::default();
        Self {
            field,
            kind,
            path,
            epoch_unit,
            has_own_unit: false,
            has_stated_time: false,
            base64_scale: None,
            children,
            plain,
            plain_factor,
            len: 0,
            nulls,
            words,
            wide,
            bytes,
        }
    }

    /// Sets the epoch unit of a TIME or TIMESTAMP column that has no rows yet.
    pub(super) fn set_own_unit(&mut self, unit: EpochUnit) {
        *self = Self { has_own_unit: true, ..Self::at(self.path.clone(), self.field.clone(), unit) };
    }

    /// Sets the epoch unit for the rows that are to come, as their writer states it.
    pub(super) fn set_stated_unit(&mut self, unit: EpochUnit) {
        if unit != self.epoch_unit {
            let Self { plain, plain_factor, .. } = Self::at(String::new(), self.field.clone(), unit);
            (self.epoch_unit, self.plain, self.plain_factor) = (unit, plain, plain_factor);
        }
    }

    /// Visits each column in this one that has no children, other than the keys of maps.
    pub(super) fn each_leaf(&mut self, visit: &mut impl FnMut(&mut Self)) {
        match self.kind {
            Kind::Struct | Kind::List => self.children.iter_mut().for_each(|child| child.each_leaf(visit)),
            Kind::Map => self.children[1].each_leaf(visit),
            _ => visit(self),
        }
    }

    pub(super) fn is_time(&self) -> bool {
        matches!(self.kind, Kind::Time | Kind::Timestamp)
    }

    pub(super) fn is_number(&self) -> bool {
        matches!(self.kind, Kind::Integer | Kind::Float32 | Kind::Float64 | Kind::Decimal { .. })
    }

    /// True also of a column with no rows.
    pub(super) fn is_all_null(&self) -> bool {
        self.nulls.len() == self.len
    }

    /// The rows of a TIMESTAMP column. A null is zero.
    pub(super) fn words(&self) -> &[i64] {
        &self.words
    }

    pub(crate) fn name(&self) -> &str {
        self.field.name()
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn reserve(&mut self, rows: usize) {
        match self.kind {
            Kind::Struct => self.children.iter_mut().for_each(|child| child.reserve(rows)),
            Kind::Text | Kind::Decimal { .. } => self.wide.reserve(rows),
            _ => self.words.reserve(rows),
        }
    }

    /// The last row of a TIMESTAMP column, unless it is null.
    #[inline]
    pub(crate) fn last_word(&self) -> Option<i64> {
        let is_null = self.nulls.last().is_some_and(|&row| row as usize + 1 == self.len);
        self.words.last().copied().filter(|_| !is_null)
    }

    /// Any row of a TIMESTAMP column, unless it is null.
    pub(super) fn word(&self, row: usize) -> Option<i64> {
        self.nulls.binary_search(&(row as u32)).is_err().then(|| self.words[row])
    }

    #[inline(always)]
    pub(crate) fn push_word(&mut self, word: i64) {
        self.words.push(word);
        self.len += 1;
    }

    #[inline(always)]
    pub(crate) fn push_wide(&mut self, wide: u128) {
        self.wide.push(wide);
        self.len += 1;
    }

    /// Stores an integer if that takes no more than a range check.
    #[inline(always)]
    pub(crate) fn try_push_plain(&mut self, value: i64) -> bool {
        let fits = *self.plain.start() <= value && value <= *self.plain.end();
        if fits {
            self.push_word(value * self.plain_factor);
        }
        fits
    }

    /// Appends a value to a TEXT column.
    #[inline]
    pub(crate) fn push_str(&mut self, text: &str) {
        // SAFETY: a `str` is valid UTF-8.
        unsafe { self.push_utf8(text.as_bytes(), 0..text.len()) }
    }

    /// Appends a value to a TEXT column. Having the bytes around the text lets a short one be taken in one load.
    ///
    /// # Safety
    /// `input[text]` must be valid UTF-8.
    #[inline(always)]
    pub(crate) unsafe fn push_utf8(&mut self, input: &[u8], text: Range<usize>) {
        let (length, head) = (text.len(), wide_at(input, text.start));
        let view = if length <= MAX_INLINE_BYTES {
            (head & ((1 << (8 * length)) - 1)) << 32
        } else {
            let offset = self.bytes.len();
            self.bytes.extend_from_slice(&input[text]);
            u128::from(head as u32) << 32 | (offset as u128) << 96
        };
        self.push_wide(view | length as u128);
    }

    /// Appends a value to a BYTEA column.
    pub(crate) fn push_binary(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.push_word(self.bytes.len() as i64);
    }

    /// Ends a row of a STRUCT, all of whose members have their value.
    #[inline(always)]
    pub(crate) fn end_struct(&mut self) {
        self.len += 1;
    }

    /// Ends a row of a STRUCT, with null for each member that has no value yet.
    pub(crate) fn end_partial_struct(&mut self) -> DecodeResult {
        for member in self.children.iter_mut().filter(|member| member.len == self.len) {
            member.push_absent().map_err(|fault| fault.within(member.name()))?;
        }
        self.end_struct();
        Ok(())
    }

    /// Ends a row of an ARRAY or MAP, which holds what its children have gained since the last one.
    #[inline]
    pub(crate) fn end_items(&mut self) {
        self.push_word(self.children[0].len as i64);
    }

    /// A null that the record itself gave, which NOT NULL refuses.
    pub(crate) fn push_absent(&mut self) -> DecodeResult {
        if !self.field.is_nullable() {
            return Err(DecodeFault::missing("it is NOT NULL, but the value is null or missing"));
        }
        self.push_null();
        Ok(())
    }

    pub(crate) fn push_null(&mut self) {
        self.nulls.push(self.len as u32);
        match self.kind {
            Kind::Struct => {
                self.children.iter_mut().for_each(Self::push_null);
                self.end_struct();
            }
            Kind::List | Kind::Map => self.end_items(),
            Kind::Binary => self.push_binary(&[]),
            Kind::Text | Kind::Decimal { .. } => self.push_wide(0),
            _ => self.push_word(0),
        }
    }

    /// Keeps the first `rows` rows, and drops any row that was begun and not ended.
    pub(crate) fn truncate(&mut self, rows: usize) {
        self.len = self.len.min(rows);
        self.words.truncate(rows);
        self.wide.truncate(rows);
        while self.nulls.pop_if(|row| *row as usize >= rows).is_some() {}
        let end = self.words.last().map_or(0, |&end| end as usize);
        match self.kind {
            Kind::Struct => self.children.iter_mut().for_each(|member| member.truncate(rows)),
            Kind::List | Kind::Map => self.children.iter_mut().for_each(|child| child.truncate(end)),
            Kind::Binary => self.bytes.truncate(end),
            // A dropped string's bytes stay until `finish`, where no view points at them.
            _ => {}
        }
    }
}

/// The path of the member `name` of the column at `parent`.
pub(crate) fn path_of(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") }
}
