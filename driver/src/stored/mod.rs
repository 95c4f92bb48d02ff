//! What a state entry of the journal holds. No secret goes in.

mod checkpoint;
mod definition;
mod position;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tranche_common::job::PerPartition;
use tranche_common::{BatchId, Offset};

use crate::core::Checkpoint;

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
    /// A hash of the `end` and the topics in the job file. If they change, the end is looked up again.
    pub digest: u64,
    pub offsets: PerPartition<Offset>,
}

impl Stored {
    /// The lowest journal format that can hold this entry.
    pub fn lowest_format(&self) -> u32 {
        checkpoint::format(&self.checkpoint)
    }
}
