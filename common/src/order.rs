//! What a driver tells an executor.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::job::JobSpec;
use crate::{
    Attempt, BatchClock, Epoch, JobId, LaneAttempt, LaneId, LaneInput, Lease, OutputId, PlanDigest, Rejections,
    ShardSet, StageId, StateManifest,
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaneOrder {
    pub id: LaneAttempt,
    pub digest: PlanDigest,
    /// A writer that was opened under the same epoch and lease is still the only one, and knows its marker.
    pub lease: Lease,
    pub clock: BatchClock,
    pub tables: BTreeMap<String, String>,
    pub input: LaneInput,
    /// How many lanes the stages that feed this one have. This lane starts once it holds one complete attempt from each,
    /// or from as many as a [`ShuffleEnd`] says.
    pub upstream: usize,
    /// The lanes of the stages that this one feeds, if they still need this lane's rows. Rows for other shards are dropped.
    /// The list is as long as the cluster is wide and seldom changes, so it travels in a message of its own.
    #[serde(skip)]
    pub destinations: Arc<[Destination]>,
    /// The committed state of this lane's shards.
    pub state: StateManifest,
    /// An earlier attempt at this batch may have committed to some of the lane's outputs.
    pub is_rerun: bool,
    /// The plan is still being journaled. The lane lets nothing be seen until the driver releases the batch.
    pub is_early: bool,
    /// Only for outputs that hold something.
    pub committed_ahead: BTreeMap<OutputId, CommittedAhead>,
}

impl LaneOrder {
    /// The stage and shards of each of the destinations.
    pub fn destination_shards(&self) -> Vec<(StageId, ShardSet)> {
        self.destinations.iter().map(|destination| (destination.stage, destination.shards.clone())).collect()
    }
}

/// The part of a lane's work that an output holds already, because a batch was settled after that output had committed
/// and before the others had. It is counted, but not written again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommittedAhead {
    /// What the output's markers listed.
    pub rejections: Rejections,
    /// The `sequence` of each task that was committed with no list.
    pub tasks: Vec<u32>,
    /// Whether the output has all of the lane's rows. Dead letters have them with no list.
    pub is_whole_lane: bool,
}

/// A lane that is fed by a shuffle. Its rows may arrive before its own order does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    pub stage: StageId,
    pub lane: LaneId,
    pub attempt: Attempt,
    pub shards: ShardSet,
    /// Where its executor listens for shuffles.
    pub address: String,
}

/// Every lane that feeds an attempt has finished, and some sent it nothing because they had no rows for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShuffleEnd {
    pub receiver: LaneAttempt,
    /// How many did send. The receiver still counts them, so rows that went astray are never taken for no rows.
    pub senders: usize,
}
