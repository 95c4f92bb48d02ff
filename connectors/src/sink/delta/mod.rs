//! The `delta` sink: a staged folder of Parquet, whose files a Delta log names.

mod actions;
mod checkpoints;
mod definition;
mod head;
mod kernel;
mod log;
mod stats;
mod zoneless;

use std::sync::Arc;

use tranche_common::Result;
use tranche_common::job::{Section, SinkScope, SinkSettings};

use self::log::DeltaLog;
use super::contract::SinkConnector;
use super::sink_type::{SinkContext, SinkType};
use super::staged::StagedSink;
use super::staged::format::{FileFormat, TableKind};
use super::staged::settings::StagedSettings;

pub(super) const TYPE: SinkType = SinkType {
    name: "delta",
    keys: &["type", "path", "partition_by", "publish_every", "file_size", "add_columns"],
    keys_belong: Some("in a [sink] of type \"delta\""),
    parse,
    build,
};

const FORMAT: FileFormat =
    FileFormat { name: "Delta", table: Some(TableKind::Delta), stats: Some(stats::to_json), ..FileFormat::PARQUET };

fn parse(section: &Section<'_>, scope: &SinkScope<'_>) -> Result<SinkSettings> {
    let settings = StagedSettings::parse(section, scope, &[("parquet", FORMAT)])?;
    Ok(settings.into_sink(|own| TYPE.settings(own)))
}

fn build(context: SinkContext<'_>) -> Result<Arc<dyn SinkConnector>> {
    Ok(Arc::new(StagedSink::new(&context, |folder, layout| {
        Ok(Some(Box::new(DeltaLog::new(folder.clone(), layout)?)))
    })?))
}
