//! What a state entry of the journal holds. No secret goes in.

mod checkpoint;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tranche_common::job::{BatchSettings, Job, PerPartition, Sink};
use tranche_common::store::Location;
use tranche_common::{BatchId, Committer, Offset};
use xxhash_rust::xxh3::xxh3_64;

use crate::PreparedJob;
use crate::core::{Checkpoint, Definition, SinkIdentity};
use crate::journal::State;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stored {
    #[serde(with = "checkpoint")]
    pub checkpoint: Arc<Checkpoint>,
    /// Every source whose `start` has been turned into positions.
    pub sources: Arc<BTreeMap<String, StartedSource>>,
    /// Only with `--progress`. A driver may die between a commit and its line, which its successor then writes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_progress: Option<ProgressLine>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ProgressLine {
    pub batch: BatchId,
    /// Kept as text, so that the record can change without changing the journal's format.
    pub json: Arc<str>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StartedSource {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end: Option<PinnedEnd>,
}

/// A source's `end` as numbers, so that a restart does not move it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PinnedEnd {
    /// Of the `end` and the topics in the job file. If they change, the end is looked up again.
    pub digest: u64,
    pub offsets: PerPartition<Offset>,
}

impl State for Stored {
    fn format(&self) -> u32 {
        checkpoint::format(&self.checkpoint)
    }
}

impl PreparedJob {
    pub(crate) fn definition(&self) -> Definition {
        let identity = |config: &Sink, committer: &Arc<dyn Committer>| SinkIdentity {
            kind: committer.kind(),
            digest: xxh3_64(destination(&self.job, config).as_bytes()),
        };
        let dead_letter = self.job.dead_letter.as_ref().zip(self.dead_letter.as_ref());
        Definition {
            sql: self.job.sql.clone(),
            shape: self.shape.clone(),
            pinned_schemas: self.spec.pinned_schemas.clone(),
            sink: identity(&self.job.sink, &self.sink),
            dead_letter: dead_letter.map(|(config, committer)| identity(config, committer)),
            settings: BatchSettings::of(&self.spec, &self.job),
        }
    }
}

/// Where a sink writes. Servers' addresses are left out: they change while the data stays, and may hold passwords.
/// Journals hold a digest of this text, so its form must not change.
fn destination(job: &Job, sink: &Sink) -> String {
    let place = |path: &Location| match path {
        Location::Local(path) => path.strip_prefix(&job.folder).unwrap_or(path).display().to_string(),
        Location::Remote(url) => url.to_string(),
    };
    match sink {
        Sink::Console { .. } => "console".to_owned(),
        Sink::Discard => "discard".to_owned(),
        Sink::Kafka(sink) => {
            format!("kafka {} {} {}", job.name, sink.marker_topic, sink.topic.as_deref().unwrap_or(""))
        }
        Sink::Postgres { table, .. } => format!("postgres {} {table}", job.name),
        Sink::Files { path, .. } => format!("files {}", place(path).trim_end_matches('/')),
        Sink::Delta { path, .. } => format!("delta {}", place(path).trim_end_matches('/')),
        Sink::Custom { name, .. } => format!("custom {} {name}", job.name),
    }
}
