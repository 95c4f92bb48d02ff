//! Which files hold a stage's state. A shard's state is the merge, in order, of the files in which it is live.

mod part;

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::{BatchClock, BatchId, Epoch, Error, LaneAttempt, ShardSet, StageId};

pub use self::part::ManifestPart;

/// A batch's delta, or a snapshot that merges several files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateFile {
    /// Within the checkpoint. It names the epoch and batch that made it, and is never reused.
    pub path: String,
    /// The shards for which the file still counts. It may hold others, which a later snapshot has replaced.
    pub shards: ShardSet,
    pub bytes: u64,
    /// The aggregates that the query has gained or lost since the file was written. What it has of them does not count.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edited: Vec<String>,
}

/// The name of the last delta of some shards. It outlives the file, so a snapshot does not empty executors' caches.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateHead {
    pub shards: ShardSet,
    pub last_delta: String,
}

/// What a shard lane did to its state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateChange {
    /// Absent if nothing needed logging. Its `shards` are all of the lane's.
    pub delta: Option<StateFile>,
    /// The size of the lane's shards in memory after the batch.
    pub memory_bytes: u64,
    pub keys: u64,
    /// Rows that came to the operator, and those among them whose shard was not in memory.
    pub lookups: u64,
    pub misses: u64,
    /// The size of those rows, in thousandths of what the lane's memory can work on at once.
    pub load: u64,
    /// The least watermark at which there may be output, so that a quiet job starts no batch before it is due.
    pub next_due: Option<crate::Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateManifest {
    /// Oldest first.
    pub files: Vec<StateFile>,
    pub heads: Vec<StateHead>,
}

/// An order to merge files in the background. It reads and writes only the checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Compaction {
    pub epoch: Epoch,
    pub stage: StageId,
    pub shards: ShardSet,
    /// Oldest first, each cut down to `shards`. For each shard they are consecutive files.
    pub inputs: Vec<StateFile>,
    /// No older file holds any of `shards`.
    pub is_complete: bool,
    /// The clock of the last committed batch. What that batch closed or expired may be left out.
    pub clock: BatchClock,
    pub output_path: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CompactionOutcome {
    pub output_path: String,
    /// The size of the snapshot in bytes.
    pub result: Result<u64, Error>,
}

impl StateFile {
    pub fn new(path: String, shards: ShardSet, bytes: u64) -> Self {
        Self { path, shards, bytes, edited: Vec::new() }
    }

    /// The random part keeps the name unique even if the checkpoint is rolled back and its epochs repeat.
    pub fn delta_path(id: LaneAttempt) -> String {
        let LaneAttempt { epoch, batch, stage, lane, attempt } = id;
        let random = uuid::Uuid::new_v4().as_fields().0;
        format!("state/{stage}/{epoch:06}-{batch:012}-{lane}-{attempt}-{random:08x}.delta")
    }

    /// `number` tells apart the snapshots of one stage that are ordered in one epoch and batch.
    pub fn snapshot_path(stage: StageId, epoch: Epoch, batch: BatchId, number: u64) -> String {
        format!("state/{stage}/{epoch:06}-{batch:012}-{number}.snapshot")
    }

    /// The epoch and batch that made the file at `path`, if it is a state file.
    pub fn origin(path: &str) -> Option<(Epoch, BatchId)> {
        let (_stage, name) = path.strip_prefix("state/")?.split_once('/')?;
        let mut numbers = name.split('-').map(|part| part.parse().ok());
        Some((Epoch(numbers.next()??), BatchId(numbers.next()??)))
    }
}

impl StateManifest {
    /// The deltas of one batch, whose lanes share no shard.
    pub fn add_deltas(&mut self, deltas: Vec<StateFile>) {
        let changed: ShardSet = deltas.iter().flat_map(|delta| delta.shards.iter()).collect();
        self.heads.retain_mut(|head| {
            head.shards = head.shards.without(&changed);
            !head.shards.is_empty()
        });
        let head = |delta: &StateFile| StateHead { shards: delta.shards.clone(), last_delta: delta.path.clone() };
        self.heads.extend(deltas.iter().map(head));
        self.files.extend(deltas);
    }

    /// Says of every file that these aggregates have been added or dropped.
    pub fn note_edit<'a>(&mut self, aggregates: impl Iterator<Item = &'a String> + Clone) {
        for file in &mut self.files {
            file.edited.extend(aggregates.clone().cloned());
            file.edited.sort();
            file.edited.dedup();
        }
    }

    /// Puts finished snapshots, each with its size, in place of their inputs. They share no shard. Returns the paths
    /// that no shard needs any more, among them any snapshot of which an input has been replaced meanwhile.
    pub fn add_snapshots(&mut self, snapshots: &[(Compaction, u64)]) -> Vec<String> {
        let places: HashMap<&str, usize> = self.files.iter().map(|file| file.path.as_str()).zip(0..).collect();
        let place_of = |input: &StateFile| {
            let is_whole = |&place: &usize| self.files[place].shards.shared_len(&input.shards) == input.shards.len();
            places.get(input.path.as_str()).copied().filter(is_whole)
        };
        let inputs: Vec<Option<Vec<usize>>> =
            snapshots.iter().map(|(compaction, _)| compaction.inputs.iter().map(place_of).collect()).collect();

        let mut unneeded = Vec::new();
        // Each file with its place. A snapshot takes that of its newest input, and the stable sort puts it after that.
        let mut files = Vec::from_iter(self.files.drain(..).enumerate());
        for ((Compaction { shards, output_path, .. }, bytes), inputs) in snapshots.iter().zip(inputs) {
            let Some(inputs @ &[.., newest]) = inputs.as_deref() else {
                unneeded.push(output_path.clone());
                continue;
            };
            for &place in inputs {
                files[place].1.shards = files[place].1.shards.without(shards);
            }
            files.push((newest, StateFile::new(output_path.clone(), shards.clone(), *bytes)));
        }
        unneeded.extend(files.extract_if(.., |(_, file)| file.shards.is_empty()).map(|(_, file)| file.path));
        files.sort_by_key(|&(place, _)| place);
        self.files.extend(files.into_iter().map(|(_, file)| file));
        unneeded
    }
}

#[cfg(test)]
mod tests;
