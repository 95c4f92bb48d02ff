//! Jobs that a program loads or builds.

use std::path::{Path, PathBuf};

use toml::{Table, Value};
use tranche_common::job::JobSpec;
use tranche_common::{Error, Result};
use tranche_connectors::parse_job;

/// A job whose keys have been checked. Its SQL is checked when it runs.
#[derive(Clone, Debug)]
pub struct Job {
    pub(crate) spec: JobSpec,
}

/// Builds a job from the keys of a job file.
///
/// ```
/// let job = tranche::Job::builder("big-orders")
///     .set(["checkpoint"], "checkpoints/big-orders")
///     .set(["sql"], "SELECT * FROM orders WHERE amount > 100")
///     .set(["kafka", "bootstrap.servers"], "${KAFKA:-localhost:9092}")
///     .set(["source", "orders", "topics"], vec!["orders"])
///     .set(["source", "orders", "format"], "json")
///     .set(["source", "orders", "schema"], "id BIGINT, amount DOUBLE")
///     .set(["sink", "type"], "console")
///     .build()?;
/// assert!(job.text().contains("[source.orders]"));
/// # Ok::<(), tranche::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct JobBuilder {
    keys: Result<Table>,
    folder: PathBuf,
}

impl Job {
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::checked(JobSpec::load(path.as_ref())?)
    }

    /// Reads a job file's text. Relative paths in it start at `folder`.
    pub fn from_text(text: &str, folder: impl AsRef<Path>) -> Result<Self> {
        Self::checked(JobSpec::from_text(text, &std::path::absolute(folder).map_err(Error::bad_job)?))
    }

    pub fn builder(name: &str) -> JobBuilder {
        JobBuilder { keys: Ok(Table::new()), folder: ".".into() }.set(["name"], name)
    }

    /// The job as a job file, with its variables unexpanded. Saved, it serves every command.
    pub fn text(&self) -> &str {
        &self.spec.text
    }

    fn checked(spec: JobSpec) -> Result<Self> {
        parse_job(&spec).map(|_| Self { spec })
    }
}

impl JobBuilder {
    /// Sets the key at the end of `path`, under the sections before it. Variables expand in strings, as in a file.
    pub fn set<'a>(mut self, path: impl IntoIterator<Item = &'a str>, value: impl serde::Serialize) -> Self {
        let path: Vec<&str> = path.into_iter().collect();
        self.keys = self.keys.and_then(|mut keys| {
            let refuse =
                |why: &dyn std::fmt::Display| Error::bad_job(format!("cannot set `{}`: {why}", path.join(".")));
            let (key, sections) = path.split_last().ok_or_else(|| refuse(&"the path is empty"))?;
            let mut table = &mut keys;
            for &section in sections {
                let inner = table.entry(section).or_insert_with(|| Table::new().into()).as_table_mut();
                table = inner.ok_or_else(|| refuse(&format!("`{section}` is not a section")))?;
            }
            table.insert((*key).to_owned(), Value::try_from(value).map_err(|error| refuse(&error))?);
            Ok(keys)
        });
        self
    }

    /// Where relative paths start. The default is the current folder.
    pub fn folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = folder.into();
        self
    }

    pub fn build(self) -> Result<Job> {
        Job::from_text(&self.keys?.to_string(), self.folder)
    }
}
