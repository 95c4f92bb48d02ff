//! A job as this process understands it: variables expanded, defaults filled in and every key checked.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::registry_tape::RegistryTape;
use super::secret::{KafkaSettings, Secret};
use super::sink::SinkSettings;
use super::source::Source;
use super::table::JoinedTable;
use crate::OutputId;
use crate::store::Location;

/// A job may hold secrets, so it is never serialised. [`super::JobSpec`] is what travels.
#[derive(Clone, Debug)]
pub struct Job {
    pub name: String,
    /// Zero: batches run back to back.
    pub interval: Duration,
    pub checkpoint: Location,
    pub order: Order,
    pub dialect: Dialect,
    /// A file of functions and sinks.
    pub python: Option<PathBuf>,
    /// The top-level `sql`, or, if there is more, all of the job's SQL in one text.
    pub sql: String,
    /// The SQL of each `[view.NAME]`.
    pub views: BTreeMap<String, String>,
    /// One for each output of results.
    pub queries: BTreeMap<OutputId, OutputQuery>,
    pub group: String,
    pub state_ttl: Option<Duration>,
    /// Only a first start uses this number; after that the journal's number holds.
    pub shards: u32,
    pub kafka: KafkaSettings,
    pub sources: BTreeMap<String, Source>,
    pub tables: BTreeMap<String, JoinedTable>,
    /// Only the outputs that the file gives a sink.
    pub outputs: BTreeMap<OutputId, SinkSettings>,
    pub registry: Option<Registry>,
    pub rate: Rate,
    pub schedule: Schedule,
    /// The job file's folder, absolute.
    pub folder: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutputQuery {
    /// The output's section as it is now.
    pub name: OutputId,
    pub sql: String,
    pub mode: Mode,
}

impl Job {
    /// The output's section as it is now.
    pub fn name_of(&self, output: OutputId) -> OutputId {
        self.queries.get(&output).map_or(output, |query| query.name)
    }

    /// Dead letters are appended.
    pub fn mode_of(&self, output: OutputId) -> Mode {
        self.queries.get(&output).map_or(Mode::Append, |query| query.mode)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    #[default]
    Append,
    Update,
    Complete,
    PerBatch,
    Changelog,
}

impl Mode {
    /// With the names that a job file gives them. The first is the default.
    pub(super) const ALL: &[(&str, Self)] = &[
        ("append", Self::Append),
        ("update", Self::Update),
        ("complete", Self::Complete),
        ("per-batch", Self::PerBatch),
        ("changelog", Self::Changelog),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL.iter().find(|(_, mode)| *mode == self).map_or("", |(name, _)| name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    #[default]
    Partition,
    Key,
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    DataFusion,
    Spark,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rate {
    pub backpressure: Backpressure,
    /// Records a second. Like every limit here, never zero.
    pub max_per_partition: Option<u64>,
    pub max_batch_records: Option<u64>,
    /// `min_batch_records`, and the `max_delay` for which a smaller batch is held back.
    pub hold_back: Option<(u64, Duration)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Backpressure {
    #[default]
    Adaptive,
    Pid(Pid),
    Off,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pid {
    pub proportional: f64,
    pub integral: f64,
    pub derivative: f64,
    pub min_rate: f64,
    /// Records a second until the first estimate. Without it, only the caps hold until then.
    pub initial_rate: Option<f64>,
    pub min_per_partition: u64,
}

impl Default for Pid {
    fn default() -> Self {
        Self {
            proportional: 1.0,
            integral: 0.2,
            derivative: 0.0,
            min_rate: 100.0,
            initial_rate: None,
            min_per_partition: 1,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    pub locality: Locality,
    pub min_tasks: Option<u32>,
    pub max_task_records: Option<u64>,
    pub max_attempts: u32,
    pub executor_timeout: Duration,
    pub speculation: bool,
    pub offset_retries: u32,
    pub offset_backoff: Duration,
    pub reader: ReaderChoice,
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            locality: Locality::default(),
            min_tasks: None,
            max_task_records: None,
            max_attempts: 4,
            executor_timeout: Duration::from_secs(3),
            speculation: true,
            offset_retries: 3,
            offset_backoff: Duration::from_millis(200),
            reader: ReaderChoice::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Locality {
    #[default]
    Brokers,
    Consistent,
    Fixed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReaderChoice {
    #[default]
    Auto,
    Direct,
    Rdkafka,
}

/// A schema registry that speaks Confluent's REST API.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registry {
    pub url: Secret,
    pub username: Option<String>,
    pub password: Option<Secret>,
    /// Only `preview --save` and `test` set it.
    pub tape: Option<RegistryTape>,
}
