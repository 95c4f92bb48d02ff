//! What a stage gives back.

use arrow::array::{RecordBatch, UInt32Array};
use tranche_columnar::batch_bytes;
use tranche_common::OutputId;

/// Rows for a sink.
#[derive(Clone, Debug)]
pub struct OutputRows {
    pub output: OutputId,
    pub batch: RecordBatch,
    /// The number of each row's source row in the pushed chunk, if the runner tracks rows.
    pub origins: Option<UInt32Array>,
}

/// Rows on their way to a lane of a later stage.
#[derive(Clone, Debug)]
pub struct Parcel {
    /// An index into the destinations given to `begin`.
    pub destination: usize,
    /// An index into [`Query::channels`](crate::Query::channels) of that lane's stage.
    pub channel: u32,
    /// The receiver sorts its parcels by this, then by sending lane, then by the order they were sent in.
    pub sequence: u32,
    pub batch: RecordBatch,
}

/// A row on which an expression or an aggregate failed. It was left out, and its neighbours were not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejected {
    /// The row's number in the pushed chunk. Absent after a shuffle, where the reason names its window and key.
    pub row: Option<u32>,
    pub reason: String,
}

/// Logged rows of one schema, which a file stores together. The rows of a key are in the order in which they were logged.
#[derive(Clone, Debug)]
pub struct Block {
    pub batches: Vec<RecordBatch>,
    pub summary: BlockSummary,
    /// Of the keys' hashes. Empty unless the summary has those.
    pub filter: Vec<u8>,
}

/// What is known of a block without reading it. Of a block that 0.1.0 wrote, nothing is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BlockSummary {
    /// The least and the greatest hash of a key.
    pub hashes: Option<(u64, u64)>,
    /// The place of the rows' layout among the operator's logs.
    pub log: Option<usize>,
    /// The least and the greatest of the times by which the rows come due.
    pub times: Option<(i64, i64)>,
}

/// Every batch in here has rows, though a parcel may have no columns.
#[derive(Clone, Debug, Default)]
pub struct Emitted {
    /// Only a stage that writes results has any.
    pub output: Vec<OutputRows>,
    /// Only a stage that feeds another has any.
    pub parcels: Vec<Parcel>,
    /// In row order. The caller fails the batch or goes on, as `on_bad_record` says.
    pub rejected: Vec<Rejected>,
    pub late_rows: u64,
    /// One for each late record of a source that keeps them.
    pub late_origins: Vec<Vec<u8>>,
    /// The change to the lane's state, in [`Query::state_schemas`](crate::Query::state_schemas), with more columns
    /// where a sum is past its range. It must be durable before the lane reports.
    pub delta: Vec<Block>,
    /// This is one slice of the output of a chunk or a batch, and the runner must be asked for the next.
    pub has_more: bool,
}

impl Emitted {
    pub fn bytes(&self) -> u64 {
        let batches = self.output.iter().map(|rows| &rows.batch).chain(self.parcels.iter().map(|parcel| &parcel.batch));
        let rows: usize = batches.chain(self.delta.iter().flat_map(|block| &block.batches)).map(batch_bytes).sum();
        let texts = self.rejected.iter().map(|row| row.reason.len()).chain(self.late_origins.iter().map(Vec::len));
        (rows + texts.sum::<usize>()) as u64
    }
}
