//! A column's rows as an Arrow array.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, BooleanBufferBuilder, Decimal128Array, ListArray,
    MapArray, PrimitiveArray, StringViewArray, StructArray,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::compute::filter;
use arrow::datatypes::{
    DataType, Date32Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type, Time64MicrosecondType,
    TimestampMicrosecondType, UInt8Type, UInt16Type, UInt32Type, UInt64Type,
};
use arrow::error::ArrowError;
use foldhash::fast::RandomState;

use super::{Column, Kind, MAX_INLINE_BYTES};
use crate::schema;

/// Up to here, comparing each key of a map with the others is faster than hashing them.
const FEW_KEYS: usize = 12;

impl Column {
    /// Takes the rows, and leaves the column empty.
    pub(crate) fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        let largest = self.children.iter().map(Self::len).fold(self.bytes.len(), usize::max);
        if i32::try_from(largest).is_err() {
            return Err(ArrowError::OffsetOverflowError(largest));
        }
        let len = std::mem::take(&mut self.len);
        let nulls = self.take_nulls(len);
        let kept = if self.kind == Kind::Map { self.drop_repeated_keys() } else { None };
        let mut children = self.children.iter_mut().map(Self::finish).collect::<Result<Vec<_>, _>>()?;
        if let Some(kept) = kept {
            children = children.iter().map(|child| filter(child, &kept)).collect::<Result<_, _>>()?;
        }
        let array: ArrayRef = match self.field.clone().data_type() {
            DataType::Boolean => {
                Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(len, |row| self.words[row] != 0), nulls))
            }
            DataType::Int8 => self.primitive::<Int8Type>(nulls, |word| word as i8),
            DataType::Int16 => self.primitive::<Int16Type>(nulls, |word| word as i16),
            DataType::Int32 => self.primitive::<Int32Type>(nulls, |word| word as i32),
            DataType::Int64 => self.take_words::<Int64Type>(nulls),
            DataType::UInt8 => self.primitive::<UInt8Type>(nulls, |word| word as u8),
            DataType::UInt16 => self.primitive::<UInt16Type>(nulls, |word| word as u16),
            DataType::UInt32 => self.primitive::<UInt32Type>(nulls, |word| word as u32),
            DataType::UInt64 => self.take_words::<UInt64Type>(nulls),
            DataType::Float32 => self.primitive::<Float32Type>(nulls, |word| f64::from_bits(word as u64) as f32),
            DataType::Float64 => self.take_words::<Float64Type>(nulls),
            DataType::Date32 => self.primitive::<Date32Type>(nulls, |word| word as i32),
            DataType::Time64(_) => self.take_words::<Time64MicrosecondType>(nulls),
            DataType::Timestamp(..) => self.take_words::<TimestampMicrosecondType>(nulls),
            decimal @ DataType::Decimal128(..) => {
                let values = Buffer::from_vec(std::mem::take(&mut self.wide));
                Arc::new(Decimal128Array::new(values.into(), nulls).with_data_type(decimal.clone()))
            }
            DataType::Utf8View => Arc::new(self.take_strings(nulls)),
            DataType::Binary => Arc::new(BinaryArray::try_new(self.offsets(), self.take_bytes(), nulls)?),
            DataType::Struct(fields) => {
                Arc::new(StructArray::try_new_with_length(fields.clone(), children, nulls, len)?)
            }
            DataType::List(item) => {
                Arc::new(ListArray::try_new(item.clone(), self.offsets(), children.remove(0), nulls)?)
            }
            DataType::Map(entry, _) => {
                let entries = StructArray::try_new(schema::children(entry.data_type()), children, None)?;
                Arc::new(MapArray::try_new(entry.clone(), self.offsets(), entries, nulls, false)?)
            }
            other => unreachable!("no schema gives a column of {other}"),
        };
        self.words.clear();
        self.has_stated_time = false;
        Ok(array)
    }

    /// When a key repeats in one map, its last value counts. If any key repeats, moves the maps' ends, and gives the
    /// entries that stay.
    fn drop_repeated_keys(&mut self) -> Option<BooleanArray> {
        let (keys, mut later) = (&self.children[0], HashSet::<_, RandomState>::default());
        let (mut start, mut dropped) = (0, Vec::new());
        for end in &mut self.words {
            let entries = std::mem::replace(&mut start, *end as usize)..*end as usize;
            later.clear();
            dropped.extend(entries.clone().rev().filter(|&entry| match keys.identity(entry) {
                key if entries.len() <= FEW_KEYS => (entry + 1..entries.end).any(|other| keys.identity(other) == key),
                key => !later.insert(key),
            }));
            *end -= dropped.len() as i64;
        }
        (!dropped.is_empty()).then(|| {
            let mut kept = vec![true; keys.len];
            dropped.iter().for_each(|&entry| kept[entry] = false);
            kept.into()
        })
    }

    /// A key that is equal for two rows only if their values are.
    #[inline]
    fn identity(&self, row: usize) -> (u128, Option<&[u8]>) {
        match self.kind {
            Kind::Text if self.wide[row] as u32 as usize > MAX_INLINE_BYTES => {
                let (length, offset) = (self.wide[row] as u32 as usize, (self.wide[row] >> 96) as usize);
                (0, Some(&self.bytes[offset..offset + length]))
            }
            Kind::Text | Kind::Decimal { .. } => (self.wide[row], None),
            Kind::Binary => {
                let start = row.checked_sub(1).map_or(0, |before| self.words[before] as usize);
                (0, Some(&self.bytes[start..self.words[row] as usize]))
            }
            Kind::Struct | Kind::List | Kind::Map => (row as u128, None),
            _ => (self.words[row] as u128, None),
        }
    }

    fn take_nulls(&mut self, len: usize) -> Option<NullBuffer> {
        if self.nulls.is_empty() {
            return None;
        }
        let mut validity = BooleanBufferBuilder::new(len);
        validity.append_n(len, true);
        self.nulls.drain(..).for_each(|row| validity.set_bit(row as usize, false));
        Some(validity.finish().into())
    }

    fn primitive<T: ArrowPrimitiveType>(
        &self,
        nulls: Option<NullBuffer>,
        narrow: impl Fn(i64) -> T::Native,
    ) -> ArrayRef {
        Arc::new(PrimitiveArray::<T>::new(self.words.iter().copied().map(narrow).collect(), nulls))
    }

    fn take_words<T: ArrowPrimitiveType>(&mut self, nulls: Option<NullBuffer>) -> ArrayRef {
        let values = Buffer::from_vec(std::mem::take(&mut self.words));
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(self.field.data_type().clone()))
    }

    fn take_strings(&mut self, nulls: Option<NullBuffer>) -> StringViewArray {
        let views = std::mem::take(&mut self.wide).into();
        let buffers = if self.bytes.is_empty() { Vec::new() } else { vec![self.take_bytes()] };
        // SAFETY: every view is zero or was made by `push_utf8` or `extend_utf8`, from valid UTF-8 that is inline or in
        // `bytes`. That never shrinks, and `finish` has checked that its offsets fit.
        unsafe { StringViewArray::new_unchecked(views, buffers.into(), nulls) }
    }

    /// The next chunk is likely to be like this one, so its buffer starts large enough.
    fn take_bytes(&mut self) -> Buffer {
        let next = Vec::with_capacity((self.bytes.len() + self.bytes.len() / 8).min(2 << 20));
        Buffer::from_vec(std::mem::replace(&mut self.bytes, next))
    }

    fn offsets(&self) -> OffsetBuffer<i32> {
        OffsetBuffer::new(std::iter::once(0).chain(self.words.iter().map(|&end| end as i32)).collect())
    }
}
