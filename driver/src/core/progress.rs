//! The record of one committed batch, as `--progress` and `/api/v1/batches` show it, and the totals of all batches.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tranche_common::{BatchId, Epoch, ExecutorId, LaneId, Offset, Phases, StageId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProgressRecord {
    pub batch: BatchId,
    pub epoch: Epoch,
    /// The batch time, in RFC 3339.
    pub time: String,
    /// From planning until the output was committed and visible.
    pub duration_ms: f64,
    pub input_rows: u64,
    pub output_rows: u64,
    /// Those rows by `[output.NAME]`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub outputs: BTreeMap<String, u64>,
    pub bad_rows: u64,
    pub late_rows: u64,
    /// Offsets known to be waiting after this batch.
    pub lag: u64,
    pub watermark: Option<String>,
    pub tasks: Vec<TaskProgress>,
    /// The attempts of every lane, in the order sent.
    pub lanes: Vec<LaneProgress>,
    pub state_bytes: u64,
    /// Rows that came to an operator whose shard was not in memory.
    #[serde(default)]
    pub state_misses: u64,
    /// The batch was cut short. It lists the tasks that had committed, and the rest were planned again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub settled: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskProgress {
    pub source: Arc<str>,
    pub topic: Arc<str>,
    pub partition: i32,
    pub from: Offset,
    pub until: Offset,
    pub rows: u64,
    pub lane: LaneId,
    /// Empty if the lane was found committed while settling.
    pub executor: ExecutorId,
    pub locality: LocalityLevel,
    /// How often this driver sent the lane out.
    pub attempts: u32,
}

/// How near an executor is to a partition's leader, or to its host in `hosts`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LocalityLevel {
    Host,
    Rack,
    Any,
}

/// One attempt, as a bar on the batch's timeline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LaneProgress {
    pub stage: StageId,
    pub lane: LaneId,
    pub attempt: u32,
    pub executor: ExecutorId,
    /// When it was sent, from the batch's planning.
    pub start_ms: f64,
    pub duration_ms: f64,
    pub phases: Phases,
    pub output_rows: u64,
    pub end: AttemptEnd,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttemptEnd {
    Done,
    Failed,
    /// The attempt's executor died or fell silent.
    Lost,
    Cancelled,
}

/// Counts since this driver took over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub batches: u64,
    /// Offsets committed. Gaps in the log make this more than `input_rows`.
    pub offsets: u64,
    pub input_rows: u64,
    pub output_rows: u64,
    pub dead_letter_rows: u64,
    pub bad_rows: u64,
    pub late_rows: u64,
    /// Offsets stepped over. This one counts from the job's first start.
    pub lost_records: u64,
    pub lane_retries: u64,
    pub executors_lost: u64,
    /// Rows that came to an operator with state, and those among them whose shard was not in memory.
    #[serde(default)]
    pub state_lookups: u64,
    #[serde(default)]
    pub state_misses: u64,
}

pub(super) fn millis(span: Duration) -> f64 {
    span.as_micros() as f64 / 1000.0
}
