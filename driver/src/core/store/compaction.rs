//! Has executors merge state files in the background. A snapshot enters the checkpoint only between batches, because
//! the orders of a running batch name the files that it replaces.

use std::time::Duration;

use tranche_common::{Compaction, CompactionOutcome, Epoch, LaneInput, StageId, StateFile};

use crate::core::checkpoint::Checkpoint;
use crate::core::cluster::{Cluster, ExecutorIndex};
use crate::core::event::Command;
use crate::core::outbox::Outbox;
use crate::core::progress::ProgressRecord;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Compactor {
    epoch: Epoch,
    running: Vec<(ExecutorIndex, Compaction)>,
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
            running: Vec::new(),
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
        for (stage, (lanes, state)) in (0..).map(StageId).zip(pending.plan.stages.iter().zip(&checkpoint.state)) {
            for lane in lanes {
                let (LaneInput::Shards(shards), Some(executor)) = (&lane.input, cluster.owner(lane.lane)) else {
                    continue;
                };
                let may_wait = !self.has_ended_a_batch && !state.manifest.is_behind(shards);
                if may_wait || self.all().any(|other| other.stage == stage && other.shards.overlaps(shards)) {
                    continue;
                }
                let Some((inputs, is_complete)) = state.manifest.files_to_merge(shards) else { continue };
                self.orders_sent += 1;
                let output_path = StateFile::snapshot_path(stage, epoch, checkpoint.batch, self.orders_sent);
                let (shards, clock) = (shards.clone(), checkpoint.clock);
                let compaction = Compaction { epoch, stage, shards, inputs, is_complete, clock, output_path };
                out.send(Command::Compact(cluster.executor(executor).info().id.clone(), Box::new(compaction.clone())));
                self.running.push((executor, compaction));
            }
        }
    }

    pub fn on_outcome(&mut self, outcome: CompactionOutcome, out: &mut Outbox) {
        let place = self.running.iter().position(|(_, compaction)| compaction.output_path == outcome.output_path);
        let Some((_, compaction)) = place.map(|place| self.running.remove(place)) else { return };
        match outcome.result {
            Ok(bytes) => self.finished.push((compaction, bytes)),
            Err(error) => {
                out.fault(format!("cannot merge state files: {}", error.message));
                self.not_before = out.after(PAUSE_AFTER_FAILURE);
            }
        }
    }

    pub fn on_executor_gone(&mut self, executor: ExecutorIndex) {
        self.running.retain(|(holder, _)| *holder != executor);
    }

    /// Puts finished snapshots in place, and returns the files that the checkpoint then no longer needs.
    pub fn apply(&mut self, checkpoint: &mut Checkpoint) -> Vec<String> {
        let mut replaced = Vec::new();
        for (compaction, bytes) in self.finished.drain(..) {
            let state = checkpoint.state.get_mut(compaction.stage.index());
            let inputs = state.and_then(|state| state.manifest.add_snapshot(&compaction, bytes));
            replaced.extend(inputs.unwrap_or_else(|| vec![compaction.output_path]));
        }
        replaced
    }

    pub fn on_batch_ended(&mut self, record: &ProgressRecord) {
        (self.has_misses, self.has_ended_a_batch) = (record.state_misses > 0, true);
    }

    /// Whether the next batch should wait for a running merge. Each further delta would slow every later read.
    pub fn is_behind(&self, checkpoint: &Checkpoint) -> bool {
        let is_behind = |(_, merge): &(_, Compaction)| {
            checkpoint.state.get(merge.stage.index()).is_some_and(|state| state.manifest.is_behind(&merge.shards))
        };
        self.has_misses && self.running.iter().any(is_behind)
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
            .iter()
            .map(|(_, compaction)| compaction)
            .chain(self.finished.iter().map(|(compaction, _)| compaction))
    }
}
