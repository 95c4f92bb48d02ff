//! Sets of key groups, kept as runs so that plans and journal entries stay short.

use serde::{Deserialize, Serialize};

/// One of a job's fixed number of key groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ShardId(pub u32);

/// Sorted half-open runs that neither touch nor overlap, so equal sets have equal bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ShardSet(Vec<(u32, u32)>);

impl ShardSet {
    pub fn all(count: u32) -> Self {
        (0..count).map(ShardId).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = ShardId> + '_ {
        self.0.iter().flat_map(|&(from, until)| (from..until).map(ShardId))
    }

    pub(crate) fn runs(&self) -> &[(u32, u32)] {
        &self.0
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|&(from, until)| (until - from) as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, shard: ShardId) -> bool {
        let run = self.0.partition_point(|&(_, until)| until <= shard.0);
        self.0.get(run).is_some_and(|&(from, _)| from <= shard.0)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().any(|ours| other.0.iter().any(|theirs| ours.0 < theirs.1 && theirs.0 < ours.1))
    }

    /// The size of the intersection.
    pub fn shared_len(&self, other: &Self) -> usize {
        let pairs = self.0.iter().flat_map(|ours| other.0.iter().map(move |theirs| (ours, theirs)));
        pairs.map(|(ours, theirs)| ours.1.min(theirs.1).saturating_sub(ours.0.max(theirs.0)) as usize).sum()
    }

    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        let pairs = self.0.iter().flat_map(|ours| other.0.iter().map(move |theirs| (ours, theirs)));
        let runs = pairs.map(|(ours, theirs)| (ours.0.max(theirs.0), ours.1.min(theirs.1)));
        Self(runs.filter(|(from, until)| from < until).collect())
    }

    #[must_use]
    pub fn without(&self, other: &Self) -> Self {
        self.iter().filter(|&shard| !other.contains(shard)).collect()
    }
}

impl FromIterator<ShardId> for ShardSet {
    fn from_iter<I: IntoIterator<Item = ShardId>>(shards: I) -> Self {
        let mut numbers: Vec<u32> = shards.into_iter().map(|shard| shard.0).collect();
        numbers.sort_unstable();
        let mut runs: Vec<(u32, u32)> = Vec::new();
        for number in numbers {
            match runs.last_mut() {
                Some((_, until)) if number <= *until => *until = number + 1,
                _ => runs.push((number, number + 1)),
            }
        }
        Self(runs)
    }
}
