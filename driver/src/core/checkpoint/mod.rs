//! What a journal entry holds. Each entry is self-contained, so a restart needs only the last one.

mod ahead;
mod definition;
mod edit;
mod output;
mod position;
#[cfg(test)]
mod tests;
mod working;

use std::collections::BTreeMap;
use std::sync::Arc;

use tranche_common::stored::JournaledPlan;
use tranche_common::{
    BatchClock, BatchId, BatchPlan, CommittedAhead, ExecutorId, JobId, LaneId, LaneInput, LaneKey, LaneReport, Offset,
    OutputId, Partition, ShardSet, SinkKind, StateEdit, StateManifest, Timestamp,
};

pub use self::ahead::{AheadInPartition, AheadRecord, RejectedRows};
pub use self::definition::{Definition, SinkIdentity};
pub(crate) use self::edit::{JobEdit, NEVER_TAKEN_BACK};
pub use self::output::OutputRecord;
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
    /// The clock of the last committed batch.
    pub clock: BatchClock,
    /// Sorted by partition. A partition that leaves the job keeps its position, in case it comes back.
    pub positions: Vec<Position>,
    /// By stage.
    pub state: Vec<StageState>,
    /// Also for an output that has no sink.
    pub outputs: BTreeMap<OutputId, OutputRecord>,
    /// The latest, oldest first.
    pub losses: Vec<Loss>,
    /// Offsets in all losses ever.
    pub lost_records: u64,
    /// Batch `batch + 1`, which may have committed some of its lanes.
    pub pending: Option<Pending>,
    pub is_drained: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StageState {
    pub manifest: StateManifest,
    pub memory_bytes: u64,
    pub keys: u64,
    /// The least watermark at which there may be output.
    pub next_due: Option<Timestamp>,
    /// Who has the shards in memory, by lane. Only a hint, which spares a new driver's executors from loading them.
    pub holders: Vec<ShardHolder>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShardHolder {
    pub lane: LaneId,
    pub executor: ExecutorId,
    pub shards: ShardSet,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pending {
    pub plan: JournaledPlan,
    /// Durable before the first void marker, so that no driver runs a batch that another has begun to void.
    pub is_settling: bool,
    /// Lanes that committed these same results under an earlier batch number, and must not run again.
    pub finished: Vec<(LaneKey, LaneReport)>,
}

impl Pending {
    pub(crate) fn new(plan: BatchPlan) -> Self {
        Self { plan: JournaledPlan::new(plan), is_settling: false, finished: Vec::new() }
    }
}

impl Checkpoint {
    /// A job's first entry.
    pub fn first(job_id: JobId, shards: u32, definition: Definition, mut positions: Vec<Position>) -> Self {
        positions.sort_by(|left, right| left.partition.cmp(&right.partition));
        Self {
            job_id,
            shards,
            outputs: definition.shape.topology.outputs().map(|(id, _)| (id, OutputRecord::default())).collect(),
            definition: Arc::new(definition),
            batch: BatchId(0),
            clock: BatchClock::default(),
            positions,
            state: Vec::new(),
            losses: Vec::new(),
            lost_records: 0,
            pending: None,
            is_drained: false,
        }
    }

    pub fn position(&self, partition: &Partition) -> Option<&Position> {
        self.index_of(partition, 0).ok().map(|index| &self.positions[index])
    }

    /// Adds a position, or replaces one and forgets all that was committed ahead of it.
    pub fn set_position(&mut self, position: Position) {
        self.forget_ahead_of(&position.partition);
        self.put_position(position);
    }

    /// Replaces the positions that `is_moved` picks, for a seek. The result may be journaled only if nothing is
    /// pending. A seek's preview calls this with a batch pending, and discards the result.
    pub fn move_positions(&mut self, is_moved: impl Fn(&Partition) -> bool, positions: Vec<Position>) {
        let moved = self.positions.extract_if(.., |position| is_moved(&position.partition));
        let mut before: BTreeMap<Partition, Position> = moved.map(|old| (old.partition.clone(), old)).collect();
        for new in positions {
            match before.remove(&new.partition).filter(|old| old.is_continued_by(&new)) {
                Some(Position { committed_pieces, .. }) => {
                    let next = new.next;
                    let index = self.put_position(Position { committed_pieces, ..new });
                    self.finish_range(index, (next, next), None);
                }
                None => self.set_position(new),
            }
        }
        before.keys().for_each(|partition| self.forget_ahead_of(partition));
    }

    pub fn output(&self, output: OutputId) -> &OutputRecord {
        self.outputs.get(&output).unwrap_or(OutputRecord::empty())
    }

    /// Forgets state and watermark, and reopens a drained job. The files are deleted by the next driver's sweep. The
    /// result may be journaled only if nothing is pending. A seek's preview calls this with a batch pending, and
    /// discards the result.
    pub fn reset_state(&mut self) {
        self.state.clear();
        self.clock = BatchClock { time: self.clock.time, watermark: None, closed: None };
        self.is_drained = false;
        self.positions.iter_mut().for_each(|position| position.max_event_time = None);
        for (&output, record) in &mut self.outputs {
            record.ahead.on_state_reset();
            if self.definition.has_sink_of_kind(output, SinkKind::Staged) {
                record.writers.fill(BatchId(0));
            }
        }
    }

    pub fn record_loss(&mut self, loss: Loss) {
        self.lost_records += loss.from.distance_to(loss.until);
        if self.losses.len() >= LOSSES_KEPT {
            self.losses.remove(0);
        }
        self.losses.push(loss);
    }

    /// Puts `wanted` in force, between batches or while a carried plan is pending. The latter is safe because
    /// [`Definition::can_finish`] holds for that plan.
    pub(crate) fn adopt(&mut self, wanted: Arc<Definition>, reset_state: bool) {
        let job_edit = self.edit_to(&wanted);
        let (starts_empty, edit) = (job_edit.starts_empty(reset_state), job_edit.state());
        match edit {
            Some(_) if starts_empty || (self.state.is_empty() && self.definition.shape.is_stateful()) => {
                self.reset_state()
            }
            Some(edit) => self.keep_state(&edit, wanted.shape.stages.len()),
            None => {}
        }
        self.outputs.retain(|&output, _| wanted.shape.topology.has_output(output));
        self.definition = wanted;
    }

    pub(crate) fn edit_to<'a>(&'a self, wanted: &'a Definition) -> JobEdit<'a> {
        JobEdit::new(self, wanted)
    }

    /// Files keep their paths, whichever stages they go to. Those that none takes are deleted by the next sweep.
    fn keep_state(&mut self, edit: &StateEdit, stages: usize) {
        let stored = std::mem::replace(&mut self.state, vec![StageState::default(); stages]);
        for kept in &edit.kept {
            let mut state = stored.get(kept.from.index()).cloned().unwrap_or_default();
            state.manifest.note_edit(kept.dropped_values.iter().chain(&kept.started_values));
            self.state[kept.to.index()] = state;
        }
    }

    /// Has a topic's positions share one copy of its names. As they are read from the journal each has its own, and
    /// every task that is made from them would then miss the processor's cache.
    fn share_names(&mut self) {
        let is_same_topic = |Position { partition: left, .. }: &Position,
                             Position { partition: right, .. }: &Position| {
            (&left.source, &left.topic) == (&right.source, &right.topic)
        };
        for topic in self.positions.chunk_by_mut(is_same_topic) {
            let first = topic[0].partition.clone();
            topic.iter_mut().for_each(|at| at.partition = Partition { index: at.partition.index, ..first.clone() });
        }
    }

    /// Callers mostly walk the partitions in order, so `hint` and the place after it are tried first.
    pub(crate) fn index_of(&self, partition: &Partition, hint: usize) -> Result<usize, usize> {
        let is_same = |left: &Arc<str>, right: &Arc<str>| Arc::ptr_eq(left, right) || left == right;
        let is_at = |index: &usize| {
            self.positions.get(*index).is_some_and(|Position { partition: found, .. }| {
                found.index == partition.index
                    && is_same(&found.topic, &partition.topic)
                    && is_same(&found.source, &partition.source)
            })
        };
        match [hint + 1, hint].into_iter().find(is_at) {
            Some(index) => Ok(index),
            None => self.positions.binary_search_by(|position| position.partition.cmp(partition)),
        }
    }

    /// Marks a range of the partition at `index` as done with.
    pub(crate) fn finish_range(&mut self, index: usize, range: Span, leader_epoch: Option<i32>) {
        let position = &mut self.positions[index];
        position.finish(range, leader_epoch);
        self.outputs.values_mut().for_each(|output| output.ahead.forget_before(&position.partition, position.next));
    }

    pub(crate) fn remove_position(&mut self, index: usize) {
        let removed = self.positions.remove(index);
        self.forget_ahead_of(&removed.partition);
    }

    /// Where the next range from `position` must end, so that it lies wholly inside or outside each span that settling
    /// left.
    pub(crate) fn next_boundary(&self, position: &Position) -> Option<Offset> {
        let ahead = self.outputs.values().flat_map(|output| output.ahead.ranges(&position.partition));
        let edges = position.committed_pieces.iter().chain(ahead).flat_map(|&(from, until)| [from, until]);
        edges.filter(|&edge| edge > position.next).min()
    }

    /// Part of the pending plan is committed already, so no other plan can take its place.
    pub(crate) fn is_pending_carried(&self) -> bool {
        self.pending.as_ref().is_some_and(|pending| !pending.finished.is_empty())
            || self.outputs.values().any(|output| !output.ahead.lanes.is_empty())
    }

    /// Names the pending plan's writers, so that a later driver knows what to fence.
    pub(crate) fn reserve_pending_writers(&mut self) {
        let Some(Pending { plan, .. }) = &self.pending else { return };
        for &output in self.definition.outputs.keys() {
            let count = self.definition.writers(plan, output).map(|(writer, _)| writer.0 + 1).max().unwrap_or(0);
            self.outputs.entry(output).or_default().reserve_writers(count);
        }
    }

    /// Uses up the number of the pending batch.
    pub(crate) fn end_batch(&mut self, batch: BatchId) {
        (self.batch, self.pending) = (batch, None);
        self.outputs.values_mut().for_each(|output| output.ahead.lanes.clear());
    }

    /// What each output already holds of a lane's work, for the lane's order.
    pub(crate) fn committed_ahead(&self, key: LaneKey, input: &LaneInput) -> BTreeMap<OutputId, CommittedAhead> {
        let outputs = self.outputs.iter().filter(|(_, output)| output.ahead != AheadRecord::EMPTY);
        let ahead =
            outputs.map(|(&id, output)| (id, output.ahead.for_lane(key, input, self.definition.sink(id).is_some())));
        ahead.filter(|(_, ahead)| *ahead != CommittedAhead::default()).collect()
    }

    /// Changes what an output has committed ahead. What it says of a partition with no position is left out.
    pub(crate) fn note_ahead(&mut self, output: OutputId, note: impl FnOnce(&mut AheadRecord)) {
        let mut ahead = std::mem::take(&mut self.output_mut(output).ahead);
        note(&mut ahead);
        ahead.partitions.retain(|partition, _| self.position(partition).is_some());
        self.output_mut(output).ahead = ahead;
    }

    /// After a commit, forgets the rows that cannot come again. `is_read` says whether the job still reads a partition.
    pub(crate) fn forget_rejected_rows(&mut self, is_read: impl Fn(&Partition) -> bool) {
        let mut outputs = std::mem::take(&mut self.outputs);
        let is_ahead = |(partition, end): &(Partition, Offset)| {
            is_read(partition) && self.position(partition).is_some_and(|position| position.next < *end)
        };
        for output in outputs.values_mut() {
            output.ahead.rows.retain(|found| found.watermark > self.clock.watermark || found.ends.iter().any(is_ahead));
        }
        self.outputs = outputs;
    }

    pub(crate) fn output_mut(&mut self, output: OutputId) -> &mut OutputRecord {
        self.outputs.entry(output).or_default()
    }

    /// Returns the position's index.
    fn put_position(&mut self, position: Position) -> usize {
        let found = self.index_of(&position.partition, 0);
        match found {
            Ok(index) => self.positions[index] = position,
            Err(index) => self.positions.insert(index, position),
        }
        found.unwrap_or_else(|index| index)
    }

    fn forget_ahead_of(&mut self, partition: &Partition) {
        for output in self.outputs.values_mut() {
            output.ahead.partitions.remove(partition);
        }
    }

    /// The earliest time at which some state is to be written or dropped.
    pub(super) fn next_due(&self) -> Option<Timestamp> {
        self.state.iter().filter_map(|state| state.next_due).min()
    }
}
