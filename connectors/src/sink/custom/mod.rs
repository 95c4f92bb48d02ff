//! The `custom` and `python` sinks, which a program registers under a name. The root crate exports the traits.

mod adapter;
mod api;
mod settings;

use std::sync::Arc;

use tranche_common::{Error, Result};

pub use self::adapter::{factory, setup};
pub use self::api::{Commit, OffsetRange, Sink, SinkSetup, SinkWriter};
use self::settings::CustomSettings;
use super::contract;
use super::sink_type::{SinkContext, SinkType};

pub(super) const TYPE: SinkType = SinkType {
    name: "custom",
    keys: settings::KEYS,
    keys_belong: Some("in a [sink] of type \"custom\""),
    parse: |section, _| {
        let name = section.require("name", "the name under which the program registers the sink")?.text()?;
        Ok(TYPE.settings(CustomSettings::parse(section, name)?))
    },
    build,
};

pub(super) const PYTHON: SinkType = SinkType {
    name: "python",
    keys: settings::PYTHON_KEYS,
    keys_belong: Some("in a [sink] of type \"python\""),
    parse: |section, _| {
        let function =
            section.require("function", "the name of a function or a class that has @tranche.sink")?.text()?;
        Ok(PYTHON.settings(CustomSettings::parse(section, python_name(&function))?))
    },
    build: |context| {
        let CustomSettings { name, .. } = context.settings()?;
        let factory = context.custom_sinks.get(name).ok_or_else(|| {
            Error::bad_job(format!("the job's Python has no sink named {}", &name[python_name("").len()..]))
.remedy("name its file in `python`, at the top of the job, and put @tranche.sink before the function or the class")
        })?;
        factory(context)
    },
};

/// The name under which a Python sink is registered.
pub fn python_name(name: &str) -> String {
    format!("python {name}")
}

fn build(context: SinkContext<'_>) -> Result<Arc<dyn contract::SinkConnector>> {
    let CustomSettings { name, .. } = context.settings()?;
    let factory = context.custom_sinks.get(name).ok_or_else(|| {
        Error::bad_job(format!("this program has no sink named {name}"))
            .remedy("run the program that registers it, as the driver and as every executor")
    })?;
    factory(context)
}
