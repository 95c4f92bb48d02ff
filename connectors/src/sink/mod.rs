//! Where rows go. Transactional and staged sinks sit behind the same traits, and dead letters use them too.
//!
//! Each type of sink has a folder, and a line in [`SINK_TYPES`]. `staged` is what `files`, `delta` and `iceberg` share.

mod columns;
mod console;
mod contract;
pub mod custom;
mod delta;
mod discard;
mod files;
mod iceberg;
mod kafka;
mod postgres;
mod sink_type;
mod staged;

use std::sync::Arc;

pub use contract::{LaneWriter, Origin, RejectedRow, SinkConnector};
pub use iceberg::data_files as iceberg_data_files;
use sink_type::SinkType;
pub use sink_type::{SinkContext, SinkFactory};
use tranche_common::job::{KeyGroup, Section, SinkScope, SinkSettings};
use tranche_common::{Error, Result};

/// In the order in which messages list them.
const SINK_TYPES: &[SinkType] = &[
    console::TYPE,
    discard::TYPE,
    kafka::TYPE,
    postgres::TYPE,
    files::TYPE,
    delta::TYPE,
    iceberg::TYPE,
    custom::TYPE,
    custom::PYTHON,
];
/// A section that has only this type's keys may leave `type` out.
const DEFAULT_TYPE: &SinkType = &console::TYPE;

/// Makes a sink, with no I/O. A sink that does not fit the job's mode or columns is a `BadJob`.
pub fn build(context: SinkContext<'_>) -> Result<Arc<dyn SinkConnector>> {
    let name = context.config.type_name;
    let sink_type = SINK_TYPES.iter().find(|sink_type| sink_type.name == name);
    (sink_type.ok_or_else(|| Error::bug(format!("there is no sink of type {name}")))?.build)(context)
}

pub(crate) fn parse(section: Section<'_>, scope: &SinkScope<'_>) -> Result<SinkSettings> {
    let choices = Vec::from_iter(SINK_TYPES.iter().map(|sink_type| (sink_type.name, sink_type)));
    let sink_type = match section.get("type") {
        None if section.fields().all(|field| [DEFAULT_TYPE.keys, scope.other_keys].concat().contains(&field.key)) => {
            DEFAULT_TYPE
        }
        _ => section.require("type", "the kind of sink, like type = \"kafka\"")?.choice(&choices)?,
    };
    (sink_type.parse)(&section.allow(&[scope.other_keys, sink_type.keys].concat())?, scope)
}

pub(crate) fn key_groups() -> Vec<KeyGroup> {
    let group = |sink_type: &SinkType| Some(KeyGroup { place: sink_type.keys_belong?, keys: sink_type.keys.to_vec() });
    SINK_TYPES.iter().filter_map(group).collect()
}
