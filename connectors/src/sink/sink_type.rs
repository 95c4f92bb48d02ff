//! What each type of sink gives the list in the parent module, and what it is made from.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use tranche_common::job::{AnySettings, Job, Mode, Section, SinkScope, SinkSettings};
use tranche_common::{Error, OutputId, Result};

use super::contract::SinkConnector;

pub(super) struct SinkType {
    /// The value of `type` in a job file.
    pub name: &'static str,
    /// Any other key is refused before `parse` is called.
    pub keys: &'static [&'static str],
    /// Completes "that key belongs", for one of `keys` that is found elsewhere. `None` if each of them is also the key
    /// of another section, which a message then names.
    pub keys_belong: Option<&'static str>,
    /// Finds every mistake that shows without the query's columns, with no I/O.
    pub parse: fn(&Section<'_>, &SinkScope<'_>) -> Result<SinkSettings>,
    /// Does no I/O. A sink that does not fit the job's mode or columns is a `BadJob`.
    pub build: fn(SinkContext<'_>) -> Result<Arc<dyn SinkConnector>>,
}

/// All that a sink is made from.
#[derive(Clone)]
pub struct SinkContext<'a> {
    pub job: &'a Job,
    pub config: &'a SinkSettings,
    pub output: OutputId,
    /// The schema of the rows that will be written, steering columns included.
    pub schema: SchemaRef,
    /// The program's own sinks, by the `name` that a job file gives.
    pub custom_sinks: &'a BTreeMap<String, SinkFactory>,
}

/// Makes a sink of a program's own, with no I/O.
pub type SinkFactory = Arc<dyn Fn(SinkContext<'_>) -> Result<Arc<dyn SinkConnector>> + Send + Sync>;

impl SinkType {
    /// `own` is what [`SinkContext::settings`] later gives back.
    pub fn settings(&self, own: impl Any + Debug + PartialEq + Send + Sync) -> SinkSettings {
        SinkSettings {
            type_name: self.name,
            own: AnySettings::new(own),
            exclusive: None,
            key: Vec::new(),
            publishing: None,
            takes_any_repeat: false,
        }
    }
}

impl<'a> SinkContext<'a> {
    /// Whether the last column is `_diff`, and takes rows back.
    pub(super) fn has_diffs(&self) -> bool {
        self.job.mode_of(self.output) == Mode::Changelog && self.config.key.is_empty()
    }

    pub(super) fn settings<T: Any>(&self) -> Result<&'a T> {
        let of_another = || Error::bug(format!("a sink was given the settings of type {}", self.config.type_name));
        self.config.own.get().ok_or_else(of_another)
    }
}
