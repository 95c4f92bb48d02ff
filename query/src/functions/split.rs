//! `string_to_array`, with a path that copies no text: the pieces are views into the strings they were cut from.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ByteView, ListArray, MAX_INLINE_VIEW_LEN, StringViewArray, make_view};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field};
use datafusion::common::exec_err;
use datafusion::functions_nested::string::string_to_array_udf;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};

use crate::error::SqlResult;

pub(super) fn string_to_array() -> ScalarUDF {
    Split { general: string_to_array_udf() }.into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Split {
    general: Arc<ScalarUDF>,
}

impl ScalarUDFImpl for Split {
    fn name(&self) -> &str {
        self.general.name()
    }

    fn aliases(&self) -> &[String] {
        self.general.aliases()
    }

    fn signature(&self) -> &Signature {
        self.general.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> SqlResult<DataType> {
        self.general.return_type(arguments)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> SqlResult<ColumnarValue> {
        if let [ColumnarValue::Array(texts), ColumnarValue::Scalar(delimiter)] = call.args.as_slice()
            && let Some(texts) = texts.as_string_view_opt()
            && let Some(&[delimiter]) = delimiter.try_as_str().flatten().map(str::as_bytes)
        {
            return split(texts, delimiter).map(ColumnarValue::Array);
        }
        self.general.invoke_with_args(call)
    }
}

/// `delimiter` is a whole character, so it is ASCII.
fn split(texts: &StringViewArray, delimiter: u8) -> SqlResult<ArrayRef> {
    let mut pieces: Vec<u128> = Vec::with_capacity(texts.len() + texts.total_buffer_bytes_used() / 6);
    let mut offsets = Vec::with_capacity(texts.len() + 1);
    offsets.push(0);
    for (row, &view) in texts.views().iter().enumerate() {
        let length = view as u32;
        if length > 0 && texts.is_valid(row) {
            // `bytes` runs on past the text where its buffer does, so that most pieces can be read as one number.
            let (bytes, buffer, offset) = if length <= MAX_INLINE_VIEW_LEN {
                (texts.value(row).as_bytes(), 0, 0)
            } else {
                let ByteView { buffer_index, offset, .. } = view.into();
                (&texts.data_buffers()[buffer_index as usize][offset as usize..], buffer_index, offset)
            };
            let mut from = 0;
            for block in (0..length as usize).step_by(64) {
                let mut places = places_of(delimiter, &bytes[block..], length as usize - block);
                while places != 0 {
                    let until = block + places.trailing_zeros() as usize;
                    pieces.push(view_of(&bytes[from..], until - from, buffer, offset + from as u32));
                    (from, places) = (until + 1, places & (places - 1));
                }
            }
            pieces.push(view_of(&bytes[from..], length as usize - from, buffer, offset + from as u32));
        }
        let Ok(offset) = i32::try_from(pieces.len()) else { return exec_err!("string_to_array gave too many pieces") };
        offsets.push(offset);
    }
    // SAFETY: each view is inline or lies within the valid string that it was cut from, in the same buffers, and
    // cutting UTF-8 at an ASCII byte leaves valid UTF-8.
    let pieces = unsafe { StringViewArray::new_unchecked(pieces.into(), texts.data_buffers().clone(), None) };
    let item = Arc::new(Field::new_list_field(DataType::Utf8View, true));
    Ok(Arc::new(ListArray::try_new(item, OffsetBuffer::new(offsets.into()), Arc::new(pieces), texts.nulls().cloned())?))
}

/// A bit for each `delimiter` among the first `length` of `bytes`, 64 at most. Words are too short for `memchr` to pay.
#[inline]
fn places_of(delimiter: u8, bytes: &[u8], length: usize) -> u64 {
    const LOW_BITS: u64 = 0x7f7f_7f7f_7f7f_7f7f;
    /// Multiplying by this constant moves the lowest bit of each byte into the top byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let mut padded = [0; 64];
    let block = match bytes.first_chunk::<64>() {
        Some(block) => block,
        None => {
            padded[..bytes.len()].copy_from_slice(bytes);
            &padded
        }
    };
    let mut places = 0;
    for (index, &word) in block.as_chunks::<8>().0.iter().enumerate() {
        let difference = u64::from_le_bytes(word) ^ u64::from_le_bytes([delimiter; 8]);
        let is_zero = !(((difference & LOW_BITS) + LOW_BITS) | difference | LOW_BITS) >> 7;
        places |= (is_zero.wrapping_mul(GATHER) >> 56) << (8 * index);
    }
    if length < 64 { places & ((1 << length) - 1) } else { places }
}

/// The view of the first `length` of `bytes`. Arrow's `make_view` branches on the length, which words do not predict.
#[inline]
fn view_of(bytes: &[u8], length: usize, buffer: u32, offset: u32) -> u128 {
    match bytes.first_chunk::<16>() {
        Some(&head) if length <= MAX_INLINE_VIEW_LEN as usize => {
            let text = u128::from_le_bytes(head) & ((1 << (8 * length)) - 1);
            text << 32 | length as u128
        }
        _ => make_view(&bytes[..length], buffer, offset),
    }
}

#[cfg(test)]
mod tests;
