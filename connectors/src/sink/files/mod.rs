//! The `files` sink: a staged folder of Parquet, JSON or CSV, with no log.

use std::sync::Arc;

use tranche_common::Result;
use tranche_common::job::{Section, SinkScope, SinkSettings};

use super::contract::SinkConnector;
use super::sink_type::{SinkContext, SinkType};
use super::staged::StagedSink;
use super::staged::format::FileFormat;
use super::staged::settings::StagedSettings;
use crate::encode::RowEncoder;

pub(super) const TYPE: SinkType = SinkType {
    name: "files",
    keys: &["type", "path", "format", "partition_by", "publish_every", "file_size"],
    keys_belong: Some("in a [sink] of type \"files\""),
    parse,
    build,
};

const FORMATS: &[(&str, FileFormat)] = &[
    ("parquet", FileFormat::PARQUET),
    (
        "json",
        FileFormat { name: "JSON", extension: "json", line_encoder: Some(RowEncoder::json), ..FileFormat::PARQUET },
    ),
    ("csv", FileFormat { name: "CSV", extension: "csv", line_encoder: Some(RowEncoder::csv), ..FileFormat::PARQUET }),
];

fn parse(section: &Section<'_>, scope: &SinkScope<'_>) -> Result<SinkSettings> {
    let settings = StagedSettings::parse(section, scope, FORMATS)?;
    Ok(settings.into_sink(|own| TYPE.settings(own)))
}

fn build(context: SinkContext<'_>) -> Result<Arc<dyn SinkConnector>> {
    Ok(Arc::new(StagedSink::new(&context, |_, _| Ok(None))?))
}
