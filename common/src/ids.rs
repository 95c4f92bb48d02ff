//! Numbers and names that must not be mixed up. Journals and markers hold each as the bare number or string inside it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(out)
            }
        }
    };
}

macro_rules! counter {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        id!($(#[$doc])* $name($inner));

        impl $name {
            #[must_use]
            pub fn next(self) -> Self {
                Self(self.0 + 1)
            }
        }
    };
}

id!(
    /// Drawn at random at a job's first start.
    JobId(Uuid)
);
id!(
    /// Kafka's id of a topic, which changes when the topic is recreated.
    TopicId(Uuid)
);
id!(
    /// A hash of a journaled plan.
    PlanDigest(u64)
);
id!(
    /// A lane within its stage. The lanes of one batch need not be numbered densely.
    LaneId(u32)
);
id!(
    /// One marker, and one transactional id, of a sink.
    WriterId(u32)
);
id!(
    /// A stage's place in its query. The number says nothing of what feeds it: ask the [`crate::Topology`].
    StageId(u32)
);
counter!(
    /// The term of one active driver, which fences those before it. The first is 1.
    Epoch(u64)
);
counter!(
    /// The first batch is 1.
    BatchId(u64)
);
counter!(
    /// How often a lane of one batch has been sent out in one epoch. The first is 1.
    Attempt(u32)
);
counter!(
    /// The driver's grant of a lane's writers to one executor, within an epoch. It changes whenever the lane moves or
    /// is retried, and only a change lets an executor shut out other attempts.
    Lease(u64)
);
counter!(
    /// A place in a Kafka partition. A stored offset is always the next one to read.
    Offset(i64)
);

impl Offset {
    /// How many offsets lie in `[self, until)`; zero if `until` is not ahead.
    pub fn distance_to(self, until: Self) -> u64 {
        u64::try_from(until.0.saturating_sub(self.0)).unwrap_or(0)
    }

    #[must_use]
    pub fn plus(self, count: u64) -> Self {
        Self(self.0.saturating_add_unsigned(count))
    }
}

impl StageId {
    /// The stage's place in a list that has an item for each stage.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A lane within its batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LaneKey {
    pub stage: StageId,
    pub lane: LaneId,
}

/// One sending-out of one lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LaneAttempt {
    pub epoch: Epoch,
    pub batch: BatchId,
    pub stage: StageId,
    pub lane: LaneId,
    pub attempt: Attempt,
}

impl LaneAttempt {
    pub fn key(self) -> LaneKey {
        LaneKey { stage: self.stage, lane: self.lane }
    }
}

/// The name that an executor goes by, from `--id`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ExecutorId(pub Arc<str>);

impl fmt::Display for ExecutorId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// A Kafka partition as one source reads it. Two sources may read the same partition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Partition {
    pub source: Arc<str>,
    pub topic: Arc<str>,
    pub index: i32,
}

impl fmt::Display for Partition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "topic {} partition {}", self.topic, self.index)
    }
}
