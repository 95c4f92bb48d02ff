//! How much memory rows take.

use arrow::array::{Array, ArrayRef, AsArray, GenericByteViewArray, RecordBatch};
use arrow::datatypes::{ByteViewType, DataType};

/// The bytes that these rows take, without what a slice shares with its neighbours.
pub fn used_bytes(columns: &[ArrayRef]) -> usize {
    let of_column = |column: &ArrayRef| match column.data_type() {
        DataType::Utf8View => view_bytes(column.as_string_view()),
        DataType::BinaryView => view_bytes(column.as_binary_view()),
        DataType::Struct(_) => used_bytes(column.as_struct().columns()),
        DataType::List(_) => {
            let lists = column.as_list::<i32>();
            let (first, end) = (lists.offsets()[0] as usize, lists.offsets()[lists.len()] as usize);
            4 * lists.len() + used_bytes(&[lists.values().slice(first, end - first)])
        }
        other => match other.primitive_width() {
            Some(width) => width * column.len(),
            None => column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_buffer_memory_size()),
        },
    };
    columns.iter().map(of_column).sum()
}

/// Without buffers every value lies within its view, and none need be visited.
fn view_bytes<T: ByteViewType>(column: &GenericByteViewArray<T>) -> usize {
    16 * column.len() + if column.data_buffers().is_empty() { 0 } else { column.total_buffer_bytes_used() }
}

pub fn batch_bytes(batch: &RecordBatch) -> usize {
    used_bytes(batch.columns())
}
