//! What an executor tells a driver about a lane.

use serde::{Deserialize, Serialize};

use crate::{Error, LaneAttempt, Lettered, Offset, Partition, StagedFile, StateChange, Timestamp};

/// What a finished lane did. A marker stores it, so a retry that finds the lane done can answer with it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LaneReport {
    /// One for each task of the lane, in the lane's order.
    pub tasks: Vec<TaskReport>,
    pub output_rows: u64,
    pub bad_rows: u64,
    pub late_rows: u64,
    /// A lane with no dead letters leaves that sink, and its marker there, alone.
    pub dead_letter_rows: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<StateChange>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub staged: Vec<StagedFile>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub staged_dead_letters: Vec<StagedFile>,
    /// Only in the marker of dead letters: what they are for. Absent if 0.1.0 wrote it, or the list is too long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lettered: Option<Lettered>,
    /// A hash in place of a list that is too long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lettered_digest: Option<u64>,
    /// The batch is being settled, so no attempt may add to `lettered`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_sealed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskReport {
    /// Records read, bad ones included. Gaps in the log make this less than the size of the range.
    pub rows: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_event_time: Option<Timestamp>,
    /// Of the last record batch in the range.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leader_epoch: Option<i32>,
    /// Kafka's timestamp of the last record read, from which lag in seconds is worked out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_record_time: Option<Timestamp>,
}

/// The end of one attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaneOutcome {
    pub id: LaneAttempt,
    pub result: Result<LaneReport, Error>,
    pub phases: Phases,
    /// The first few bad records that were skipped or dead-lettered.
    pub bad_records: Vec<BadRecordSample>,
    /// What looks like a mistake although no record is bad, in sentences.
    pub warnings: Vec<String>,
}

/// Where an attempt's time went, in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Phases {
    /// For a slot, or for upstream lanes.
    pub wait: u64,
    /// Opening writers and loading state.
    pub open: u64,
    pub fetch: u64,
    pub decode: u64,
    pub query: u64,
    /// To the sink or to a shuffle.
    pub write: u64,
    pub commit: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BadRecordSample {
    /// Absent for a row that was rejected after a shuffle.
    pub origin: Option<(Partition, Offset)>,
    pub reason: String,
}
