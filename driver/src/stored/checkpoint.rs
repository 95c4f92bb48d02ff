//! A checkpoint as the journal holds it. These types are frozen: see [`tranche_common::stored`].

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tranche_common::stored::{
    Clock, Form, JournaledPlan, Partition, RejectedOffsets, Report, Shards, StagedFile, StateFile,
};
use tranche_common::{
    BatchId, ExecutorId, JobId, LaneId, LaneKey, Offset, OutputId, StageId, Timestamp, TopicId, stored_form,
};

use super::definition::{Definition, is_storable};
use crate::core;

pub(super) fn serialize<S: Serializer>(checkpoint: &Arc<core::Checkpoint>, serializer: S) -> Result<S::Ok, S::Error> {
    Checkpoint::of(checkpoint).serialize(serializer)
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<core::Checkpoint>, D::Error> {
    Ok(Checkpoint::deserialize(deserializer)?.restore())
}

/// The lowest that can express `checkpoint`, so that the release before can go on from it whenever that is safe. Format
/// 2 lists the dead letters of a settled batch, which a reader of format 1 would write again. Format 3 has stages that
/// are no chain. Format 4 has state files of which some aggregates do not count.
pub(super) fn format(checkpoint: &core::Checkpoint) -> u32 {
    if checkpoint.state.iter().flat_map(|state| &state.manifest.files).any(|file| !file.edited.is_empty()) {
        return 4;
    }
    if !checkpoint.definition.shape.topology.is_chain() {
        return 3;
    }
    let ahead = &checkpoint.output(OutputId::DEAD_LETTER).ahead;
    let lists_records = ahead.partitions.values().any(|partition| !partition.rejected.is_empty());
    if lists_records || !ahead.rows.is_empty() { 2 } else { 1 }
}

/// Has fields for the sink and for dead letters. Only dead letters can be committed ahead, and that record is spread
/// over the positions, `pending` and `rejected_rows`.
#[derive(Serialize, Deserialize)]
struct Checkpoint {
    job_id: JobId,
    shards: u32,
    definition: Definition,
    batch: BatchId,
    clock: Clock,
    positions: Vec<Position>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    state: Vec<StageState>,
    output: OutputRecord,
    dead_letter: OutputRecord,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    losses: Vec<Loss>,
    #[serde(default)]
    lost_records: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pending: Option<Pending>,
    #[serde(default)]
    is_drained: bool,
    #[serde(rename = "lettered_rows", default, skip_serializing_if = "Vec::is_empty")]
    rejected_rows: Vec<RejectedRows>,
}

impl Form<core::Checkpoint> for Checkpoint {
    fn of(working: &core::Checkpoint) -> Self {
        // With no `..`, so that a new working field cannot be forgotten here.
        let core::Checkpoint {
            job_id,
            shards,
            definition,
            batch,
            clock,
            positions,
            state,
            outputs,
            losses,
            lost_records,
            pending,
            is_drained,
        } = working;
        let (sink, dead_letter) = (working.output(OutputId::SINK), working.output(OutputId::DEAD_LETTER));
        let core::AheadRecord { partitions, rows, lanes } = &dead_letter.ahead;
        assert!(
            outputs.keys().all(|&output| is_storable(output))
                && sink.ahead == core::AheadRecord::default()
                && partitions.keys().all(|partition| working.position(partition).is_some())
                && (lanes.is_empty() || pending.is_some()),
            "no stored form can hold this checkpoint's outputs"
        );
        Self {
            job_id: *job_id,
            shards: *shards,
            definition: Form::of(definition),
            batch: *batch,
            clock: Form::of(clock),
            positions: positions.iter().map(|at| Position::of(at, partitions.get(&at.partition))).collect(),
            state: Form::of(state),
            output: OutputRecord::of(sink),
            dead_letter: OutputRecord::of(dead_letter),
            losses: Form::of(losses),
            lost_records: *lost_records,
            pending: pending.as_ref().map(|pending| Pending::of(pending, lanes)),
            is_drained: *is_drained,
            rejected_rows: Form::of(rows),
        }
    }

    fn restore(self) -> core::Checkpoint {
        let mut ahead = core::AheadRecord { rows: self.rejected_rows.restore(), ..Default::default() };
        let positions = self.positions.into_iter().map(|position| position.restore(&mut ahead)).collect();
        let pending = self.pending.map(|pending| pending.restore(&mut ahead));
        core::Checkpoint {
            job_id: self.job_id,
            shards: self.shards,
            definition: self.definition.restore(),
            batch: self.batch,
            clock: self.clock.restore(),
            positions,
            state: self.state.restore(),
            outputs: BTreeMap::from([
                (OutputId::SINK, self.output.restore(core::AheadRecord::default())),
                (OutputId::DEAD_LETTER, self.dead_letter.restore(ahead)),
            ]),
            losses: self.losses.restore(),
            lost_records: self.lost_records,
            pending,
            is_drained: self.is_drained,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Position {
    partition: Partition,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    topic_id: Option<TopicId>,
    next: Offset,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    leader_epoch: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    max_event_time: Option<Timestamp>,
    /// The key `committed_ahead` holds ranges whose results are committed. It is not a
    /// [`tranche_common::CommittedAhead`], which is about dead letters.
    #[serde(rename = "committed_ahead", default, skip_serializing_if = "Vec::is_empty")]
    committed_pieces: Vec<(Offset, Offset)>,
    #[serde(rename = "dead_lettered", default, skip_serializing_if = "Vec::is_empty")]
    ranges: Vec<(Offset, Offset)>,
    #[serde(rename = "lettered", default, skip_serializing_if = "RejectedOffsets::is_empty")]
    rejected: RejectedOffsets,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    quiet_since: Option<Timestamp>,
}

impl Position {
    fn of(working: &core::Position, ahead: Option<&core::AheadInPartition>) -> Self {
        let core::Position { partition, topic_id, next, leader_epoch, max_event_time, committed_pieces, quiet_since } =
            working.clone();
        let core::AheadInPartition { rejected, ranges } = ahead.cloned().unwrap_or_default();
        let (partition, rejected) = (Form::of(&partition), Form::of(&rejected));
        Self {
            partition,
            topic_id,
            next,
            leader_epoch,
            max_event_time,
            committed_pieces,
            ranges,
            rejected,
            quiet_since,
        }
    }

    fn restore(self, ahead: &mut core::AheadRecord) -> core::Position {
        let Self {
            partition,
            topic_id,
            next,
            leader_epoch,
            max_event_time,
            committed_pieces,
            ranges,
            rejected,
            quiet_since,
        } = self;
        let partition: tranche_common::Partition = partition.restore();
        let in_partition = core::AheadInPartition { rejected: rejected.restore(), ranges };
        if in_partition != core::AheadInPartition::default() {
            ahead.partitions.insert(partition.clone(), in_partition);
        }
        core::Position { partition, topic_id, next, leader_epoch, max_event_time, committed_pieces, quiet_since }
    }
}

stored_form! {
    struct StageState for core::StageState {
        manifest: Manifest,
        memory_bytes: u64,
        keys: u64,
        next_due: Option<Timestamp>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        holders: Vec<ShardHolder>,
    }
}

stored_form! {
    struct Manifest for tranche_common::StateManifest {
        files: Vec<StateFile>,
        heads: Vec<Head>,
    }
}

stored_form! {
    struct Head for tranche_common::StateHead {
        shards: Shards,
        last_delta: String,
    }
}

stored_form! {
    struct ShardHolder for core::ShardHolder {
        lane: LaneId,
        executor: ExecutorId,
        shards: Shards,
    }
}

#[derive(Serialize, Deserialize)]
struct OutputRecord {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    writers: Vec<BatchId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    to_publish: Vec<StagedFile>,
}

impl OutputRecord {
    fn of(core::OutputRecord { writers, to_publish, ahead: _ }: &core::OutputRecord) -> Self {
        Self { writers: writers.clone(), to_publish: Form::of(to_publish) }
    }

    fn restore(self, ahead: core::AheadRecord) -> core::OutputRecord {
        core::OutputRecord { writers: self.writers, to_publish: self.to_publish.restore(), ahead }
    }
}

stored_form! {
    struct Loss for core::Loss {
        time: Timestamp,
        partition: Partition,
        cause: LossCause,
        from: Offset,
        until: Offset,
    }
}

stored_form! {
    enum LossCause for core::LossCause {
        Expired = "expired",
        Recreated = "recreated",
        Rewritten = "rewritten",
        Deleted = "deleted",
        Abandoned = "abandoned",
    }
}

#[derive(Serialize, Deserialize)]
struct Pending {
    plan: JournaledPlan,
    #[serde(default)]
    is_settling: bool,
    /// Lanes of the last stage.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    finished: Vec<(LaneId, Report)>,
    #[serde(rename = "lettered", default, skip_serializing_if = "Vec::is_empty")]
    lanes_ahead: Vec<(StageId, LaneId)>,
}

impl Pending {
    fn of(core::Pending { plan, is_settling, finished }: &core::Pending, lanes_ahead: &[LaneKey]) -> Self {
        assert!(finished.iter().all(|(key, _)| key.stage == last_stage(plan)), "no stored form can hold these lanes");
        Self {
            plan: plan.clone(),
            is_settling: *is_settling,
            finished: finished.iter().map(|(key, report)| (key.lane, Form::of(report))).collect(),
            lanes_ahead: lanes_ahead.iter().map(|key| (key.stage, key.lane)).collect(),
        }
    }

    fn restore(self, ahead: &mut core::AheadRecord) -> core::Pending {
        ahead.lanes = self.lanes_ahead.into_iter().map(|(stage, lane)| LaneKey { stage, lane }).collect();
        let stage = last_stage(&self.plan);
        let finished = self.finished.into_iter().map(|(lane, report)| (LaneKey { stage, lane }, report.restore()));
        core::Pending { plan: self.plan, is_settling: self.is_settling, finished: finished.collect() }
    }
}

fn last_stage(plan: &JournaledPlan) -> StageId {
    StageId(plan.stages.len().saturating_sub(1) as u32)
}

stored_form! {
    struct RejectedRows for core::RejectedRows {
        stage: StageId,
        shards: Shards,
        rows: Vec<u64>,
        ends: Vec<(Partition, Offset)>,
        watermark: Option<Timestamp>,
    }
}
