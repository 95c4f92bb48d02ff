//! The flags of `tranche chaos`.

use std::path::Path;
use std::time::Duration;

use clap::{Args, ValueEnum};
use tranche_common::store::Location;
use tranche_common::{Error, Result};

const DEFAULT_DURATION: Duration = Duration::from_secs(30);

#[derive(Args, Clone)]
pub struct ChaosArgs {
    /// Kafka's address. Chaos creates topics of its own there, and deletes them afterwards
    #[arg(long, value_name = "ADDR")]
    pub(super) bootstrap: String,

    /// Stop after this long [default: 30s, unless --faults is given]
    #[arg(long, value_name = "D", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,

    /// Stop after this many faults
    #[arg(long, value_name = "N")]
    pub(super) faults: Option<usize>,

    /// Picks the faults and their victims [default: random]
    #[arg(long, value_name = "N")]
    pub(super) seed: Option<u64>,

    /// Executor processes, of one slot each
    #[arg(long, value_name = "N", default_value_t = 3)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=32))]
    pub(super) executors: u32,

    /// The job to run
    #[arg(long, value_enum, default_value_t)]
    pub(super) job: Workload,

    /// Where the job writes. With several, like kafka,postgres, each is an output of one job
    #[arg(long, value_name = "TYPE", value_enum, value_delimiter = ',', default_value = "kafka")]
    pub(super) sink: Vec<SinkType>,

    /// How often a files, delta or iceberg sink publishes [default: each batch]
    #[arg(long, value_name = "D", value_parser = humantime::parse_duration)]
    pub(super) publish_every: Option<Duration>,

    /// The Kafka sink's guarantee. Without transactions, expect doubled records
    #[arg(long, value_name = "G", value_enum, default_value_t)]
    pub(super) guarantee: Guarantee,

    /// The client that the job reads and writes Kafka with
    #[arg(long, value_name = "CLIENT", value_enum, default_value_t)]
    pub(super) reader: Reader,

    /// The database for --sink postgres. Chaos creates a schema of its own there, and drops it afterwards
    #[arg(long, value_name = "URL")]
    pub(super) postgres_url: Option<String>,

    /// The REST catalog for --sink iceberg. Chaos creates a table in the namespace `tranche_chaos`, and leaves it there
    #[arg(long, value_name = "URL")]
    pub(super) catalog_url: Option<String>,

    /// A bucket for the checkpoint, like s3://bucket/path. Chaos uses a folder of its own there, and deletes it afterwards
    #[arg(long, value_name = "URL")]
    pub(super) checkpoint_url: Option<String>,

    /// How long a paused process is waited for
    #[arg(long, value_name = "D", default_value = "750ms")]
    #[arg(value_parser = humantime::parse_duration)]
    pub(super) executor_timeout: Duration,

    /// Records fed to the job each second
    #[arg(long, value_name = "N", default_value_t = 2000)]
    #[arg(value_parser = clap::value_parser!(u32).range(100..=1_000_000))]
    pub(super) rate: u32,

    /// Leave the topics, the output, the checkpoint and the logs in place
    #[arg(long)]
    pub(super) keep: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(super) enum Workload {
    /// Copies each record
    #[default]
    Copy,
    /// Counts and sums records in tumbling windows, which takes a shuffle and state
    Window,
    /// Joins the records to each other and to their windows, then looks back with OVER: a graph of five stages
    Join,
    /// Joins each record to a much earlier one, with ten times as much state as the executors have memory
    LargeState,
    /// Joins the records to totals and ranks of a table that they change, and audits what the changelog adds up to
    Changelog,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum SinkType {
    Kafka,
    Postgres,
    Files,
    Delta,
    Iceberg,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(super) enum Guarantee {
    #[default]
    ExactlyOnce,
    AtLeastOnce,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(super) enum Reader {
    #[default]
    Direct,
    Rdkafka,
}

impl ChaosArgs {
    pub(super) fn validate(&self) -> Result<()> {
        if let Some(&other) =
            self.sink.iter().find(|&&sink| self.guarantee == Guarantee::AtLeastOnce && sink != SinkType::Kafka)
        {
            return Err(Error::bad_job(format!("the {} sink is always exactly-once", name_of(other)))
                .remedy("leave out --guarantee, or use --sink kafka"));
        }
        if (1..self.sink.len()).any(|place| self.sink[..place].contains(&self.sink[place])) {
            return Err(Error::bad_job("--sink names a type twice").remedy("name each once"));
        }
        if self.sink.contains(&SinkType::Iceberg) && self.catalog_url.is_none() {
            return Err(Error::bad_job("--sink iceberg needs a catalog").remedy("give --catalog-url"));
        }
        if self.sink.contains(&SinkType::Postgres) && self.postgres_url.is_none() {
            return Err(Error::bad_job("--sink postgres needs a database")
                .remedy("give --postgres-url, or set TRANCHE_POSTGRES_URL"));
        }
        if let Some(url) = &self.checkpoint_url
            && let Location::Local(_) = Location::parse(url, Path::new("/"))?
        {
            return Err(Error::bad_job("--checkpoint-url is not a bucket")
                .remedy("give a URL like s3://bucket/path, or leave it out for a folder under TMPDIR"));
        }
        if !(Duration::from_millis(300)..=Duration::from_secs(30)).contains(&self.executor_timeout) {
            return Err(Error::bad_job("--executor-timeout is out of range").remedy("give a value from 300ms to 30s"));
        }
        Ok(())
    }

    /// The job's checkpoint, if it is not in chaos's own folder.
    pub(super) fn checkpoint(&self, name: &str) -> Option<String> {
        self.checkpoint_url.as_ref().map(|url| format!("{}/{name}", url.trim_end_matches('/')))
    }

    pub(super) fn time_limit(&self) -> Duration {
        self.duration.unwrap_or(if self.faults.is_some() { Duration::MAX } else { DEFAULT_DURATION })
    }
}

/// A choice as it is typed, on the command line and in a job file.
pub(super) fn name_of(choice: impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
