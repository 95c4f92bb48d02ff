//! What a checkpoint holds for each output.

use tranche_common::{BatchId, StagedFile, Timestamp, WriterId};

use super::ahead::AheadRecord;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OutputRecord {
    /// For each writer that a plan has named, by its number, the last batch that it is known to have committed, or zero.
    /// In the staged sink of a changelog, the first has the last batch that had rows.
    pub writers: Vec<BatchId>,
    /// Staged files that may not be visible yet: all that is left of the batches up to [`Self::batch_to_publish`].
    pub to_publish: Vec<StagedFile>,
    /// Absent if that is the checkpoint's `batch`.
    pub publishes_through: Option<BatchId>,
    /// The winners of later batches, oldest first, which wait for the end of their period.
    pub waiting: Vec<StagedFile>,
    /// When that period began.
    pub waiting_since: Option<Timestamp>,
    pub ahead: AheadRecord,
}

impl OutputRecord {
    pub(super) fn empty() -> &'static Self {
        static EMPTY: OutputRecord = OutputRecord {
            writers: Vec::new(),
            to_publish: Vec::new(),
            publishes_through: None,
            waiting: Vec::new(),
            waiting_since: None,
            ahead: AheadRecord::EMPTY,
        };
        &EMPTY
    }

    /// The number under which `to_publish` is published. `ended` is the checkpoint's `batch`.
    pub fn batch_to_publish(&self, ended: BatchId) -> BatchId {
        self.publishes_through.unwrap_or(ended)
    }

    pub(crate) fn add_winners(&mut self, files: &[StagedFile], now: Timestamp) {
        if !files.is_empty() {
            self.waiting.extend_from_slice(files);
            self.waiting_since.get_or_insert(now);
        }
    }

    pub(crate) fn unpublished(&self) -> impl Iterator<Item = &StagedFile> {
        self.to_publish.iter().chain(&self.waiting)
    }

    /// Whether the staged sink of a changelog has had rows, and must by now show them all.
    pub(crate) fn has_published_changes(&self) -> bool {
        self.writers.first() > Some(&BatchId(0)) && self.unpublished().next().is_none()
    }

    /// The rows that `publish_every` has held back and are not yet published. Only their files are in groups.
    pub(super) fn rows_of_periods(&self) -> u64 {
        let closed = self.to_publish.iter().filter(|file| file.group.is_some());
        closed.chain(&self.waiting).map(|file| file.rows).sum()
    }

    pub(crate) fn note_published(&mut self) {
        (self.to_publish, self.publishes_through) = (Vec::new(), None);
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
        *self = Self { ahead: std::mem::take(&mut self.ahead), ..Self::default() };
    }
}
