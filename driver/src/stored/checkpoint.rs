//! A checkpoint as the journal holds it. These types are frozen: see [`tranche_common::stored`].

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tranche_common::stored::{
    Clock, Form, JournaledPlan, LetteredOffsets, Partition, Report, Shards, StagedFile, StateFile,
};
use tranche_common::{BatchId, ExecutorId, JobId, LaneId, Offset, StageId, Timestamp, TopicId, stored_form};

use crate::core;

pub(super) fn serialize<S: Serializer>(checkpoint: &Arc<core::Checkpoint>, serializer: S) -> Result<S::Ok, S::Error> {
    Checkpoint::of(checkpoint).serialize(serializer)
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<core::Checkpoint>, D::Error> {
    Ok(Checkpoint::deserialize(deserializer)?.restore())
}

/// The lowest that can express `checkpoint`, so that the release before can go on from it whenever that is safe. Format
/// 2 lists the dead letters of a settled batch, which a reader of format 1 would write again.
pub(super) fn format(checkpoint: &core::Checkpoint) -> u32 {
    let lists_records = checkpoint.positions.iter().any(|position| !position.lettered.is_empty());
    if lists_records || !checkpoint.lettered_rows.is_empty() { 2 } else { 1 }
}

stored_form! {
    struct Checkpoint for core::Checkpoint {
        job_id: JobId,
        shards: u32,
        definition: Definition,
        batch: BatchId,
        clock: Clock,
        positions: Vec<Position>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        state: Vec<StageState>,
        output: SinkRecord,
        dead_letter: SinkRecord,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        losses: Vec<Loss>,
        #[serde(default)]
        lost_records: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pending: Option<Pending>,
        #[serde(default)]
        is_drained: bool,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        lettered_rows: Vec<LetteredRows>,
    }
}

stored_form! {
    struct Definition for core::Definition {
        sql: String,
        shape: Shape,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        pinned_schemas: BTreeMap<String, String>,
        sink: SinkIdentity,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        dead_letter: Option<SinkIdentity>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        settings: Option<BatchSettings>,
    }
}

stored_form! {
    struct BatchSettings for tranche_common::job::BatchSettings {
        text: String,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        tables: BTreeMap<String, String>,
    }
}

stored_form! {
    struct Shape for tranche_common::QueryShape {
        fingerprint: u64,
        stages: Vec<Stage>,
        waits_for_watermark: bool,
        on_batch_time: bool,
        keeps_order: bool,
    }
}

stored_form! {
    struct Stage for tranche_common::StageShape {
        partitioning: Partitioning,
        state: Option<Signature>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        shuffled_by: Option<Vec<String>>,
    }
}

stored_form! {
    enum Partitioning for tranche_common::Partitioning {
        Ranges = "ranges",
        Keyed = "keyed",
        Single = "single",
    }
}

stored_form! {
    struct Signature for tranche_common::StateSignature {
        operator: String,
        window: Option<String>,
        keys: Vec<String>,
        values: Vec<String>,
    }
}

stored_form! {
    struct SinkIdentity for core::SinkIdentity {
        kind: SinkKind,
        digest: u64,
    }
}

stored_form! {
    enum SinkKind for tranche_common::SinkKind {
        Transactional = "transactional",
        Staged = "staged",
        AtLeastOnce = "at_least_once",
        Discard = "discard",
    }
}

stored_form! {
    struct Position for core::Position {
        partition: Partition,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        topic_id: Option<TopicId>,
        next: Offset,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        leader_epoch: Option<i32>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        max_event_time: Option<Timestamp>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        committed_ahead: Vec<(Offset, Offset)>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        dead_lettered: Vec<(Offset, Offset)>,
        #[serde(default, skip_serializing_if = "LetteredOffsets::is_empty")]
        lettered: LetteredOffsets,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        quiet_since: Option<Timestamp>,
    }
}

stored_form! {
    struct StageState for core::StageState {
        manifest: Manifest,
        memory_bytes: u64,
        keys: u64,
        next_due: Option<Timestamp>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        holders: Vec<Holder>,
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
    struct Holder for core::Holder {
        lane: LaneId,
        executor: ExecutorId,
        shards: Shards,
    }
}

stored_form! {
    struct SinkRecord for core::SinkRecord {
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        writers: Vec<BatchId>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        to_publish: Vec<StagedFile>,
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

stored_form! {
    struct Pending for core::Pending {
        plan: JournaledPlan,
        #[serde(default)]
        is_settling: bool,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        finished: Vec<(LaneId, Report)>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        lettered: Vec<(StageId, LaneId)>,
    }
}

stored_form! {
    struct LetteredRows for core::LetteredRows {
        stage: StageId,
        shards: Shards,
        rows: Vec<u64>,
        ends: Vec<(Partition, Offset)>,
        watermark: Option<Timestamp>,
    }
}
