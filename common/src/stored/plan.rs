//! A plan as the journal holds it.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use super::Form;
use crate::{BatchId, BatchPlan, LaneId, Offset, PlanDigest, ShardId, ShardSet, Timestamp, TopicId, stored_form};

/// A plan with the text that it is journaled as. The text is made once and then only copied, so the digest that markers
/// hold cannot change with the release that reads it.
#[derive(Clone, Debug)]
pub struct JournaledPlan {
    plan: Arc<BatchPlan>,
    text: Arc<RawValue>,
}

impl JournaledPlan {
    pub fn new(plan: BatchPlan) -> Self {
        let text = serde_json::value::to_raw_value(&Plan::of(&plan)).expect("a plan has only string keys");
        Self { plan: Arc::new(plan), text: text.into() }
    }

    pub fn digest(&self) -> PlanDigest {
        PlanDigest(xxhash_rust::xxh3::xxh3_64(self.text.get().as_bytes()))
    }
}

impl Deref for JournaledPlan {
    type Target = BatchPlan;

    fn deref(&self) -> &BatchPlan {
        &self.plan
    }
}

impl PartialEq for JournaledPlan {
    fn eq(&self, other: &Self) -> bool {
        self.text.get() == other.text.get()
    }
}

impl Eq for JournaledPlan {}

impl Serialize for JournaledPlan {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.text.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for JournaledPlan {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Box::<RawValue>::deserialize(deserializer)?;
        let plan: Plan = serde_json::from_str(text.get()).map_err(serde::de::Error::custom)?;
        Ok(Self { plan: plan.restore(), text: text.into() })
    }
}

stored_form! {
    struct Plan for BatchPlan {
        batch: BatchId,
        clock: Clock,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        tables: BTreeMap<String, String>,
        stages: Vec<Vec<Lane>>,
    }
}

stored_form! {
    pub struct Clock for crate::BatchClock {
        time: Timestamp,
        watermark: Option<Timestamp>,
        closed: Option<Timestamp>,
    }
}

stored_form! {
    struct Lane for crate::LanePlan {
        lane: LaneId,
        input: Input,
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Input {
    Tasks(Vec<Task>),
    Shards(Shards),
}

impl Form<crate::LaneInput> for Input {
    fn of(working: &crate::LaneInput) -> Self {
        match working {
            crate::LaneInput::Tasks(tasks) => Self::Tasks(Form::of(tasks)),
            crate::LaneInput::Shards(shards) => Self::Shards(Form::of(shards)),
        }
    }

    fn restore(self) -> crate::LaneInput {
        match self {
            Self::Tasks(tasks) => crate::LaneInput::Tasks(tasks.restore()),
            Self::Shards(shards) => crate::LaneInput::Shards(shards.restore()),
        }
    }
}

stored_form! {
    struct Task for crate::Task {
        partition: Partition,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        topic_id: Option<TopicId>,
        from: Offset,
        until: Offset,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        leader_epoch: Option<i32>,
        sequence: u32,
    }
}

stored_form! {
    pub struct Partition for crate::Partition {
        source: Arc<str>,
        topic: Arc<str>,
        index: i32,
    }
}

/// Half-open runs.
#[derive(Serialize, Deserialize)]
pub struct Shards(Vec<(u32, u32)>);

impl Form<ShardSet> for Shards {
    fn of(working: &ShardSet) -> Self {
        Self(working.runs().to_vec())
    }

    fn restore(self) -> ShardSet {
        self.0.into_iter().flat_map(|(from, until)| from..until).map(ShardId).collect()
    }
}
