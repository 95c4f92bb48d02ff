//! The job as it travels from a driver to its executors.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::connectors::Connectors;
use super::parse;
use super::reader::Document;
use super::settings::Job;
use crate::{Error, Result};

/// The job file's text with its variables unexpanded: each process expands them itself, so no secret is sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobSpec {
    pub file_name: String,
    /// Absolute. Relative paths in the text start here.
    pub folder: PathBuf,
    pub text: String,
    /// Schemas that a registry gave at the first start, by subject, the columns of joined tables, and
    /// [`OutputPins`](super::OutputPins).
    pub pinned_schemas: BTreeMap<String, String>,
    /// Of the file of Python that the driver loaded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub python_digest: Option<u64>,
    /// The job is to run on files: its sinks are read as `discard`, and its servers as addresses that lead nowhere.
    #[serde(skip)]
    pub has_stand_ins: bool,
}

impl JobSpec {
    pub fn load(path: &Path) -> Result<Self> {
        let text = crate::text::read(path)?;
        let path = std::path::absolute(path).map_err(Error::bad_job)?;
        let file_name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { file_name, ..Self::from_text(text, path.parent().unwrap_or(&path)) })
    }

    pub fn from_text(text: impl Into<String>, folder: &Path) -> Self {
        Self {
            file_name: "job.toml".to_owned(),
            folder: folder.to_owned(),
            text: text.into(),
            pinned_schemas: BTreeMap::new(),
            python_digest: None,
            has_stand_ins: false,
        }
    }

    /// Expands variables from this process's environment, and checks every key.
    pub fn parse(&self, connectors: &dyn Connectors) -> Result<Job> {
        parse::job(self.document(), &self.pinned_schemas, connectors)
    }

    /// Puts each name and value of every `kafka` table to `check`, and adds its line to the first error.
    pub fn check_kafka_properties(&self, check: fn(&str, &str) -> Result<()>) -> Result<()> {
        parse::check_kafka_properties(self.document(), check)
    }

    /// Adds to `error` the line of the key at `path`, such as `["source", "orders", "schema"]`, for a mistake that
    /// shows only after parsing.
    #[must_use]
    pub fn locate(&self, path: &[&str], error: Error) -> Error {
        parse::locate(self.document(), path, error)
    }

    pub(super) fn document(&self) -> Document<'_> {
        let Self { file_name, folder, text, .. } = self;
        let has_stand_ins = self.has_stand_ins;
        Document {
            file_name,
            folder,
            text,
            variables: &|name| std::env::var(name).ok(),
            key_groups: &[],
            has_stand_ins,
        }
    }
}
