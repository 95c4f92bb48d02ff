//! All that lies at the job's `checkpoint`: the journal, state files and table versions.
//!
//! - One journal entry is being written at a time, and a failed write is repeated as it was.
//! - A batch is announced only once its entry is durable and its files are published.
//! - A snapshot enters the checkpoint only between batches.
//! - A file is deleted only after a durable entry, and only if neither that entry nor any work in progress names it.

mod compaction;
mod garbage;
mod journal;
mod tables;

use std::collections::BTreeMap;
use std::time::Duration;

use tranche_common::{CompactionOutcome, Result};

use self::compaction::Compactor;
use self::garbage::GarbageCollector;
use self::journal::JournalState;
use self::tables::TableVersions;
use super::checkpoint::{Checkpoint, WorkingCheckpoint};
use super::cluster::{Cluster, ExecutorIndex};
use super::outbox::Outbox;
use super::progress::ProgressRecord;
use super::settings::Setup;

#[derive(Debug)]
pub struct CheckpointStore {
    journal: JournalState,
    compactor: Compactor,
    tables: TableVersions,
    garbage: GarbageCollector,
}

impl CheckpointStore {
    pub fn new(setup: &Setup) -> Self {
        Self {
            journal: JournalState::new(setup.checkpoint.clone()),
            compactor: Compactor::new(setup.epoch),
            tables: TableVersions::new(&setup.settings, setup.epoch),
            garbage: GarbageCollector::default(),
        }
    }

    pub fn journal(&self) -> &JournalState {
        &self.journal
    }

    pub fn tables(&self) -> &TableVersions {
        &self.tables
    }

    /// Starts to write the working checkpoint. Only while no other entry is being written.
    pub fn append(&mut self, checkpoint: &mut WorkingCheckpoint, out: &mut Outbox) {
        let then_delete = self.garbage.take(checkpoint, self.tables.paths().chain(self.compactor.output_paths()));
        self.journal.append(checkpoint.take_entry(), then_delete, out);
    }

    pub fn retry_append(&mut self, out: &mut Outbox) {
        self.journal.retry(out);
    }

    /// True if the entry that has become durable ends a batch. Fails if the journal cannot be written at all.
    pub fn on_appended(&mut self, result: Result<()>, out: &mut Outbox) -> Result<bool> {
        self.journal.on_appended(result, out)
    }

    /// `progress` has the batch's record, and when the batch was planned, unless it does not wait for the journal.
    pub fn on_batch_ended(
        &mut self,
        progress: Option<(ProgressRecord, Option<Duration>)>,
        checkpoint: &mut WorkingCheckpoint,
    ) {
        self.apply_snapshots(checkpoint);
        if let Some((record, planned_at)) = progress {
            self.compactor.on_batch_ended(&record);
            self.journal.announce_later(record, planned_at);
        }
    }

    pub fn announce(&mut self, checkpoint: &Checkpoint, out: &mut Outbox) {
        self.journal.announce(checkpoint, out);
    }

    pub fn order_compactions(&mut self, checkpoint: &Checkpoint, cluster: &Cluster, out: &mut Outbox) {
        self.compactor.order(checkpoint, cluster, out);
    }

    pub fn on_compacted(&mut self, outcome: CompactionOutcome, out: &mut Outbox) {
        self.compactor.on_outcome(outcome, out);
    }

    pub fn on_executor_gone(&mut self, executor: ExecutorIndex) {
        self.compactor.on_executor_gone(executor);
    }

    /// Input waits while this holds.
    pub fn is_compaction_behind(&self, checkpoint: &Checkpoint) -> bool {
        self.compactor.is_behind(checkpoint)
    }

    pub fn is_compacting(&self) -> bool {
        self.compactor.is_running()
    }

    /// Puts finished snapshots in place of their inputs, and says whether there were any. Only between batches.
    pub fn apply_snapshots(&mut self, checkpoint: &mut WorkingCheckpoint) -> bool {
        let has_finished = self.compactor.has_finished();
        if has_finished {
            self.garbage.retire(self.compactor.apply(checkpoint.edit()));
        }
        has_finished
    }

    /// Loads the tables that a new batch needs. True once the batch is to wait no longer.
    pub fn refresh_tables(&mut self, out: &mut Outbox) -> bool {
        self.tables.refresh(out)
    }

    /// The versions for a batch that is being planned.
    pub fn pin_tables(&mut self) -> BTreeMap<String, String> {
        self.tables.pin()
    }

    /// No batch is waiting for a table.
    pub fn release_tables(&mut self) {
        self.tables.release();
    }

    pub fn report_slow_tables(&mut self, out: &mut Outbox) {
        self.tables.report_slow_loads(out);
    }

    pub fn on_table_loaded(&mut self, name: &str, result: Result<String>, out: &mut Outbox) -> Result<()> {
        self.garbage.retire(self.tables.on_loaded(name, result, out)?);
        Ok(())
    }

    /// Searches for files that nothing names.
    pub fn list_files(&mut self, out: &mut Outbox) {
        self.garbage.list(out);
    }

    /// After a batch of a job that keeps files.
    pub fn list_files_if_due(&mut self, may_have_losers: bool, out: &mut Outbox) {
        self.garbage.list_if_due(may_have_losers, out);
    }

    pub fn on_files_listed(&mut self, result: Result<Vec<String>>, checkpoint: &Checkpoint, out: &mut Outbox) {
        self.garbage.on_listed(result, checkpoint, out);
    }
}
