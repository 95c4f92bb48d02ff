//! Writes one staged file that has the rows of several, in their order. It goes by the files alone, since the query may
//! have been edited while they waited.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{GetOptions, GetRange};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::writer::SerializedFileWriter;
use tranche_common::store::Upload;
use tranche_common::{Error, FileMerge, JobId, Result, StagedFile};

use super::file::{self, ROW_GROUP_BYTES};
use super::folder::{Folder, parse_path};
use super::footer::{self, Excerpt, damaged};
use super::format::FileFormat;
use super::names;

/// A file of up to this size is read with its footer, in one request.
const SMALL_FILE_BYTES: u64 = 1 << 20;
const FILES_READ_AHEAD: usize = 8;
/// A row group with so many rows, or so many bytes, is copied as it is. Smaller ones are decoded and joined.
const LARGE_ROW_GROUP: (i64, i64) = (100_000, 4 << 20);
const BATCH_ROWS: usize = 8192;

pub(crate) async fn merge(folder: &Folder, format: FileFormat, job_id: JobId, order: &FileMerge) -> Result<StagedFile> {
    let (staged_path, final_path) = names::merged_paths(format, job_id, order);
    let mut upload = Upload::new(folder.store()?.clone(), parse_path(&staged_path)?);
    match final_path.ends_with(FileFormat::PARQUET.extension) {
        true => merge_parquet(folder, &order.inputs, &mut upload).await?,
        false => merge_text(folder, &order.inputs, &mut upload).await?,
    }
    let (rows, bytes) = (order.inputs.iter().map(|file| file.rows).sum(), upload.bytes());
    upload.finish().await.map_err(|error| folder.error(error))?;
    Ok(StagedFile { staged_path, final_path, rows, bytes, ..order.inputs[0].clone() })
}

async fn merge_text(folder: &Folder, inputs: &[StagedFile], upload: &mut Upload) -> Result<()> {
    for (place, file) in inputs.iter().enumerate() {
        let header_bytes = file.details["header_bytes"].as_u64().filter(|_| place > 0).unwrap_or(0);
        let options = GetOptions { range: Some(GetRange::Offset(header_bytes)), ..GetOptions::default() };
        let (store, path) = (folder.store()?, parse_path(&file.staged_path)?);
        let found = store.get_opts(&path, options).await.map_err(|error| folder.error(error))?;
        if found.meta.size != file.bytes {
            return Err(damaged(&file.staged_path, &"its size has changed"));
        }
        let mut pieces = found.into_stream();
        while let Some(piece) = pieces.try_next().await.map_err(|error| folder.error(error))? {
            upload.send(piece).await.map_err(|error| folder.error(error))?;
        }
    }
    Ok(())
}

async fn merge_parquet(folder: &Folder, inputs: &[StagedFile], upload: &mut Upload) -> Result<()> {
    let reads = inputs.iter().map(|file| footer::read(folder, &file.staged_path, file.bytes, SMALL_FILE_BYTES));
    let mut footers = stream::iter(Vec::from_iter(reads)).buffered(FILES_READ_AHEAD);
    let mut merged: Option<MergedFile> = None;
    for StagedFile { staged_path: path, .. } in inputs {
        let Some((footer, tail)) = footers.try_next().await? else { break };
        let damaged = |error: ParquetError| damaged(path, &error);
        let input = ArrowReaderMetadata::try_new(Arc::new(footer), ArrowReaderOptions::new()).map_err(damaged)?;
        let merged = match &mut merged {
            Some(merged) if merged.schema == *input.schema() => merged,
            Some(_) => return Err(Error::bug(format!("{path} has other columns than the files of its group"))),
            None => merged.insert(MergedFile::like(&input).map_err(damaged)?),
        };
        for (number, group) in input.metadata().row_groups().iter().enumerate() {
            let ranges = || group.columns().iter().map(|column| column.byte_range());
            let from = ranges().map(|(start, _)| start).min().unwrap_or(0);
            let until = ranges().map(|(start, length)| start + length).max().unwrap_or(0);
            let bytes =
                if from >= tail.start() { tail.clone() } else { Excerpt::read(folder, path, from..until).await? };
            match group.num_rows() >= LARGE_ROW_GROUP.0 || group.compressed_size() >= LARGE_ROW_GROUP.1 {
                true => merged.copy(group, &bytes).map_err(damaged)?,
                false => merged.encode_again(&input, number, bytes).map_err(damaged)?,
            }
            upload.send(std::mem::take(merged.writer.inner_mut()).into()).await.map_err(|error| folder.error(error))?;
            // A cancellation is seen only here, if the files are local.
            tokio::task::yield_now().await;
        }
    }
    let mut merged = merged.ok_or_else(|| Error::bug("a merge has no input"))?;
    merged.end_row_group().and_then(|()| merged.writer.finish()).map_err(Error::bug)?;
    upload.send(std::mem::take(merged.writer.inner_mut()).into()).await.map_err(|error| folder.error(error))
}

struct MergedFile {
    schema: SchemaRef,
    writer: SerializedFileWriter<Vec<u8>>,
    factory: ArrowRowGroupWriterFactory,
    /// The columns of the row group that is being encoded, if there is one.
    open: Vec<ArrowColumnWriter>,
}

impl MergedFile {
    fn like(first: &ArrowReaderMetadata) -> Result<Self, ParquetError> {
        let (schema, column) =
            (first.schema().clone(), first.metadata().row_groups().iter().flat_map(|of| of.columns()).next());
        let compression = column.ok_or_else(|| ParquetError::General("it has no rows".to_owned()))?.compression();
        // A row group that is copied brings no index of its pages.
        let properties = file::properties(&schema, compression).set_offset_index_disabled(true);
        let options = file::options(properties).with_parquet_schema(first.parquet_schema().clone());
        let (writer, factory) =
            ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)?.into_serialized_writer()?;
        Ok(Self { schema, writer, factory, open: Vec::new() })
    }

    fn copy(&mut self, group: &RowGroupMetaData, bytes: &Excerpt) -> Result<(), ParquetError> {
        self.end_row_group()?;
        let mut copy = self.writer.next_row_group()?;
        for column in group.columns() {
            let closed = ColumnCloseResult {
                bytes_written: column.compressed_size() as u64,
                rows_written: group.num_rows() as u64,
                metadata: column.clone(),
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            copy.append_column(bytes, closed)?;
        }
        copy.close().map(drop)
    }

    fn encode_again(&mut self, input: &ArrowReaderMetadata, group: usize, bytes: Excerpt) -> Result<(), ParquetError> {
        if self.open.is_empty() {
            self.open = self.factory.create_column_writers(self.writer.flushed_row_groups().len())?;
        }
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, input.clone());
        for rows in reader.with_row_groups(vec![group]).with_batch_size(BATCH_ROWS).build()? {
            let mut writers = self.open.iter_mut();
            for (field, column) in self.schema.fields().iter().zip(rows?.columns()) {
                compute_leaves(field, column)?
                    .iter()
                    .zip(&mut writers)
                    .try_for_each(|(leaf, writer)| writer.write(leaf))?;
            }
        }
        let is_full =
            self.open.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum::<usize>() >= ROW_GROUP_BYTES;
        if is_full { self.end_row_group() } else { Ok(()) }
    }

    fn end_row_group(&mut self) -> Result<(), ParquetError> {
        if self.open.is_empty() {
            return Ok(());
        }
        let mut group = self.writer.next_row_group()?;
        self.open.drain(..).try_for_each(|column| column.close()?.append_to_row_group(&mut group))?;
        group.close().map(drop)
    }
}
