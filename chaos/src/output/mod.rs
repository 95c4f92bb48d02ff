//! A sink of the job, and a reader of it. Only Iceberg's shares code with the sink, to find the table's files.

mod files;
mod kafka;
mod postgres;

use std::path::{Path, PathBuf};

use tokio::task::spawn_blocking;
use toml::{Table, toml};
use tranche_common::{Error, Result};

use self::postgres::OutputSchema;
use super::args::{ChaosArgs, SinkType, name_of};
use super::topics::Topics;
use super::workload::OutputRow;

const URL_VARIABLE: &str = "CHAOS_POSTGRES_URL";

pub(super) enum Output {
    Kafka { bootstrap: String, topic: String },
    Postgres(OutputSchema),
    Files(PathBuf),
    Delta(PathBuf),
    Iceberg { catalog: String, table: String },
}

impl Output {
    pub async fn create(
        sink: SinkType,
        args: &ChaosArgs,
        name: &str,
        folder: &Path,
        topics: &mut Topics,
    ) -> Result<Self> {
        Ok(match sink {
            SinkType::Kafka => {
                // One partition, so that all of the output has an order to check.
                let topic = format!("{name}-output");
                topics.create(&topic, 1).await?;
                Self::Kafka { bootstrap: args.bootstrap.clone(), topic }
            }
            SinkType::Postgres => {
                let url = args.postgres_url.as_deref().unwrap_or_default();
                Self::Postgres(OutputSchema::create(url, &name.replace('-', "_"), args.job.columns()).await?)
            }
            SinkType::Files => Self::Files(folder.join(name_of(sink))),
            SinkType::Delta => Self::Delta(folder.join(name_of(sink))),
            SinkType::Iceberg => Self::Iceberg {
                catalog: args.catalog_url.clone().unwrap_or_default(),
                table: format!("tranche_chaos.{}", name.replace('-', "_")),
            },
        })
    }

    /// The sink's keys in the job file.
    pub fn settings(&self, sink_type: SinkType, args: &ChaosArgs) -> Table {
        let mut sink = match self {
            Self::Kafka { topic, .. } => toml! {
                topic = (topic.as_str())
                guarantee = (name_of(args.guarantee))
            },
            Self::Postgres(schema) => toml! {
                url = (format!("${{{URL_VARIABLE}}}"))
                table = (schema.table())
            },
            Self::Files(_) | Self::Delta(_) => toml! { path = (name_of(sink_type)) },
            Self::Iceberg { catalog, table } => toml! {
                catalog = (catalog.replace("${", "$${"))
                table = (table.as_str())
            },
        };
        sink.insert("type".into(), name_of(sink_type).into());
        if let Some(every) = args.publish_every.filter(|_| !matches!(sink_type, SinkType::Kafka | SinkType::Postgres)) {
            sink.insert("publish_every".into(), humantime::format_duration(every).to_string().into());
        }
        sink
    }

    /// The variables that those settings name. A password stays out of the job file.
    pub fn variables(args: &ChaosArgs) -> Vec<(&'static str, String)> {
        args.postgres_url.iter().map(|url| (URL_VARIABLE, url.clone())).collect()
    }

    /// Every committed row, in the order in which it was written.
    pub async fn read(&self) -> Result<Vec<OutputRow>> {
        let rows = match self {
            Self::Kafka { bootstrap, topic } => {
                let (bootstrap, topic) = (bootstrap.clone(), topic.clone());
                spawn_blocking(move || kafka::read(&bootstrap, &topic)).await.map_err(Error::bug)?
            }
            Self::Postgres(schema) => schema.read().await,
            Self::Files(folder) => files::read_folder(folder),
            Self::Delta(folder) => files::read_delta(folder),
            Self::Iceberg { catalog, table } => files::read_iceberg(catalog, table).await,
        };
        rows.map_err(|error| error.context("reading the job's output"))
    }

    /// Topics and folders are deleted by their owners.
    pub async fn delete(&self) -> Result<()> {
        match self {
            Self::Postgres(schema) => schema.delete().await,
            Self::Kafka { .. } | Self::Files(_) | Self::Delta(_) | Self::Iceberg { .. } => Ok(()),
        }
    }
}
