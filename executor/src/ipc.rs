//! Arrow batches as bytes, for shuffles, state files and tables.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, GenericByteViewArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::buffer::Buffer;
use arrow::datatypes::{ByteViewType, DataType, Schema};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use tranche_common::{Error, Result};

/// One self-contained IPC stream.
pub fn encode(schema: &Schema, batches: &[RecordBatch]) -> Result<Bytes> {
    let encode = || {
        let capacity = batches.iter().map(size).sum::<usize>() + 512 * (schema.fields().len() + 1);
        let mut writer = StreamWriter::try_new(Vec::with_capacity(capacity), schema)?;
        for batch in batches {
            writer.write(&trim(batch)?)?;
        }
        writer.into_inner()
    };
    encode().map(Bytes::from).map_err(|error| Error::bug(error).context("cannot encode rows"))
}

/// The batches share the memory of `bytes` where it is aligned.
pub fn decode(bytes: Bytes) -> Result<Vec<RecordBatch>, ArrowError> {
    let (mut decoder, mut buffer, mut batches) = (StreamDecoder::new(), Buffer::from(bytes), Vec::new());
    while !buffer.is_empty() {
        batches.extend(decoder.decode(&mut buffer)?);
    }
    decoder.finish()?;
    Ok(batches)
}

/// About how many bytes the batch's own rows take, leaving out what it merely shares buffers with.
pub fn size(batch: &RecordBatch) -> usize {
    tranche_query::used_bytes(batch.columns())
}

/// Lets go of text that no row points at. A filtered view array keeps every byte of its source, and IPC writes them.
pub fn trim(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    if !batch.columns().iter().any(|column| holds_views(column.data_type())) {
        return Ok(batch.clone());
    }
    let columns = batch.columns().iter().map(trim_array).collect::<Result<_, _>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(batch.schema(), columns, &options)
}

fn trim_array(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    match array.data_type() {
        DataType::Utf8View => Ok(trim_views(array.as_string_view())),
        DataType::BinaryView => Ok(trim_views(array.as_binary_view())),
        nested if holds_views(nested) => {
            // A slice of a list still holds its neighbours' children, and a copy does not.
            let every_row = UInt32Array::from_iter_values(0..array.len() as u32);
            let data = arrow::compute::take(array, &every_row, None)?.to_data();
            let children = data.child_data().iter().cloned().map(arrow::array::make_array);
            let children =
                children.map(|child| Ok(trim_array(&child)?.to_data())).collect::<Result<_, ArrowError>>()?;
            Ok(arrow::array::make_array(data.into_builder().child_data(children).build()?))
        }
        _ => Ok(array.clone()),
    }
}

fn trim_views<T: ByteViewType>(views: &GenericByteViewArray<T>) -> ArrayRef {
    let held: usize = views.data_buffers().iter().map(Buffer::len).sum();
    let is_wasteful = held > 0 && held > views.total_buffer_bytes_used() * 5 / 4;
    Arc::new(if is_wasteful { views.gc() } else { views.clone() })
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

#[cfg(test)]
mod tests {
    use arrow::array::{ListBuilder, StringViewArray, StringViewBuilder};

    use super::*;

    #[test]
    fn a_slice_of_views_is_written_without_its_neighbours() {
        let text = |row: usize| format!("{row:01000}");
        let mut lists = ListBuilder::new(StringViewBuilder::new());
        (0..1000).for_each(|row| lists.append_value([Some(text(row)), None]));
        let flat: ArrayRef = Arc::new(StringViewArray::from_iter_values((0..1000).map(text)));
        let batch = RecordBatch::try_from_iter([("flat", flat), ("nested", Arc::new(lists.finish()))]).unwrap();
        let slice = batch.slice(500, 2);

        let bytes = encode(&slice.schema(), std::slice::from_ref(&slice)).unwrap();

        assert!(bytes.len() < 8000, "{} bytes", bytes.len());
        assert_eq!(decode(bytes.clone()).unwrap(), [slice]);
        assert!(decode(bytes.slice(..bytes.len() / 2)).is_err());
    }
}
