//! The `custom` sink: one that a program registers under a name. The root crate exports the traits that it implements.

mod adapter;
mod api;
mod settings;

use std::sync::Arc;

use tranche_common::{Error, Result};

pub use self::adapter::factory;
pub use self::api::{Commit, OffsetRange, Sink, SinkSetup, SinkWriter};
use self::settings::CustomSettings;
use super::contract;
use super::sink_type::{SinkContext, SinkType};

pub(super) const TYPE: SinkType = SinkType {
    name: "custom",
    keys: settings::KEYS,
    keys_belong: Some("in a [sink] of type \"custom\""),
    parse: |section, _| Ok(TYPE.settings(CustomSettings::parse(section)?)),
    build,
};

fn build(context: SinkContext<'_>) -> Result<Arc<dyn contract::SinkConnector>> {
    let CustomSettings { name, .. } = context.settings()?;
    let factory = context.custom_sinks.get(name).ok_or_else(|| {
        Error::bad_job(format!("this program has no sink named {name}"))
            .remedy("run the program that registers it, as the driver and as every executor")
    })?;
    factory(context)
}
