//! What a checkpoint holds for each output.

use tranche_common::{BatchId, StagedFile, WriterId};

use super::ahead::AheadRecord;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OutputRecord {
    /// For each writer that a plan has named, by its number, the last batch that it is known to have committed, or zero.
    pub writers: Vec<BatchId>,
    /// The winners of the checkpoint's `batch`, which may not be visible yet.
    pub to_publish: Vec<StagedFile>,
    pub ahead: AheadRecord,
}

impl OutputRecord {
    pub(super) fn empty() -> &'static Self {
        static EMPTY: OutputRecord =
            OutputRecord { writers: Vec::new(), to_publish: Vec::new(), ahead: AheadRecord::EMPTY };
        &EMPTY
    }

    pub(super) fn reserve_writers(&mut self, count: u32) {
        if self.writers.len() < count as usize {
            self.writers.resize(count as usize, BatchId(0));
        }
    }

    pub(crate) fn note_commit(&mut self, writer: WriterId, batch: BatchId) {
        self.reserve_writers(writer.0 + 1);
        self.writers[writer.0 as usize] = batch;
    }

    /// The output has another sink, or none. What is committed ahead stays, because a rejection is a decision.
    pub(crate) fn forget_sink(&mut self) {
        self.writers.clear();
        self.to_publish.clear();
    }
}
