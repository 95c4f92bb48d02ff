//! A view array keeps every buffer that it was cut from, and Arrow IPC writes them all. These let go of the text that
//! no row points at.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, GenericByteViewArray, RecordBatch, RecordBatchOptions, UInt32Array, make_array,
};
use arrow::buffer::Buffer;
use arrow::datatypes::{ByteViewType, DataType};
use arrow::error::ArrowError;

/// When the text of a view array is copied to a buffer of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Copying {
    Always,
    IfWasteful,
}

/// Trims a batch that is about to be encoded or queued. Text is copied only where a fifth of it or more is unused.
pub fn trim(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    if !batch.columns().iter().any(|column| holds_views(column.data_type())) {
        return Ok(batch.clone());
    }
    let trim_column = |column: &ArrayRef| match column.data_type() {
        plain if !holds_views(plain) => Ok(column.clone()),
        // A slice of a list still holds its neighbours' children, and a copy does not.
        nested if nested.is_nested() => {
            let every_row = UInt32Array::from_iter_values(0..column.len() as u32);
            copy_text(arrow::compute::take(column, &every_row, None)?, Copying::IfWasteful)
        }
        _ => copy_text(column.clone(), Copying::IfWasteful),
    };
    let columns = batch.columns().iter().map(trim_column).collect::<Result<_, _>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(batch.schema(), columns, &options)
}

/// Copies the text of a `take`'s result that is to be kept, so that the result shares no text with its source.
pub fn detach_views(taken: ArrayRef) -> Result<ArrayRef, ArrowError> {
    copy_text(taken, Copying::Always)
}

fn copy_text(array: ArrayRef, copying: Copying) -> Result<ArrayRef, ArrowError> {
    Ok(match array.data_type() {
        DataType::Utf8View => copy_views(array.as_string_view(), copying),
        DataType::BinaryView => copy_views(array.as_binary_view(), copying),
        nested if nested.is_nested() => {
            let data = array.to_data();
            let copy_child = |child: &_| Ok(copy_text(make_array(Clone::clone(child)), copying)?.to_data());
            let children = data.child_data().iter().map(copy_child).collect::<Result<_, ArrowError>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array,
    })
}

fn copy_views<T: ByteViewType>(views: &GenericByteViewArray<T>, copying: Copying) -> ArrayRef {
    let is_wasteful = || {
        let held: usize = views.data_buffers().iter().map(Buffer::len).sum();
        held > 0 && held > views.total_buffer_bytes_used() * 5 / 4
    };
    Arc::new(if copying == Copying::Always || is_wasteful() { views.gc() } else { views.clone() })
}

fn holds_views(data_type: &DataType) -> bool {
    match data_type {
        DataType::Utf8View | DataType::BinaryView => true,
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => holds_views(item.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| holds_views(field.data_type())),
        _ => false,
    }
}
