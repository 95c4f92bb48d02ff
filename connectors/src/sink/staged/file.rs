//! Rows to the bytes of one file.

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use tranche_common::{Error, Result};

use super::layout::FileLayout;

/// Encoded and compressed. A row group is in memory until it ends.
const ROW_GROUP_BYTES: usize = 16 << 20;
/// A column with more distinct text than this stops paying for a dictionary.
const DICTIONARY_BYTES: usize = 256 << 10;

pub(super) struct FileEncoder {
    parquet: Option<Box<ArrowWriter<Vec<u8>>>>,
    rows: u64,
}

impl FileEncoder {
    pub fn new(layout: &FileLayout) -> Result<Self> {
        if layout.lines.is_some() {
            return Ok(Self { parquet: None, rows: 0 });
        }
        // Older readers do not know all of Arrow's types, and Parquet's own say enough.
        let options = ArrowWriterOptions::new().with_properties(properties(layout)).with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(Vec::new(), layout.data_schema.clone(), options);
        Ok(Self { parquet: Some(Box::new(writer.map_err(parquet_error)?)), rows: 0 })
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// Returns the bytes that are ready, which may be none.
    pub fn encode(&mut self, rows: &RecordBatch, layout: &FileLayout) -> Result<Bytes> {
        let mut ready = Vec::new();
        if let Some(writer) = &mut self.parquet {
            writer.write(rows).map_err(parquet_error)?;
            if writer.in_progress_size() >= ROW_GROUP_BYTES {
                writer.flush().map_err(parquet_error)?;
            }
            ready = std::mem::take(writer.inner_mut());
        } else if let Some(encoder) = &layout.lines {
            if self.rows == 0 {
                ready.extend_from_slice(encoder.header());
            }
            let lines = encoder.bind(rows)?;
            for row in 0..rows.num_rows() {
                lines.write(row, &mut ready);
                ready.push(b'\n');
            }
        }
        self.rows += rows.num_rows() as u64;
        Ok(ready.into())
    }

    /// The last bytes, and a Parquet file's footer.
    pub fn finish(self) -> Result<(Bytes, Option<ParquetMetaData>)> {
        let Some(mut writer) = self.parquet else { return Ok((Bytes::new(), None)) };
        let footer = writer.finish().map_err(parquet_error)?;
        Ok((std::mem::take(writer.inner_mut()).into(), Some(footer)))
    }
}

/// What every reader knows: version 1 pages and Snappy. Hashing numbers into a dictionary costs more than it saves.
fn properties(layout: &FileLayout) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_write_batch_size(8192)
        .set_dictionary_enabled(false)
        .set_dictionary_page_size_limit(DICTIONARY_BYTES);
    for field in layout.data_schema.fields() {
        if matches!(field.data_type(), DataType::Utf8 | DataType::Utf8View) {
            properties = properties.set_column_dictionary_enabled(field.name().as_str().into(), true);
        }
    }
    properties.build()
}

fn parquet_error(error: ParquetError) -> Error {
    Error::bug(format!("cannot encode Parquet: {error}"))
}
