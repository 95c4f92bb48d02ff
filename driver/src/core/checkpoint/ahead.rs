//! What an output committed for a batch that was then settled, before the batch's other outputs had committed. Later
//! batches read the same input again. They must not write this part twice, nor let a rejected record through.

use std::collections::BTreeMap;

use tranche_common::{
    BatchPlan, CommittedAhead, LaneInput, LaneKey, Offset, Partition, RejectedOffsets, Rejections, ShardSet, StageId,
    Task, Timestamp,
};

use super::position::Span;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AheadRecord {
    /// Only partitions that have a position, and no empty entry.
    pub partitions: BTreeMap<Partition, AheadInPartition>,
    pub rows: Vec<RejectedRows>,
    /// Lanes of the pending plan, which was carried over, that have committed all of this output and not all of their
    /// work. For dead letters, they are lanes after a shuffle whose markers had no list.
    pub lanes: Vec<LaneKey>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AheadInPartition {
    /// The records that markers listed.
    pub rejected: RejectedOffsets,
    /// The ranges of lanes whose markers had no list.
    pub ranges: Vec<Span>,
}

/// The rows that the marker of a lane listed, as in [`Rejections::rows`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RejectedRows {
    pub stage: StageId,
    /// Empty in the stage that reads Kafka.
    pub shards: ShardSet,
    pub rows: Vec<u64>,
    /// How far the settled batch reached. Smaller batches may take its place, and the rows can come again until those
    /// have got as far, in offsets and in watermark.
    pub ends: Vec<(Partition, Offset)>,
    pub watermark: Option<Timestamp>,
}

impl AheadRecord {
    pub(super) const EMPTY: Self = Self { partitions: BTreeMap::new(), rows: Vec::new(), lanes: Vec::new() };

    /// Notes what the marker of a lane of `plan` lists.
    pub(crate) fn note_listed(&mut self, plan: &BatchPlan, stage: StageId, input: &LaneInput, listed: &Rejections) {
        for (partition, offsets) in listed.records.iter().filter(|(_, offsets)| !offsets.is_empty()) {
            self.partitions.entry(partition.clone()).or_default().rejected.extend(offsets);
        }
        if !listed.rows.is_empty() {
            self.rows.push(RejectedRows {
                stage,
                shards: if let LaneInput::Shards(shards) = input { shards.clone() } else { ShardSet::default() },
                rows: listed.rows.clone(),
                ends: plan.tasks().map(|(_, task)| (task.partition.clone(), task.until)).collect(),
                watermark: plan.clock.watermark,
            });
        }
    }

    /// Notes the tasks of a lane whose marker has no list.
    pub(crate) fn note_unlisted(&mut self, tasks: &[Task]) {
        for task in tasks {
            self.partitions.entry(task.partition.clone()).or_default().ranges.push((task.from, task.until));
        }
    }

    /// What a lane's order says is committed ahead. Any stage may find a record late, so each is told of all records.
    pub(super) fn for_lane(&self, key: LaneKey, input: &LaneInput, has_sink: bool) -> CommittedAhead {
        let listed = self.partitions.iter().filter(|(_, ahead)| !ahead.rejected.is_empty());
        let is_of_lane = |found: &&RejectedRows| {
            found.stage == key.stage && !matches!(input, LaneInput::Shards(shards) if !shards.overlaps(&found.shards))
        };
        let is_committed = |task: &&Task| {
            has_sink && self.ranges(&task.partition).iter().any(|&(from, until)| (from..until).contains(&task.from))
        };
        CommittedAhead {
            rejections: Rejections {
                records: listed.map(|(partition, ahead)| (partition.clone(), ahead.rejected.clone())).collect(),
                rows: self.rows.iter().filter(is_of_lane).flat_map(|found| found.rows.clone()).collect(),
            },
            tasks: input.tasks().iter().filter(is_committed).map(|task| task.sequence).collect(),
            is_whole_lane: self.lanes.contains(&key),
        }
    }

    pub(super) fn ranges(&self, partition: &Partition) -> &[Span] {
        self.partitions.get(partition).map_or(&[], |ahead| &ahead.ranges)
    }

    pub(super) fn forget_before(&mut self, partition: &Partition, next: Offset) {
        let Some(ahead) = self.partitions.get_mut(partition) else { return };
        ahead.rejected.forget_before(next);
        ahead.ranges.retain(|span| span.1 > next);
        if *ahead == AheadInPartition::default() {
            self.partitions.remove(partition);
        }
    }

    pub(super) fn on_state_reset(&mut self) {
        self.rows.clear();
        for AheadInPartition { rejected, .. } in self.partitions.values_mut() {
            // With no watermark, late records would not be late again.
            let late = std::mem::take(&mut rejected.late);
            late.runs().for_each(|(from, until)| rejected.bad.insert_run(from, until));
        }
    }
}
