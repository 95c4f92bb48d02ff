//! A batch as the journal fixes it. A journaled plan is only ever run as written; who runs it is not part of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{BatchId, LaneId, LaneKey, Offset, Partition, ShardSet, StageId, Timestamp, TopicId};

/// The reading and processing of `[from, until)` of one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub partition: Partition,
    /// Absent where the client cannot see ids. If the broker's differs, the topic was recreated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic_id: Option<TopicId>,
    pub from: Offset,
    pub until: Offset,
    /// The leader epoch of the last record before `from`, if known. It shows a log that was rewritten.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leader_epoch: Option<i32>,
    /// The task's rank in its batch, by partition and then by offset. Shuffled rows are merged in this order, so a
    /// rerun gives the same result.
    pub sequence: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LaneInput {
    /// In a stage that reads Kafka, in order of `sequence`.
    Tasks(Vec<Task>),
    /// After a shuffle. Together the lanes of a stage own every shard.
    Shards(ShardSet),
}

/// The work of one batch that shares a slot, its fetch requests and one sink transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LanePlan {
    pub lane: LaneId,
    pub input: LaneInput,
}

/// All that a batch knows of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchClock {
    /// What `now()` returns. It never falls.
    pub time: Timestamp,
    /// This batch emits the windows that end at or before this. [`Timestamp::MAX`] drains the job.
    pub watermark: Option<Timestamp>,
    /// The watermark of the last committed batch. A row is late only if this closed its window.
    pub closed: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BatchPlan {
    pub batch: BatchId,
    pub clock: BatchClock,
    /// For each joined table, the path within the checkpoint of the version that this batch sees.
    pub tables: BTreeMap<String, String>,
    /// The lanes of each stage. One that reads Kafka has none in a batch that only closes windows.
    pub stages: Vec<Vec<LanePlan>>,
}

impl BatchPlan {
    pub fn lanes_of(&self, stage: StageId) -> &[LanePlan] {
        self.stages.get(stage.index()).map_or(&[], Vec::as_slice)
    }

    /// Each lane of a stage after a shuffle, with its shards. A stage that reads Kafka has none.
    pub fn shards_of(&self, stage: StageId) -> impl Iterator<Item = (LaneId, &ShardSet)> {
        self.lanes_of(stage).iter().filter_map(|plan| match &plan.input {
            LaneInput::Shards(shards) => Some((plan.lane, shards)),
            LaneInput::Tasks(_) => None,
        })
    }

    /// Every lane, by stage.
    pub fn lanes(&self) -> impl Iterator<Item = (LaneKey, &LaneInput)> {
        let stages = (0..).map(StageId).zip(&self.stages);
        stages
            .flat_map(|(stage, lanes)| lanes.iter().map(move |plan| (LaneKey { stage, lane: plan.lane }, &plan.input)))
    }

    pub fn tasks(&self) -> impl Iterator<Item = (LaneId, &Task)> {
        self.lanes().flat_map(|(key, input)| input.tasks().iter().map(move |task| (key.lane, task)))
    }
}

impl LaneInput {
    pub fn tasks(&self) -> &[Task] {
        match self {
            Self::Tasks(tasks) => tasks,
            Self::Shards(_) => &[],
        }
    }
}
