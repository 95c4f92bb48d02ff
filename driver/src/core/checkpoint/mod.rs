//! What a journal entry holds. Each entry is self-contained, so a restart needs only the last one.

mod definition;
mod letters;
mod position;
mod working;

use std::sync::Arc;

use tranche_common::stored::JournaledPlan;
use tranche_common::{
    BatchClock, BatchId, BatchPlan, Error, ExecutorId, JobId, LaneId, LaneReport, Offset, Partition, Result, ShardSet,
    SinkKind, StageId, StagedFile, StateManifest, Timestamp, WriterId,
};

pub use self::definition::{Definition, SinkIdentity, SinkRole};
pub use self::position::{Loss, LossCause, Position, Span};
pub use self::working::WorkingCheckpoint;

/// Older losses stay only in the count, so that the journal stays flat.
const LOSSES_KEPT: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub job_id: JobId,
    pub shards: u32,
    /// What `pending` was planned under, and what wrote `state` and the markers.
    pub definition: Arc<Definition>,
    /// The last batch that was committed or settled. Zero before the first.
    pub batch: BatchId,
    /// Of the last committed batch.
    pub clock: BatchClock,
    /// Sorted by partition. A partition that leaves the job keeps its position, in case it comes back.
    pub positions: Vec<Position>,
    /// By stage.
    pub state: Vec<StageState>,
    pub output: SinkRecord,
    pub dead_letter: SinkRecord,
    /// The latest, oldest first.
    pub losses: Vec<Loss>,
    /// Offsets in all losses ever.
    pub lost_records: u64,
    /// Batch `batch + 1`, which may have committed some of its lanes.
    pub pending: Option<Pending>,
    pub is_drained: bool,
    /// Of settled batches.
    pub lettered_rows: Vec<LetteredRows>,
}

