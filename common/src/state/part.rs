//! The part of a stage's state that one lane needs, and whether its files are worth merging.

use super::{StateFile, StateHead, StateManifest};
use crate::ShardSet;

/// Fewer files than this are not worth a merge.
pub(super) const MIN_FILES_TO_MERGE: usize = 16;
/// A key that is not in memory is looked for in each file of its shard.
const MOST_FILES_OF_A_SHARD: usize = 64;

/// The files and heads of a manifest that hold any of some shards.
pub struct ManifestPart<'a> {
    shards: &'a ShardSet,
    /// Oldest first.
    files: Vec<&'a StateFile>,
    heads: Vec<&'a StateHead>,
}

impl StateManifest {
    /// A part for each of `lanes`, which share no shard. It takes one pass over the files, however many lanes there are.
    pub fn split<'a>(&'a self, lanes: impl IntoIterator<Item = &'a ShardSet>) -> Vec<ManifestPart<'a>> {
        let lanes = Vec::from_iter(lanes);
        let owners = Owners::new(&lanes);
        let files = owners.deal(&self.files, |file| &file.shards);
        let heads = owners.deal(&self.heads, |head| &head.shards);
        let part = |((shards, files), heads)| ManifestPart { shards, files, heads };
        lanes.into_iter().zip(files).zip(heads).map(part).collect()
    }

    pub fn part<'a>(&'a self, shards: &'a ShardSet) -> ManifestPart<'a> {
        self.split([shards]).remove(0)
    }
}

impl ManifestPart<'_> {
    /// With each file and head cut down to the part's shards.
    pub fn to_manifest(&self) -> StateManifest {
        let head = |head: &&StateHead| StateHead {
            shards: head.shards.intersection(self.shards),
            last_delta: head.last_delta.clone(),
        };
        StateManifest { files: self.cut_down(&self.files), heads: self.heads.iter().map(head).collect() }
    }

    /// Whether the shards have too many files to be read from them well.
    pub fn is_behind(&self) -> bool {
        let Some(first) = self.shards.iter().next() else { return false };
        self.files.iter().filter(|file| file.shards.contains(first)).count() >= MOST_FILES_OF_A_SHARD
    }

    /// The newest files, if they are worth merging, and whether they are all of them. An older file joins only when the
    /// newer ones add up to half its size, so each row is rewritten a logarithmic number of times.
    pub fn files_to_merge(&self) -> Option<(Vec<StateFile>, bool)> {
        let files = &self.files;
        if files.len() < MIN_FILES_TO_MERGE {
            return None;
        }
        let (mut first, mut newer_bytes) = (files.len(), 0);
        while first > 0 && (files.len() - first < MIN_FILES_TO_MERGE / 2 || files[first - 1].bytes <= 2 * newer_bytes) {
            first -= 1;
            newer_bytes += files[first].bytes;
        }
        Some((self.cut_down(&files[first..]), first == 0))
    }

    fn cut_down(&self, files: &[&StateFile]) -> Vec<StateFile> {
        let cut = |&StateFile { path, shards, bytes, edited }: &&StateFile| StateFile {
            path: path.clone(),
            shards: shards.intersection(self.shards),
            bytes: *bytes,
            edited: edited.clone(),
        };
        files.iter().map(cut).collect()
    }
}

struct Owners {
    lanes: usize,
    /// For each shard, its lane and the end of the run that it lies in.
    by_shard: Vec<Option<(usize, u32)>>,
}

impl Owners {
    fn new(lanes: &[&ShardSet]) -> Self {
        let mut by_shard = Vec::new();
        for (lane, shards) in lanes.iter().enumerate() {
            for &(from, until) in shards.runs() {
                by_shard.resize(by_shard.len().max(until as usize), None);
                by_shard[from as usize..until as usize].fill(Some((lane, until)));
            }
        }
        Self { lanes: lanes.len(), by_shard }
    }

    /// For each lane, the items that have any of its shards, in their order.
    fn deal<'a, T>(&self, items: &'a [T], shards_of: impl Fn(&T) -> &ShardSet) -> Vec<Vec<&'a T>> {
        let usual = items.len().div_ceil(self.lanes.max(1));
        let mut dealt: Vec<Vec<&T>> = (0..self.lanes).map(|_| Vec::with_capacity(usual)).collect();
        for item in items {
            for &(mut shard, until) in shards_of(item).runs() {
                while let Some(&owner) = self.by_shard.get(shard as usize).filter(|_| shard < until) {
                    shard = owner.map_or(shard + 1, |(_, end)| end);
                    if let Some((lane, _)) = owner
                        && !dealt[lane].last().is_some_and(|&last| std::ptr::eq(last, item))
                    {
                        dealt[lane].push(item);
                    }
                }
            }
        }
        dealt
    }
}
