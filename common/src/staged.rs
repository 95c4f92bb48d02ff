//! Files that are written out of readers' sight, and the orders that merge and delete them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{BatchId, Epoch, Error, OutputId};

/// Paths are within the sink's folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StagedFile {
    pub staged_path: String,
    pub final_path: String,
    pub rows: u64,
    pub bytes: u64,
    /// Whatever else the sink needs to publish the file, such as partition values and column statistics.
    #[serde(default, skip_serializing_if = "serde_json::Value::is_null")]
    pub details: serde_json::Value,
    /// Equal for files of one partition and layout, which may be merged. Only under `publish_every`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<u64>,
}

/// An order to write one staged file that has the rows of several, in their order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileMerge {
    pub output: OutputId,
    /// Of the new file, with no folder or extension. It is never reused, and begins as a lane's staged names do: with
    /// the epoch, and a batch that has not ended.
    pub name: String,
    pub inputs: Vec<StagedFile>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileMergeOutcome {
    pub output: OutputId,
    pub name: String,
    pub result: Result<StagedFile, Error>,
}

/// Which staged files can only be losers: those of epochs up to `epoch` and batches up to `ended` that are not kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sweep {
    pub epoch: Epoch,
    pub ended: BatchId,
    /// The names, with no folder or extension, of the files that wait to be published or are being merged into.
    pub kept: BTreeSet<String>,
}

impl StagedFile {
    /// As in [`Sweep::kept`].
    pub fn name(&self) -> &str {
        Sweep::name_of(&self.staged_path)
    }
}

impl Sweep {
    pub fn name_of(path: &str) -> &str {
        let name = path.rsplit('/').next().unwrap_or(path);
        name.split('.').next().unwrap_or(name)
    }

    pub fn takes(&self, path: &str, epoch: Epoch, batch: BatchId) -> bool {
        epoch <= self.epoch && batch <= self.ended && !self.kept.contains(Self::name_of(path))
    }
}
