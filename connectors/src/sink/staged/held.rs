//! Rows that wait for their partition's file, in memory and then on disk.
//!
//! An open Parquet file costs memory for each column, so thousands cannot be open. Holding the rows back instead
//! gives each partition one file, however they are mixed.

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use arrow::error::ArrowError;
use tranche_columnar::{SpillFile, Spilled, ipc};
use tranche_common::{Error, Result};

const MAX_BYTES_IN_MEMORY: usize = 16 << 20;

#[derive(Default)]
pub(super) struct HeldRows {
    batches: Vec<RecordBatch>,
    bytes_in_memory: usize,
    /// By partition.
    by_partition: Vec<HeldPartition>,
    spill: SpillFile,
}

#[derive(Default)]
struct HeldPartition {
    /// Each spilled piece is an Arrow stream.
    spilled: Vec<Spilled>,
    /// Places in `batches`, and rows there.
    rows: Vec<(usize, usize)>,
}

impl HeldRows {
    /// Holds each of `rows` for its partition, except those of `passed_over`.
    pub fn hold(&mut self, rows: &RecordBatch, partitions: &[usize], passed_over: usize) -> Result<()> {
        for (row, &partition) in partitions.iter().enumerate().filter(|(_, partition)| **partition != passed_over) {
            if partition >= self.by_partition.len() {
                self.by_partition.resize_with(partition + 1, HeldPartition::default);
            }
            self.by_partition[partition].rows.push((self.batches.len(), row));
        }
        self.bytes_in_memory += rows.get_array_memory_size() + rows.num_rows() * size_of::<(usize, usize)>();
        self.batches.push(rows.clone());
        if self.bytes_in_memory > MAX_BYTES_IN_MEMORY { self.spill() } else { Ok(()) }
    }

    /// The partitions that have rows here, each with the bytes of them that are on disk.
    pub fn partitions(&self) -> impl Iterator<Item = (usize, usize)> {
        let by_partition = self.by_partition.iter().enumerate();
        by_partition
            .filter(|(_, share)| !share.rows.is_empty() || !share.spilled.is_empty())
            .map(|(partition, share)| (partition, share.spilled.iter().map(Spilled::bytes).sum()))
    }

    /// In the order in which they came.
    pub fn rows_of(&self, partition: usize) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        let share = &self.by_partition[partition];
        let in_memory = std::iter::once(&share.rows).filter(|rows| !rows.is_empty());
        let spilled = share.spilled.iter().map(read);
        spilled.chain(in_memory.map(|rows| gather(&self.batches, rows).map_err(Error::bug)))
    }

    fn spill(&mut self) -> Result<()> {
        for share in self.by_partition.iter_mut().filter(|share| !share.rows.is_empty()) {
            let rows = gather(&self.batches, &std::mem::take(&mut share.rows)).map_err(Error::bug)?;
            let stream = ipc::encode(&rows.schema(), &[rows])?;
            share.spilled.push(self.spill.append(&stream).map_err(disk_error)?);
        }
        self.batches.clear();
        self.bytes_in_memory = 0;
        Ok(())
    }
}

fn read(spilled: &Spilled) -> Result<RecordBatch> {
    let mut batches = ipc::decode(spilled.read().map_err(disk_error)?).map_err(Error::retry)?;
    batches.pop().ok_or_else(|| Error::retry("a temporary file has lost its rows"))
}

fn gather(batches: &[RecordBatch], rows: &[(usize, usize)]) -> Result<RecordBatch, ArrowError> {
    interleave_record_batch(&batches.iter().collect::<Vec<_>>(), rows)
}

fn disk_error(error: std::io::Error) -> Error {
    Error::outage(format!("cannot hold rows in a temporary file in {}: {error}", std::env::temp_dir().display()))
        .remedy("free space there, or set TMPDIR")
}
