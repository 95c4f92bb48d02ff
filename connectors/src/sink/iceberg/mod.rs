//! The `iceberg` sink: Parquet files that a REST catalog's table is told of. It appends to tables of format 2.
//!
//! Lanes write their files under their final names, since a reader sees only those that a snapshot names.

mod avro;
mod catalog;
mod commit;
mod manifest;
mod manifest_list;
mod metadata;
mod partitioning;
mod schema;
mod settings;
mod stats;
mod storage;
mod table;
mod transform;

use std::sync::Arc;

use async_trait::async_trait;
use tranche_common::job::{AnySettings, Exclusive, Section, SinkScope, SinkSettings};
use tranche_common::{Committer, FileMerge, JobId, Result, StagedFile, WriterId};

pub use self::commit::data_files;
use self::settings::IcebergSettings;
use self::table::IcebergTable;
use super::contract::{LaneWriter, SinkConnector};
use super::sink_type::{SinkContext, SinkType};
use super::staged::format::{FileFormat, TableKind};
use super::staged::merge;
use super::staged::writer::StagedWriter;

pub(super) const TYPE: SinkType = SinkType {
    name: "iceberg",
    keys: settings::KEYS,
    keys_belong: Some("in a [sink] of type \"iceberg\""),
    parse,
    build,
};

const FORMAT: FileFormat =
    FileFormat { name: "Iceberg", table: Some(TableKind::Iceberg), stats: Some(stats::to_json), ..FileFormat::PARQUET };

fn parse(section: &Section<'_>, scope: &SinkScope<'_>) -> Result<SinkSettings> {
    let settings = IcebergSettings::parse(section, scope)?;
    // The job's last batch is a property of the table, so two of its outputs would take each other's for their own.
    // A catalog or a warehouse can be spelt in many ways, so only the table's name counts.
    let exclusive = Some(Exclusive { key: "table", place: AnySettings::new(settings.catalog.table().to_lowercase()) });
    Ok(SinkSettings { exclusive, publishing: settings.files.publishing, ..TYPE.settings(settings) })
}

fn build(context: SinkContext<'_>) -> Result<Arc<dyn SinkConnector>> {
    let settings: &IcebergSettings = context.settings()?;
    let table = Arc::new(IcebergTable::new(&context, settings)?);
    Ok(Arc::new(IcebergSink { table, destination: format!("iceberg {}", settings.place()) }))
}

struct IcebergSink {
    table: Arc<IcebergTable>,
    destination: String,
}

#[async_trait]
impl SinkConnector for IcebergSink {
    fn committer(&self) -> Committer {
        Committer::Staged(self.table.clone())
    }

    fn destination(&self) -> String {
        self.destination.clone()
    }

    async fn open(&self, job_id: JobId, _writer: WriterId) -> Result<Box<dyn LaneWriter>> {
        let metadata = self.table.load().await?;
        Ok(Box::new(StagedWriter::new(self.table.data_folder(&metadata)?, self.table.layout(&metadata)?, job_id)))
    }

    async fn merge_files(&self, job_id: JobId, order: &FileMerge) -> Result<StagedFile> {
        merge::merge(&*self.table.last_data_folder().await?, FORMAT, job_id, order).await
    }
}
