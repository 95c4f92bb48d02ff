//! Which files hold a stage's state. A shard's state is the merge, in order, of the files in which it is live.

use serde::{Deserialize, Serialize};

use crate::{BatchClock, BatchId, Epoch, Error, LaneAttempt, ShardSet, StageId};

/// Fewer files than this are not worth a merge.
const MIN_FILES_TO_MERGE: usize = 16;
/// A key that is not in memory is looked for in each file of its shard.
const MOST_FILES_OF_A_SHARD: usize = 64;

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
    /// The part that a lane with these shards needs.
    #[must_use]
    pub fn for_shards(&self, shards: &ShardSet) -> Self {
        let files = self.files.iter().filter(|file| file.shards.overlaps(shards));
        let heads = self.heads.iter().filter(|head| head.shards.overlaps(shards));
        Self {
            files: files.map(|file| StateFile { shards: file.shards.intersection(shards), ..file.clone() }).collect(),
            heads: heads.map(|head| StateHead { shards: head.shards.intersection(shards), ..head.clone() }).collect(),
        }
    }

    pub fn add_delta(&mut self, delta: StateFile) {
        for head in &mut self.heads {
            head.shards = head.shards.without(&delta.shards);
        }
        self.heads.retain(|head| !head.shards.is_empty());
        self.heads.push(StateHead { shards: delta.shards.clone(), last_delta: delta.path.clone() });
        self.files.push(delta);
    }

    /// Says of every file that these aggregates have been added or dropped.
    pub fn note_edit<'a>(&mut self, aggregates: impl Iterator<Item = &'a String> + Clone) {
        for file in &mut self.files {
            file.edited.extend(aggregates.clone().cloned());
            file.edited.sort();
            file.edited.dedup();
        }
    }

    /// Whether `shards` have too many files to be read from them well.
    pub fn is_behind(&self, shards: &ShardSet) -> bool {
        let Some(first) = shards.iter().next() else { return false };
        self.files.iter().filter(|file| file.shards.contains(first)).count() >= MOST_FILES_OF_A_SHARD
    }

    /// The newest files of `shards`, if they are worth merging, and whether they are all of them. An older file joins
    /// only when the newer ones add up to half its size, so each row is rewritten a logarithmic number of times.
    pub fn files_to_merge(&self, shards: &ShardSet) -> Option<(Vec<StateFile>, bool)> {
        if self.files.iter().filter(|file| file.shards.overlaps(shards)).count() < MIN_FILES_TO_MERGE {
            return None;
        }
        let mut files = self.for_shards(shards).files;
        let (mut first, mut newer_bytes) = (files.len(), 0);
        while first > 0 && (files.len() - first < MIN_FILES_TO_MERGE / 2 || files[first - 1].bytes <= 2 * newer_bytes) {
            first -= 1;
            newer_bytes += files[first].bytes;
        }
        Some((files.split_off(first), first == 0))
    }

    /// Puts a finished snapshot in place of its inputs, and returns the paths that no shard needs any more. Changes
    /// nothing, and returns `None`, if an input has been replaced meanwhile.
    pub fn add_snapshot(&mut self, compaction: &Compaction, bytes: u64) -> Option<Vec<String>> {
        let place_of = |input: &StateFile| {
            self.files.iter().position(|file| file.path == input.path && input.shards.without(&file.shards).is_empty())
        };
        let places: Vec<usize> = compaction.inputs.iter().map(place_of).collect::<Option<_>>()?;
        let last = *places.last()?;
        for place in places {
            self.files[place].shards = self.files[place].shards.without(&compaction.shards);
        }
        let snapshot = StateFile::new(compaction.output_path.clone(), compaction.shards.clone(), bytes);
        self.files.insert(last + 1, snapshot);
        Some(self.files.extract_if(.., |file| file.shards.is_empty()).map(|file| file.path).collect())
    }
}

#[cfg(test)]
mod tests;