/// The rows that a lane after a shuffle has committed dead letters for, as in [`tranche_common::Lettered::rows`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LetteredRows {
    pub stage: StageId,
    pub shards: ShardSet,
    pub rows: Vec<u64>,
    /// Smaller batches may take that one's place. The rows can come again until these have got as far as it did.
    pub ends: Vec<(Partition, Offset)>,
    pub watermark: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StageState {
    pub manifest: StateManifest,
    pub memory_bytes: u64,
    pub keys: u64,
    /// The end of the earliest window that is still open.
    pub next_due: Option<Timestamp>,
    /// Who has the shards in memory, by lane. Only a hint, which spares a new driver's executors from loading them.
    pub holders: Vec<Holder>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub lane: LaneId,
    pub executor: ExecutorId,
    pub shards: ShardSet,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SinkRecord {
    /// For each writer that a plan has named, by its number, the last batch that it is known to have committed, or zero.
    pub writers: Vec<BatchId>,
    /// The winners of the checkpoint's `batch`, which may not be visible yet.
    pub to_publish: Vec<StagedFile>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pending {
    pub plan: JournaledPlan,
    /// Durable before the first void marker, so that no driver runs a batch that another has begun to void.
    pub is_settling: bool,
    /// Lanes of the last stage that committed these same rows under an earlier batch number, and must not run again.
    pub finished: Vec<(LaneId, LaneReport)>,
    /// Lanes after a shuffle that committed their dead letters under an earlier batch number, without listing them.
    pub lettered: Vec<(StageId, LaneId)>,
}

impl Pending {
    pub(crate) fn new(plan: BatchPlan) -> Self {
        Self { plan: JournaledPlan::new(plan), is_settling: false, finished: Vec::new(), lettered: Vec::new() }
    }

    /// Part of it is committed already, so no other plan can take its place.
    pub(crate) fn is_carried(&self) -> bool {
        !(self.finished.is_empty() && self.lettered.is_empty())
    }
}

impl Checkpoint {
    /// A job's first entry.
    pub fn first(job_id: JobId, shards: u32, definition: Definition, mut positions: Vec<Position>) -> Self {
        positions.sort_by(|left, right| left.partition.cmp(&right.partition));
        Self {
            job_id,
            shards,
            definition: Arc::new(definition),
            batch: BatchId(0),
            clock: BatchClock::default(),
            positions,
            state: Vec::new(),
            output: SinkRecord::default(),
            dead_letter: SinkRecord::default(),
            losses: Vec::new(),
            lost_records: 0,
            pending: None,
            is_drained: false,
            lettered_rows: Vec::new(),
        }
    }

    pub fn position(&self, partition: &Partition) -> Option<&Position> {
        self.index_of(partition, 0).ok().map(|index| &self.positions[index])
    }

    /// Adds or replaces a position. Only for a checkpoint with nothing pending.
    pub fn set_position(&mut self, position: Position) {
        match self.index_of(&position.partition, 0) {
            Ok(index) => self.positions[index] = position,
            Err(index) => self.positions.insert(index, position),
        }
    }

    /// Forgets state and watermark, and reopens a drained job. Only for a checkpoint with nothing pending. The files
    /// are deleted by the next driver's sweep.
    pub fn reset_state(&mut self) {
        self.state.clear();
        self.lettered_rows.clear();
        self.clock = BatchClock { time: self.clock.time, watermark: None, closed: None };
        self.is_drained = false;
        for position in &mut self.positions {
            position.max_event_time = None;
            // With no watermark they would not be late again.
            let late = std::mem::take(&mut position.lettered.late);
            late.runs().for_each(|(from, until)| position.lettered.bad.insert_run(from, until));
        }
    }

    pub fn record_loss(&mut self, loss: Loss) {
        self.lost_records += loss.from.distance_to(loss.until);
        if self.losses.len() >= LOSSES_KEPT {
            self.losses.remove(0);
        }
        self.losses.push(loss);
    }

    /// Whether a job that is now defined as `wanted` may go on from here.
    pub fn check_fit(&self, wanted: &Definition, reset_state: bool) -> Result<()> {
        let differences = wanted.shape.state_differences(&self.definition.shape);
        let has_begun = self.batch > BatchId(0) || (self.pending.is_some() && self.definition.shape.is_stateful());
        if !differences.is_empty() && !reset_state && has_begun && !self.has_no_state_to_lose() {
            return Err(Error::bad_job(format!(
                "the query does not fit the state in the checkpoint: {}",
                differences.join("; ")
            ))
            .remedy(
                "restore the query; or pass --reset-state to go on from the same offsets with no state, whereupon \
                 totals start from nothing and overwrite the old ones in a sink with a `key`; or count all input again \
                 after `tranche seek JOB.toml --to earliest --reset-state --yes`",
            ));
        }
        for role in SinkRole::BOTH {
            let Some(earlier) = self.definition.sink(role).filter(|&sink| Some(sink) != wanted.sink(role)) else {
                continue;
            };
            // The output's markers also name the staged dead letters of their lanes.
            let has_markers = [earlier.kind, self.definition.sink.kind].contains(&SinkKind::Transactional);
            let unfinished = match &self.pending {
                Some(pending) if has_markers => pending.plan.batch,
                _ if !self.sink(role).to_publish.is_empty() => self.batch,
                _ => continue,
            };
            return Err(Error::bad_job(format!(
                "the {} has changed, but batch {unfinished} is unfinished in the earlier one",
                role.name()
            ))
            .remedy(
                "restore the earlier one, and either run the job until it stops cleanly or settle the batch with \
                 `tranche seek JOB.toml --to available --yes`; then change it",
            ));
        }
        Ok(())
    }

    /// True after a reset, until the next batch.
    fn has_no_state_to_lose(&self) -> bool {
        self.definition.shape.is_stateful() && self.state.is_empty() && self.pending.is_none()
    }

    /// Puts `wanted` in force, once nothing is pending.
    pub(crate) fn adopt(&mut self, wanted: Arc<Definition>) {
        if !wanted.shape.state_differences(&self.definition.shape).is_empty() {
            self.reset_state();
        }
        self.definition = wanted;
    }

    /// Callers mostly walk the partitions in order, so `hint` and the place after it are tried first.
    pub(crate) fn index_of(&self, partition: &Partition, hint: usize) -> Result<usize, usize> {
        let is_at = |index: &usize| self.positions.get(*index).is_some_and(|found| found.partition == *partition);
        match [hint + 1, hint].into_iter().find(is_at) {
            Some(index) => Ok(index),
            None => self.positions.binary_search_by(|position| position.partition.cmp(partition)),
        }
    }

    /// Marks a range of the partition at `index` as done with.
    pub(crate) fn finish_range(&mut self, index: usize, range: Span, leader_epoch: Option<i32>) {
        self.positions[index].finish(range, leader_epoch);
    }

    pub(crate) fn remove_position(&mut self, index: usize) {
        self.positions.remove(index);
    }

    /// Names the pending plan's writers, so that a later driver knows what to fence.
    pub(crate) fn reserve_pending_writers(&mut self) {
        let Some(plan) = self.pending.as_ref().map(|pending| pending.plan.clone()) else { return };
        for role in SinkRole::BOTH {
            if self.definition.sink(role).is_some() {
                let count = self.definition.writers(&plan, role).map(|(writer, _)| writer.0 + 1).max().unwrap_or(0);
                self.sink_mut(role).reserve_writers(count);
            }
        }
    }

    pub(crate) fn sink(&self, role: SinkRole) -> &SinkRecord {
        match role {
            SinkRole::Output => &self.output,
            SinkRole::DeadLetter => &self.dead_letter,
        }
    }

    pub(crate) fn sink_mut(&mut self, role: SinkRole) -> &mut SinkRecord {
        match role {
            SinkRole::Output => &mut self.output,
            SinkRole::DeadLetter => &mut self.dead_letter,
        }
    }
}

impl SinkRecord {
    pub(crate) fn reserve_writers(&mut self, count: u32) {
        if self.writers.len() < count as usize {
            self.writers.resize(count as usize, BatchId(0));
        }
    }

    pub(crate) fn note_commit(&mut self, writer: WriterId, batch: BatchId) {
        self.reserve_writers(writer.0 + 1);
        self.writers[writer.0 as usize] = batch;
    }
}
