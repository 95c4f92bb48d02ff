//! Rows that wait for their partition's file, in memory and then on disk.
//!
//! An open Parquet file costs memory for each column, so thousands cannot be open. Holding the rows back instead
//! gives each partition one file, however they are mixed.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::interleave_record_batch;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use tranche_common::{Error, Result};

const MAX_BYTES_IN_MEMORY: usize = 16 << 20;

#[derive(Default)]
pub(super) struct HeldRows {
    batches: Vec<RecordBatch>,
    bytes_in_memory: usize,
    /// By partition.
    shares: Vec<Share>,
    /// It has no name, so it goes with the process.
    spill: Option<File>,
    spilled_bytes: u64,
}

#[derive(Default)]
struct Share {
    /// Where each of its Arrow streams starts in the spill file, and its length.
    spilled: Vec<(u64, usize)>,
    /// Places in `batches`, and rows there.
    rows: Vec<(usize, usize)>,
}

impl HeldRows {
    /// Holds each of `rows` for its partition, except those of `passed_over`.
    pub fn hold(&mut self, rows: &RecordBatch, partitions: &[usize], passed_over: usize) -> Result<()> {
        for (row, &partition) in partitions.iter().enumerate().filter(|(_, partition)| **partition != passed_over) {
            if partition >= self.shares.len() {
                self.shares.resize_with(partition + 1, Share::default);
            }
            self.shares[partition].rows.push((self.batches.len(), row));
        }
        self.bytes_in_memory += rows.get_array_memory_size() + rows.num_rows() * size_of::<(usize, usize)>();
        self.batches.push(rows.clone());
        if self.bytes_in_memory > MAX_BYTES_IN_MEMORY { self.spill() } else { Ok(()) }
    }

    /// The partitions that have rows here, each with the bytes of them that are on disk.
    pub fn partitions(&self) -> impl Iterator<Item = (usize, usize)> {
        let shares = self.shares.iter().enumerate();
        shares
            .filter(|(_, share)| !share.rows.is_empty() || !share.spilled.is_empty())
            .map(|(partition, share)| (partition, share.spilled.iter().map(|(_, length)| length).sum()))
    }

    /// In the order in which they came.
    pub fn rows_of(&self, partition: usize) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        let share = &self.shares[partition];
        let in_memory = std::iter::once(&share.rows).filter(|rows| !rows.is_empty());
        let spilled = share.spilled.iter().map(|&(start, length)| self.read(start, length));
        spilled.chain(in_memory.map(|rows| gather(&self.batches, rows).map_err(Error::bug)))
    }

    fn spill(&mut self) -> Result<()> {
        let file = match &self.spill {
            Some(file) => file,
            None => self.spill.insert(tempfile::tempfile().map_err(disk_error)?),
        };
        for share in self.shares.iter_mut().filter(|share| !share.rows.is_empty()) {
            let rows = gather(&self.batches, &std::mem::take(&mut share.rows));
            let stream = rows.and_then(|rows| to_stream(&rows)).map_err(Error::bug)?;
            file.write_all_at(&stream, self.spilled_bytes).map_err(disk_error)?;
            share.spilled.push((self.spilled_bytes, stream.len()));
            self.spilled_bytes += stream.len() as u64;
        }
        self.batches.clear();
        self.bytes_in_memory = 0;
        Ok(())
    }

    fn read(&self, start: u64, length: usize) -> Result<RecordBatch> {
        let mut stream = vec![0; length];
        let file = self.spill.as_ref().ok_or_else(|| Error::bug("rows were spilled to no file"))?;
        file.read_exact_at(&mut stream, start).map_err(disk_error)?;
        let rows = StreamReader::try_new(&stream[..], None).and_then(|mut reader| reader.next().transpose());
        rows.map_err(Error::retry)?.ok_or_else(|| Error::retry("a temporary file has lost its rows"))
    }
}

fn gather(batches: &[RecordBatch], rows: &[(usize, usize)]) -> Result<RecordBatch, ArrowError> {
    interleave_record_batch(&batches.iter().collect::<Vec<_>>(), rows)
}

fn to_stream(rows: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
    // A view column's buffers also hold the text of every other partition.
    let compact = |column: &ArrayRef| match column.as_string_view_opt() {
        Some(texts) => Arc::new(texts.gc()) as ArrayRef,
        None => column.clone(),
    };
    let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
    writer.write(&RecordBatch::try_new(rows.schema(), rows.columns().iter().map(compact).collect())?)?;
    writer.into_inner()
}

fn disk_error(error: std::io::Error) -> Error {
    Error::outage(format!("cannot hold rows in a temporary file in {}: {error}", std::env::temp_dir().display()))
        .remedy("free space there, or set TMPDIR")
}
