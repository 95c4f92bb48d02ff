//! The PostgreSQL sink: a lane's rows go in by binary `COPY`, in one transaction with its marker.

mod catalog;
mod convert;
mod database;
mod loader;
mod markers;
mod numeric;
mod rounding;
mod settings;
mod staging;
mod table;
mod target;
mod transaction;
mod tuples;
mod types;
mod values;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use tranche_common::job::{AnySettings, Exclusive, Section, SinkScope, SinkSettings};
use tranche_common::{Committer, JobId, Result, WriterId};

use self::database::Database;
use self::settings::PostgresSettings;
use self::writer::PostgresWriter;
use super::contract::{LaneWriter, SinkConnector};
use super::sink_type::{SinkContext, SinkType};

pub(super) const TYPE: SinkType = SinkType {
    name: "postgres",
    keys: settings::KEYS,
    keys_belong: Some("in a [sink] of type \"postgres\""),
    parse,
    build,
};

fn parse(section: &Section<'_>, scope: &SinkScope<'_>) -> Result<SinkSettings> {
    let settings = PostgresSettings::parse(section, scope)?;
    let exclusive = Exclusive { key: "table", place: AnySettings::new((settings.url.clone(), settings.table.clone())) };
    Ok(SinkSettings { exclusive: Some(exclusive), key: settings.key.clone(), ..TYPE.settings(settings) })
}

fn build(context: SinkContext<'_>) -> Result<Arc<dyn SinkConnector>> {
    let settings: &PostgresSettings = context.settings()?;
    let destination = format!("postgres {} {}", context.job.name, settings.table);
    Ok(Arc::new(PostgresSink { database: Arc::new(Database::new(&context, settings)?), destination }))
}

struct PostgresSink {
    database: Arc<Database>,
    destination: String,
}

#[async_trait]
impl SinkConnector for PostgresSink {
    fn committer(&self) -> Committer {
        Committer::Transactional(self.database.clone())
    }

    fn destination(&self) -> String {
        self.destination.clone()
    }

    fn may_skip_commits(&self) -> bool {
        true
    }

    async fn open(&self, _job_id: JobId, writer: WriterId) -> Result<Box<dyn LaneWriter>> {
        Ok(Box::new(PostgresWriter::open(self.database.clone(), writer).await?))
    }
}
