//! Arrow batches as bytes, for shuffles, state files and tables.

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use tranche_common::{Error, Result};

use crate::{batch_bytes, trim};

/// One self-contained IPC stream.
pub fn encode(schema: &Schema, batches: &[RecordBatch]) -> Result<Bytes> {
    let encode = || {
        let capacity = batches.iter().map(batch_bytes).sum::<usize>() + 512 * (schema.fields().len() + 1);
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

#[cfg(test)]
mod tests;
