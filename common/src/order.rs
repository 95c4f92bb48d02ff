//! What a driver tells an executor.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::job::JobSpec;
use crate::{
    Attempt, BatchClock, BatchId, Epoch, JobId, LaneId, LaneInput, Lease, Lettered, PlanDigest, ShardSet, StageId,
    StateManifest,
};

/// The job, sent once on each connection and again if its SQL changes after an unfinished batch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub job_id: JobId,
    pub epoch: Epoch,
    pub spec: JobSpec,
    /// What the driver's planning of `spec` gave. An executor that gets another one refuses the job.
    pub fingerprint: u64,
    /// Fixed at the job's first start.
    pub shards: u32,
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaneOrder {
    pub id: LaneAttempt,
    pub digest: PlanDigest,
    /// A writer that was opened under the same epoch and lease is still the only one, and knows its marker.
    pub lease: Lease,
    pub clock: BatchClock,
    pub tables: BTreeMap<String, String>,
    pub input: LaneInput,
    /// The lanes of the stage before. This lane starts once it holds one complete attempt from each.
    pub upstream: Vec<LaneId>,
    /// The lanes of the next stage that still need this lane's rows. Rows for other shards are dropped.
    pub destinations: Vec<Destination>,
    /// The committed state of this lane's shards.
    pub state: StateManifest,
    /// An earlier attempt at this batch may have committed dead letters.
    pub is_rerun: bool,
    /// What settled batches have committed dead letters for.
    pub lettered: Lettered,
    /// The `sequence` of each task whose dead letters a settled batch committed without listing them. Its bad and late
    /// records are counted, but not written again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dead_lettered: Vec<u32>,
    /// The same for the whole of a lane after a shuffle.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_committed_letters: bool,
}

/// A lane of the next stage. Its rows may arrive before its own order does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    pub lane: LaneId,
    pub attempt: Attempt,
    pub shards: ShardSet,
    /// Where its executor listens for shuffles.
    pub address: String,
}
