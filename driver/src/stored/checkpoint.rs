//! A checkpoint as the journal holds it. These types are frozen: see [`tranche_common::stored`].

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use tranche_common::stored::{Clock, Form, JournaledPlan, Partition, Report, Shards, StagedFile, StateFile};
use tranche_common::{
    BatchId, ExecutorId, JobId, LaneId, LaneKey, LaneReport, Offset, OutputId, OutputReport, StageId, Timestamp,
    stored_form,
};

use super::definition::{Definition, has_only_the_sink};
use super::position::{self, Position};
use crate::core;

pub(super) fn serialize<S: Serializer>(checkpoint: &Arc<core::Checkpoint>, serializer: S) -> Result<S::Ok, S::Error> {
    Checkpoint::of(checkpoint).serialize(serializer)
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<core::Checkpoint>, D::Error> {
    Ok(Arc::new(Checkpoint::<Vec<Position>>::deserialize(deserializer)?.restore()))
}

/// The lowest that can express `checkpoint`, so that the release before can go on from it whenever that is safe. Format
/// 2 lists the dead letters of a settled batch, which a reader of format 1 would write again. Format 3 has stages that
/// are no chain. Format 4 has state files of which some aggregates do not count. Format 5 has named outputs, or files
/// that wait over several batches.
pub(super) fn format(checkpoint: &core::Checkpoint) -> u32 {
    let core::Definition { shape, outputs, .. } = &*checkpoint.definition;
    let is_deferred = |of: &core::OutputRecord| {
        !of.waiting.is_empty()
            || of.publishes_through.is_some()
            || of.to_publish.iter().any(|file| file.group.is_some())
    };
    let has_named = outputs.keys().any(|output| matches!(output, OutputId::Named(_)));
    if has_named || !has_only_the_sink(&shape.topology) || checkpoint.outputs.values().any(is_deferred) {
        return 5;
    }
    if checkpoint.state.iter().flat_map(|state| &state.manifest.files).any(|file| !file.edited.is_empty()) {
        return 4;
    }
    if !checkpoint.definition.shape.topology.is_chain() {
        return 3;
    }
    let ahead = &checkpoint.output(OutputId::DeadLetter).ahead;
    let lists_records = ahead.partitions.values().any(|partition| !partition.rejected.is_empty());
    if lists_records || !ahead.rows.is_empty() { 2 } else { 1 }
}

/// What dead letters have committed ahead is spread over the positions, `pending` and `rejected_rows`. Results are
/// committed ahead only by whole lanes.
#[derive(Serialize, Deserialize)]
struct Checkpoint<Positions> {
    job_id: JobId,
    shards: u32,
    definition: Definition,
    batch: BatchId,
    clock: Clock,
    /// A list of [`Position`], or its text.
    positions: Positions,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    state: Vec<StageState>,
    output: OutputRecord,
    dead_letter: OutputRecord,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    named_outputs: Vec<(OutputId, OutputRecord)>,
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

impl Checkpoint<Box<RawValue>> {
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
        let (sink, dead_letter) = (working.output(OutputId::Sink), working.output(OutputId::DeadLetter));
        let core::AheadRecord { partitions, rows, lanes } = &dead_letter.ahead;
        let results = || outputs.iter().filter(|(output, _)| **output != OutputId::DeadLetter);
        let named = results().filter(|(output, _)| **output != OutputId::Sink);
        assert!(
            results().all(|(_, output)| output.ahead.partitions.is_empty() && output.ahead.rows.is_empty())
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
            positions: position::spell(positions, &dead_letter.ahead),
            state: Form::of(state),
            output: OutputRecord::of(sink),
            dead_letter: OutputRecord { lanes_ahead: Vec::new(), ..OutputRecord::of(dead_letter) },
            named_outputs: named.map(|(&output, record)| (output, OutputRecord::of(record))).collect(),
            losses: Form::of(losses),
            lost_records: *lost_records,
            pending: pending.as_ref().map(|pending| Pending::of(pending, lanes)),
            is_drained: *is_drained,
            rejected_rows: Form::of(rows),
        }
    }
}

impl Checkpoint<Vec<Position>> {
    fn restore(self) -> core::Checkpoint {
        let mut ahead = core::AheadRecord { rows: self.rejected_rows.restore(), ..Default::default() };
        let positions = self.positions.into_iter().map(|position| position.restore(&mut ahead)).collect();
        let pending = self.pending.map(|pending| pending.restore(&mut ahead));
        let definition: Arc<core::Definition> = self.definition.restore();
        let mut outputs =
            BTreeMap::from_iter(self.named_outputs.into_iter().map(|(id, output)| (id, output.restore())));
        if definition.sink(OutputId::Sink).is_some() || definition.shape.topology.has_output(OutputId::Sink) {
            outputs.insert(OutputId::Sink, self.output.restore());
        }
        outputs.insert(OutputId::DeadLetter, core::OutputRecord { ahead, ..self.dead_letter.restore() });
        core::Checkpoint {
            job_id: self.job_id,
            shards: self.shards,
            definition,
            batch: self.batch,
            clock: self.clock.restore(),
            positions,
            state: self.state.restore(),
            outputs,
            losses: self.losses.restore(),
            lost_records: self.lost_records,
            pending,
            is_drained: self.is_drained,
        }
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    publishes_through: Option<BatchId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    waiting: Vec<StagedFile>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    waiting_since: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    lanes_ahead: Vec<(StageId, LaneId)>,
}

impl OutputRecord {
    fn of(working: &core::OutputRecord) -> Self {
        let core::OutputRecord { writers, to_publish, publishes_through, waiting, waiting_since, ahead } = working;
        Self {
            writers: writers.clone(),
            to_publish: Form::of(to_publish),
            publishes_through: *publishes_through,
            waiting: Form::of(waiting),
            waiting_since: *waiting_since,
            lanes_ahead: ahead.lanes.iter().map(|key| (key.stage, key.lane)).collect(),
        }
    }

    fn restore(self) -> core::OutputRecord {
        let Self { writers, to_publish, publishes_through, waiting, waiting_since, lanes_ahead } = self;
        let lanes = lanes_ahead.into_iter().map(|(stage, lane)| LaneKey { stage, lane }).collect();
        let (to_publish, waiting) = (to_publish.restore(), waiting.restore());
        let ahead = core::AheadRecord { lanes, ..Default::default() };
        core::OutputRecord { writers, to_publish, publishes_through, waiting, waiting_since, ahead }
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
    /// Lanes of the last stage that wrote only to the sink.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    finished: Vec<(LaneId, Report)>,
    #[serde(rename = "lettered", default, skip_serializing_if = "Vec::is_empty")]
    lanes_ahead: Vec<(StageId, LaneId)>,
    /// In place of `finished`, if that cannot hold them all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    finished_lanes: Vec<FinishedLane>,
}

#[derive(Serialize, Deserialize)]
struct FinishedLane {
    stage: StageId,
    lane: LaneId,
    report: Report,
    named_rows: Vec<(OutputId, u64)>,
}

impl Pending {
    fn of(core::Pending { plan, is_settling, finished }: &core::Pending, lanes_ahead: &[LaneKey]) -> Self {
        let mut finished_lanes = Vec::from_iter(finished.iter().map(|(key, report)| {
            let mut report = report.clone();
            let named = report.outputs.extract_if(.., |output, _| matches!(output, OutputId::Named(_)));
            let named_rows = named.map(|(output, written)| (output, written.rows)).collect();
            FinishedLane { stage: key.stage, lane: key.lane, report: Form::of(&report), named_rows }
        }));
        let is_plain = finished_lanes.iter().all(|of| of.stage == last_stage(plan) && of.named_rows.is_empty());
        Self {
            plan: plan.clone(),
            is_settling: *is_settling,
            finished: finished_lanes.extract_if(.., |_| is_plain).map(|of| (of.lane, of.report)).collect(),
            lanes_ahead: lanes_ahead.iter().map(|key| (key.stage, key.lane)).collect(),
            finished_lanes,
        }
    }

    fn restore(self, ahead: &mut core::AheadRecord) -> core::Pending {
        ahead.lanes = self.lanes_ahead.into_iter().map(|(stage, lane)| LaneKey { stage, lane }).collect();
        let stage = last_stage(&self.plan);
        let plain = self.finished.into_iter().map(|(lane, report)| FinishedLane {
            stage,
            lane,
            report,
            named_rows: Vec::new(),
        });
        let finished = plain.chain(self.finished_lanes).map(|FinishedLane { stage, lane, report, named_rows }| {
            let mut report: LaneReport = report.restore();
            named_rows.into_iter().for_each(|(output, rows)| report.set_output(output, OutputReport::of_rows(rows)));
            (LaneKey { stage, lane }, report)
        });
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
