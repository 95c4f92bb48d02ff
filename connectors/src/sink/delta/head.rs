//! What a job knows of a Delta log's end.

use tranche_common::BatchId;

/// The log as of one version, at which the table fits the query.
#[derive(Clone, Copy)]
pub(super) struct LogHead {
    pub version: u64,
    /// From this job's `txn`.
    pub batch: Option<BatchId>,
    /// The table fits only once `add_columns` has done its work.
    pub lacks_columns: bool,
    pub checkpointed: u64,
    pub checkpoint_interval: u64,
}

impl LogHead {
    pub fn needs_checkpoint(&self) -> bool {
        self.version - self.checkpointed >= self.checkpoint_interval
    }
}
