//! Has executors merge state files in the background. A snapshot enters the checkpoint only between batches, because
//! the orders of a running batch name the files that it replaces.

use std::collections::BTreeMap;
use std::time::Duration;

use tranche_common::{Compaction, CompactionOutcome, Epoch, ManifestPart, ShardSet, StageId, StateFile};

use crate::core::checkpoint::{Checkpoint, StageState};
use crate::core::cluster::{Cluster, ExecutorIndex};
use crate::core::event::Command;
use crate::core::outbox::Outbox;
use crate::core::progress::ProgressRecord;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Compactor {
    epoch: Epoch,
    /// By output path.
    running: BTreeMap<String, (ExecutorIndex, Compaction)>,
    /// With the snapshot's size.
    finished: Vec<(Compaction, u64)>,
    not_before: Duration,
    orders_sent: u64,
    /// The last batch read state from files.
    has_misses: bool,
    /// Until a batch has ended, a merge would only put off the first output.
    has_ended_a_batch: bool,
}

impl Compactor {
    pub fn new(epoch: Epoch) -> Self {
        Self {
            epoch,
            running: BTreeMap::new(),
            finished: Vec::new(),
            not_before: Duration::ZERO,
            orders_sent: 0,
            has_misses: false,
            has_ended_a_batch: false,
        }
    }

    /// Orders a merge for each lane of the pending plan whose shards have gathered enough files.
    pub fn order(&mut self, checkpoint: &Checkpoint, cluster: &Cluster, out: &mut Outbox) {
        let Some(pending) = checkpoint.pending.as_ref().filter(|_| self.not_before <= out.now()) else { return };
        let epoch = self.epoch;
        for (stage, state) in (0..).map(StageId).zip(&checkpoint.state) {
            let busy: ShardSet =
                self.all().filter(|other| other.stage == stage).flat_map(|other| other.shards.iter()).collect();
            let parts = state.manifest.split(pending.plan.shards_of(stage).map(|(_, shards)| shards));
            for ((lane, shards), part) in pending.plan.shards_of(stage).zip(parts) {
                let Some(executor) = cluster.owner(lane) else { continue };
                let may_wait = !self.has_ended_a_batch && !part.is_behind();
                if may_wait || shards.iter().any(|shard| busy.contains(shard)) {
                    continue;
                }
                let Some((inputs, is_complete)) = part.files_to_merge() else { continue };
                self.orders_sent += 1;
                let output_path = StateFile::snapshot_path(stage, epoch, checkpoint.batch, self.orders_sent);
                let (shards, clock) = (shards.clone(), checkpoint.clock);
                let compaction = Compaction { epoch, stage, shards, inputs, is_complete, clock, output_path };
                out.send(Command::Compact(cluster.executor(executor).info().id.clone(), Box::new(compaction.clone())));
                self.running.insert(compaction.output_path.clone(), (executor, compaction));
            }
        }
    }

    pub fn on_outcome(&mut self, outcome: CompactionOutcome, out: &mut Outbox) {
        let Some((_, compaction)) = self.running.remove(&outcome.output_path) else { return };
        match outcome.result {
            Ok(bytes) => self.finished.push((compaction, bytes)),
            Err(error) => {
                out.fault(format!("cannot merge state files: {}", error.message));
                self.not_before = out.after(PAUSE_AFTER_FAILURE);
            }
        }
    }

    pub fn on_executor_gone(&mut self, executor: ExecutorIndex) {
        self.running.retain(|_, (holder, _)| *holder != executor);
    }

    /// Puts finished snapshots in place, and returns the files that the checkpoint then no longer needs.
    pub fn apply(&mut self, checkpoint: &mut Checkpoint) -> Vec<String> {
        let mut replaced = Vec::new();
        for (stage, state) in (0..).map(StageId).zip(&mut checkpoint.state) {
            let snapshots = Vec::from_iter(self.finished.extract_if(.., |(compaction, _)| compaction.stage == stage));
            replaced.extend(state.manifest.add_snapshots(&snapshots));
        }
        replaced.extend(self.finished.drain(..).map(|(compaction, _)| compaction.output_path));
        replaced
    }

    pub fn on_batch_ended(&mut self, record: &ProgressRecord) {
        (self.has_misses, self.has_ended_a_batch) = (record.state_misses > 0, true);
    }

    /// Whether the next batch should wait for a running merge. Each further delta would slow every later read.
    pub fn is_behind(&self, checkpoint: &Checkpoint) -> bool {
        let is_behind = |(stage, state): (StageId, &StageState)| {
            let merges = self.running.values().filter(|(_, merge)| merge.stage == stage);
            state.manifest.split(merges.map(|(_, merge)| &merge.shards)).iter().any(ManifestPart::is_behind)
        };
        self.has_misses && self.is_running() && (0..).map(StageId).zip(&checkpoint.state).any(is_behind)
    }

    pub fn is_running(&self) -> bool {
        !self.running.is_empty()
    }

    pub fn has_finished(&self) -> bool {
        !self.finished.is_empty()
    }

    pub fn output_paths(&self) -> impl Iterator<Item = &str> {
        self.all().map(|compaction| compaction.output_path.as_str())
    }

    fn all(&self) -> impl Iterator<Item = &Compaction> {
        self.running
            .values()
            .map(|(_, compaction)| compaction)
            .chain(self.finished.iter().map(|(compaction, _)| compaction))
    }
}
