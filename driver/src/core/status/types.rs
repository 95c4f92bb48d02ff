//! A job's condition, as `tranche status`, the page and the metrics show it. Times are in RFC 3339.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tranche_common::job::Mode;
use tranche_common::{BatchId, Epoch, ExecutorId, JobId, Offset, Partition, Partitioning, StageId};

use crate::core::checkpoint::Loss;
use crate::core::cluster::Standing;
use crate::core::progress::Totals;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub name: String,
    pub job_id: JobId,
    pub epoch: Epoch,
    pub health: Health,
    /// A few words that change only when the job's fortunes do, such as "keeping up".
    #[serde(default)]
    pub headline: String,
    #[serde(default)]
    pub tone: Tone,
    /// One sentence on what the job is doing or waiting for, and one more if something looks wrong.
    pub summary: String,
    /// The last batch that was committed.
    pub batch: BatchId,
    /// When the driver last heard from a source, in seconds since 1970.
    pub last_tick_seconds: Option<f64>,
    /// Over the last few seconds, or the last batch if that spans more.
    #[serde(default)]
    pub input_rows_per_second: f64,
    pub lag_records: u64,
    /// The largest of any partition.
    pub lag_seconds: f64,
    /// With `--until-caught-up`, `--drain` or an `end`: offsets left until the job stops.
    pub remaining_records: Option<u64>,
    /// The most offsets that the next batch may take.
    pub batch_budget: Option<u64>,
    pub watermark: Option<String>,
    /// The partition that keeps the watermark from rising.
    pub watermark_held_by: Option<Partition>,
    pub state_bytes: u64,
    pub totals: Totals,
    pub partitions: Vec<PartitionStatus>,
    pub executors: Vec<ExecutorStatus>,
    pub stages: Vec<StageStatus>,
    #[serde(default)]
    pub outputs: Vec<OutputStatus>,
    /// How the stages feed each other, drawn in text.
    #[serde(default)]
    pub graph: String,
    /// The latest, oldest first, as are the next two.
    pub faults: Vec<FaultStatus>,
    pub bad_records: Vec<BadRecordStatus>,
    pub losses: Vec<Loss>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    /// Another driver is active. Only the shell reports this.
    Standby,
    #[default]
    Starting,
    Running,
    CatchingUp,
    Idle,
    /// Batches commit, but part of the input is held up, or batch time is stuck.
    Degraded,
    /// Nothing commits until something outside the driver changes.
    Waiting,
    Stopping,
}

impl Health {
    /// Absent for a job that commits, whose headline depends on how it fares.
    pub fn headline(self) -> Option<(&'static str, Tone)> {
        match self {
            Self::Standby => Some(("standby", Tone::Neutral)),
            Self::Starting => Some(("starting", Tone::Neutral)),
            Self::Stopping => Some(("stopping", Tone::Neutral)),
            Self::Degraded => Some(("degraded", Tone::Warning)),
            Self::Waiting => Some(("waiting", Tone::Bad)),
            Self::Running | Self::CatchingUp | Self::Idle => None,
        }
    }
}

/// How much attention a headline needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tone {
    #[default]
    Neutral,
    Good,
    Busy,
    Warning,
    Bad,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionStatus {
    pub source: Arc<str>,
    pub topic: Arc<str>,
    pub partition: i32,
    pub position: Offset,
    pub end: Option<Offset>,
    pub lag_records: u64,
    /// The age of the last record read, while there is lag.
    pub lag_seconds: f64,
    /// How many offsets may still expire before unread ones do.
    pub retention_headroom_records: Option<u64>,
    pub leader: Option<String>,
    pub executor: Option<ExecutorId>,
    pub max_event_time: Option<String>,
    /// The partition does not hold the watermark back.
    pub is_idle: bool,
    /// Why the partition cannot be read, such as a missing leader.
    pub unavailable: Option<String>,
    pub open_transaction: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExecutorStatus {
    pub id: ExecutorId,
    pub host: String,
    pub rack: Option<String>,
    pub slots: u32,
    pub running_lanes: usize,
    pub memory_used: u64,
    pub memory_limit: u64,
    pub standing: Standing,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StageStatus {
    pub stage: StageId,
    /// The stages that shuffle rows to this one.
    #[serde(default)]
    pub inputs: Vec<StageId>,
    pub partitioning: Partitioning,
    /// What keeps state here, such as `aggregate`.
    pub operator: Option<String>,
    /// What it keeps, and for how long.
    pub keeps: Option<String>,
    pub state_bytes: u64,
    pub state_keys: u64,
    pub state_files: usize,
    pub state_file_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputStatus {
    /// `sink`, `dead_letter`, or the name of an `[output.NAME]`.
    pub name: String,
    #[serde(rename = "type")]
    pub sink_type: String,
    pub mode: Mode,
    /// Since this driver took over.
    pub rows: u64,
    /// Staged, and not yet published.
    pub unpublished_rows: u64,
    pub unpublished_files: usize,
    /// Why the sink holds the job.
    pub unavailable: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FaultStatus {
    /// The time of the latest repeat.
    pub time: String,
    pub message: String,
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BadRecordStatus {
    pub time: String,
    pub partition: Option<Partition>,
    pub offset: Option<Offset>,
    pub reason: String,
}
