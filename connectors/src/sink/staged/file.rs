//! Rows to the bytes of one file.

use std::io::{self, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use tranche_common::{Error, Result};

use super::layout::FileLayout;

/// Encoded and compressed. A row group is in memory until it ends.
pub(super) const ROW_GROUP_BYTES: usize = 16 << 20;
/// A column with more distinct text than this stops paying for a dictionary.
const DICTIONARY_BYTES: usize = 256 << 10;

pub(super) struct FileEncoder {
    parquet: Option<Box<ArrowWriter<Pieces>>>,
    rows: u64,
}

/// What Parquet has written, a page at a time. Each copy takes the memory that the last page has freed, where one
/// growing buffer would take a row group's worth of fresh pages.
#[derive(Default)]
struct Pieces(Vec<Bytes>);

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.push(Bytes::copy_from_slice(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl FileEncoder {
    pub fn new(layout: &FileLayout) -> Result<Self> {
        if layout.lines.is_some() {
            return Ok(Self { parquet: None, rows: 0 });
        }
        let options = options(properties(&layout.data_schema, layout.compression));
        let writer = ArrowWriter::try_new_with_options(Pieces::default(), layout.data_schema.clone(), options);
        Ok(Self { parquet: Some(Box::new(writer.map_err(parquet_error)?)), rows: 0 })
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// About how many bytes the rows make that [`Self::encode`] has not yet returned.
    pub fn held_bytes(&self) -> u64 {
        self.parquet.as_ref().map_or(0, |writer| writer.in_progress_size() as u64)
    }

    /// Returns the bytes that are ready, which may be none.
    pub fn encode(&mut self, rows: &RecordBatch, layout: &FileLayout) -> Result<Vec<Bytes>> {
        let mut ready = Vec::new();
        if let Some(writer) = &mut self.parquet {
            writer.write(rows).map_err(parquet_error)?;
            if writer.in_progress_size() >= ROW_GROUP_BYTES {
                writer.flush().map_err(parquet_error)?;
            }
            ready = std::mem::take(&mut writer.inner_mut().0);
        } else if let Some(encoder) = &layout.lines {
            let mut text = if self.rows == 0 { encoder.header().to_vec() } else { Vec::new() };
            let lines = encoder.bind(rows)?;
            for row in 0..rows.num_rows() {
                lines.write(row, &mut text);
                text.push(b'\n');
            }
            ready.push(text.into());
        }
        self.rows += rows.num_rows() as u64;
        Ok(ready)
    }

    /// The last bytes, and a Parquet file's footer.
    pub fn finish(self) -> Result<(Vec<Bytes>, Option<ParquetMetaData>)> {
        let Some(mut writer) = self.parquet else { return Ok((Vec::new(), None)) };
        let footer = writer.finish().map_err(parquet_error)?;
        Ok((std::mem::take(&mut writer.inner_mut().0), Some(footer)))
    }
}

/// Older readers do not know all of Arrow's types, and Parquet's own say enough.
pub(super) fn options(properties: WriterPropertiesBuilder) -> ArrowWriterOptions {
    ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true)
}

/// Every reader knows version 1 pages. Hashing numbers into a dictionary costs more than it saves.
pub(super) fn properties(schema: &Schema, compression: Compression) -> WriterPropertiesBuilder {
    let mut properties = WriterProperties::builder()
        .set_compression(compression)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_write_batch_size(8192)
        .set_dictionary_enabled(false)
        .set_dictionary_page_size_limit(DICTIONARY_BYTES);
    for field in schema.fields() {
        if matches!(field.data_type(), DataType::Utf8 | DataType::Utf8View) {
            properties = properties.set_column_dictionary_enabled(field.name().as_str().into(), true);
        }
    }
    properties
}

fn parquet_error(error: ParquetError) -> Error {
    Error::bug(format!("cannot encode Parquet: {error}"))
}
