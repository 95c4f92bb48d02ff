//! `string_to_array`, with a path that copies no text: the pieces are views into the strings they were cut from.

#[cfg(target_arch = "x86_64")]
mod avx512;
mod plain;
mod text;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ByteView, ListArray, MAX_INLINE_VIEW_LEN, StringViewArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field};
use datafusion::common::exec_err;
use datafusion::functions_nested::string::string_to_array_udf;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};

use self::text::{Pieces, STRETCH, Text};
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
    #[cfg(target_arch = "x86_64")]
    if avx512::is_available() {
        // SAFETY: the CPU has the features.
        return unsafe { split_with_avx512(texts, delimiter) };
    }
    split_with(texts, |text, pieces| plain::cut(text, delimiter, pieces))
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512bw,avx512vbmi,avx512vbmi2,bmi2,popcnt")]
fn split_with_avx512(texts: &StringViewArray, delimiter: u8) -> SqlResult<ArrayRef> {
    split_with(texts, |text, pieces| {
        avx512::cut(text, delimiter, &mut pieces.views).unwrap_or_else(|| plain::cut(text, delimiter, pieces))
    })
}

/// `cut` is as [`plain::cut`]. Inlining compiles the loop for the features of its caller.
#[inline(always)]
fn split_with(texts: &StringViewArray, cut: impl Fn(Text, &mut Pieces) -> usize) -> SqlResult<ArrayRef> {
    let views = Vec::with_capacity(texts.len() + texts.total_buffer_bytes_used() / 6);
    let mut pieces = Pieces { views, has_long: false };
    let mut offsets = Vec::with_capacity(texts.len() + 1);
    offsets.push(0);
    for (row, &view) in texts.views().iter().enumerate() {
        let ByteView { length, buffer_index, offset, .. } = view.into();
        if length > 0 && texts.is_valid(row) {
            let (buffer, from) = match length <= MAX_INLINE_VIEW_LEN {
                true => (texts.value(row).as_bytes(), 0),
                false => (texts.data_buffers()[buffer_index as usize].as_slice(), offset as usize),
            };
            let mut text = Text { buffer, buffer_index, from, until: from + length as usize };
            while text.from + STRETCH <= text.until {
                text.from = cut(text, &mut pieces);
            }
            // The last stretch is cut apart, so that the CPU need not wait for its cuts to know that the row has ended.
            if text.from <= text.until {
                cut(text, &mut pieces);
            }
        }
        let Ok(offset) = i32::try_from(pieces.views.len()) else {
            return exec_err!("string_to_array gave too many pieces");
        };
        offsets.push(offset);
    }
    // With no buffers, later steps know at a glance that every piece is short.
    let buffers = if pieces.has_long { texts.data_buffers().clone() } else { Default::default() };
    // SAFETY: each view is inline or lies within the valid string that it was cut from, in the same buffers, and
    // cutting UTF-8 at an ASCII byte leaves valid UTF-8.
    let pieces = unsafe { StringViewArray::new_unchecked(pieces.views.into(), buffers, None) };
    let item = Arc::new(Field::new_list_field(DataType::Utf8View, true));
    Ok(Arc::new(ListArray::try_new(item, OffsetBuffer::new(offsets.into()), Arc::new(pieces), texts.nulls().cloned())?))
}

#[cfg(test)]
mod tests;
