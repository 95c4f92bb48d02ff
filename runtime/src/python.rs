//! A job's file of Python. Only the wheel has an interpreter for it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use tranche_common::job::JobSpec;
use tranche_common::{Error, Result};
use tranche_connectors::sink::SinkFactory;
use tranche_query::ScalarUDF;
use xxhash_rust::xxh3::xxh3_64;

use crate::Extensions;

pub trait Interpreter: Send + Sync {
    /// The words that start another process of this program.
    fn command(&self) -> &[String];

    /// Runs `source`, which was read from `path`.
    fn load(&self, path: &Path, source: &[u8]) -> Result<Definitions>;
}

pub struct Definitions {
    pub functions: Vec<Arc<ScalarUDF>>,
    pub sinks: BTreeMap<String, SinkFactory>,
}

/// `extensions`, with what the file at `path` defines. Its digest is checked against `spec`, or else noted there.
pub(crate) async fn load(path: &Path, spec: &mut JobSpec, extensions: &Extensions) -> Result<Extensions> {
    let interpreter = extensions.python.clone().ok_or_else(|| {
        Error::bad_job("this job has Python, and this binary has none")
            .remedy("install the wheel, tranche-engine, with pip, and run its `tranche`; docs/python.md says how")
    })?;
    let source = tokio::fs::read(path).await.map_err(|error| {
        Error::bad_job(format!("cannot read {}: {error}", path.display()))
            .remedy("every process of the job needs the file, at this path")
    })?;
    let digest = xxh3_64(&source);
    if *spec.python_digest.get_or_insert(digest) != digest {
        return Err(Error::bad_job(format!("{} differs from the file that the driver loaded", path.display()))
            .remedy("give every process the same file, and after an edit start the driver again"));
    }
    let path = path.to_owned();
    let defined = tokio::task::spawn_blocking(move || interpreter.load(&path, &source)).await.map_err(Error::bug)??;
    let mut all = extensions.clone();
    all.functions.scalar.extend(defined.functions);
    all.sinks.extend(defined.sinks);
    Ok(all)
}
