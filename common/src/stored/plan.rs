//! A plan as the journal holds it.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use super::{Form, JsonText};
use crate::{BatchId, BatchPlan, LaneId, Offset, PlanDigest, ShardId, ShardSet, Timestamp, TopicId, stored_form};

/// A plan with the text that it is journaled as. The text is made once and then only copied, so the digest that markers
/// hold cannot change with the release that reads it.
#[derive(Clone, Debug)]
pub struct JournaledPlan(Arc<Spelled>);

#[derive(Debug)]
struct Spelled {
    plan: BatchPlan,
    text: Box<RawValue>,
}

impl JournaledPlan {
    pub fn new(plan: BatchPlan) -> Self {
        let text = spell(&plan);
        debug_assert_eq!(text.get(), serde_json::to_string(&Plan::of(&plan)).expect("a plan has only string keys"));
        Self(Arc::new(Spelled { plan, text }))
    }

    pub fn digest(&self) -> PlanDigest {
        PlanDigest(xxhash_rust::xxh3::xxh3_64(self.0.text.get().as_bytes()))
    }
}

impl Deref for JournaledPlan {
    type Target = BatchPlan;

    fn deref(&self) -> &BatchPlan {
        &self.0.plan
    }
}

impl PartialEq for JournaledPlan {
    fn eq(&self, other: &Self) -> bool {
        self.0.text.get() == other.0.text.get()
    }
}

impl Eq for JournaledPlan {}

impl Serialize for JournaledPlan {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.text.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for JournaledPlan {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Box::<RawValue>::deserialize(deserializer)?;
        let plan: Plan = serde_json::from_str(text.get()).map_err(serde::de::Error::custom)?;
        Ok(Self(Arc::new(Spelled { plan: plan.restore(), text })))
    }
}

/// The text of [`Plan`], byte for byte.
fn spell(plan: &BatchPlan) -> Box<RawValue> {
    let mut text = JsonText::for_partitions(plan.lanes().map(|(_, input)| input.tasks().len().max(1)).sum());
    text.value(r#"{"batch":"#, &plan.batch);
    text.value(r#","clock":"#, &Clock::of(&plan.clock));
    text.optional(r#","tables":"#, Some(&plan.tables).filter(|tables| !tables.is_empty()));
    text.push(r#","stages":"#);
    text.list(&plan.stages, |text, lanes| text.list(lanes, spell_lane));
    text.push("}");
    // SAFETY: each object that is opened is closed, and all values are serde_json's.
    unsafe { text.finish() }
}

fn spell_lane<'a>(text: &mut JsonText<'a>, lane: &'a crate::LanePlan) {
    let crate::LaneInput::Tasks(tasks) = &lane.input else { return text.value("", &Lane::of(lane)) };
    text.value(r#"{"lane":"#, &lane.lane);
    text.push(r#","input":{"tasks":"#);
    text.list(tasks, |text, crate::Task { partition, topic_id, from, until, leader_epoch, sequence }| {
        text.open_partition(partition, *topic_id);
        text.value(r#","from":"#, from);
        text.value(r#","until":"#, until);
        text.optional(r#","leader_epoch":"#, *leader_epoch);
        text.value(r#","sequence":"#, sequence);
        text.push("}");
    });
    text.push("}}");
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
