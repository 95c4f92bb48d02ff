//! Cuts some shards' hashes into ranges that each take about the same memory. Nothing says beforehand what a range
//! holds, so each width follows from what the last one took, and a range that does not fit is tried again narrower.

use std::ops::RangeInclusive;

use datafusion::error::DataFusionError;
use tranche_common::{ErrorKind, ShardId, ShardSet};

use super::stage::KeyedStage;
use crate::error::{OutOfMemory, SqlResult, carried, carry};
use crate::operators::interface::Allowance;
use crate::shard::shard_of_hash;

pub(super) const ALL_HASHES: u128 = 1 << 64;
/// A range as narrow as this is large only for a few large keys, and may take all the memory that is free.
const NARROW: u128 = ALL_HASHES >> 14;
/// A pass may always take this much, so that it goes on while others hold the budget.
const LEAST_BYTES: u64 = 4 << 20;

/// The keys whose hashes are in `hashes`, and belong to `shards`.
#[derive(Clone, Debug)]
pub(super) struct KeyRange {
    pub hashes: RangeInclusive<u64>,
    pub shards: ShardSet,
}

impl KeyRange {
    pub fn of_shards(shards: ShardSet) -> Self {
        Self { hashes: 0..=u64::MAX, shards }
    }
}

pub(super) struct Ranges {
    stage: KeyedStage,
    shards: ShardSet,
    /// The first hash that is still to come, and the end of them all.
    from: u128,
    end: u128,
    width: u128,
    /// What a range should take.
    target: u64,
}

impl Ranges {
    pub fn new(stage: &KeyedStage, shards: ShardSet, width: u128, target: u64) -> Self {
        // With no key, every row has the hash 0.
        let end = if stage.operator.has_keys() { ALL_HASHES } else { 1 };
        let mut ranges = Self { stage: stage.clone(), shards, from: 0, end, width: width.clamp(1, end), target };
        ranges.skip_other_shards();
        ranges
    }

    /// The width at which `bytes` in `shards` of `shard_count` make ranges of `target`.
    pub fn width_for(bytes: u64, shards: &ShardSet, shard_count: u32, target: u64) -> u128 {
        let span = ALL_HASHES * shards.len() as u128 / u128::from(shard_count);
        if bytes <= target { ALL_HASHES } else { span * u128::from(target) / u128::from(bytes) }
    }

    pub fn width(&self) -> u128 {
        self.width
    }

    /// The range to work on, until [`Self::advance`] or [`Self::narrow`], and the memory for it.
    pub fn current(&self) -> Option<(KeyRange, Allowance)> {
        let hashes = (self.from < self.end).then(|| self.from as u64..=(self.until() - 1) as u64)?;
        let [first, last] = [hashes.start(), hashes.end()].map(|&hash| self.shard_of(hash));
        let shards = self.shards.iter().filter(|shard| (first..=last).contains(shard)).collect();
        let most = self.target.saturating_mul(2);
        let bounds = match self.width {
            ..=NARROW => LEAST_BYTES..=u64::MAX,
            _ => LEAST_BYTES.min(most)..=most,
        };
        Some((KeyRange { hashes, shards }, Allowance::new(self.stage.reserve(), bounds)))
    }

    /// The range is done, and took `peak` bytes.
    pub fn advance(&mut self, peak: u64) {
        let [first, last] = [self.from, self.until() - 1].map(|hash| self.shard_of(hash as u64));
        // A range with fewer keys than its width allows says only whether it was too wide.
        let is_full =
            self.from + self.width <= self.end && (first.0..=last.0).all(|n| self.shards.contains(ShardId(n)));
        let most = if is_full || peak <= self.target / 8 { self.width * 4 } else { self.width };
        let fitting = self.width.saturating_mul(self.target.into()).checked_div(peak.into()).unwrap_or(most);
        self.from = self.until();
        self.width = fitting.clamp(self.width / 2, most).clamp(1, self.end);
        self.skip_other_shards();
    }

    /// The range has failed with `error`. Gives that back, unless it only needs to be narrower.
    pub fn narrow(&mut self, error: DataFusionError, key: impl FnOnce() -> Option<String>) -> SqlResult<()> {
        let Some(OutOfMemory { error: cause, wanted }) = carried(&error) else { return Err(error) };
        if self.width > 1 {
            self.width = (self.width / if self.width > NARROW { 4 } else { 64 }).max(1);
            return Ok(());
        }
        let key = key().map_or("one key".to_owned(), |key| format!("the key {key}"));
        let subject = if self.stage.operator.has_keys() { key } else { "a query with no key".to_owned() };
        let kind = if *wanted > self.stage.memory.limit() { ErrorKind::Fatal } else { ErrorKind::Retry };
        let error = cause.clone().with_kind(kind).context(format_args!("the state of {subject} must fit in memory"));
        Err(carry(error.remedy(
            "raise --memory, or keep less for each key: with more keys, a window, or approx_distinct in place of \
             count(DISTINCT); the checkpoint is whole",
        )))
    }

    fn until(&self) -> u128 {
        (self.from + self.width).min(self.end)
    }

    fn shard_of(&self, hash: u64) -> ShardId {
        ShardId(shard_of_hash(hash, self.stage.shard_count))
    }

    fn skip_other_shards(&mut self) {
        if self.from < self.end {
            let (at, count) = (self.shard_of(self.from as u64), u128::from(self.stage.shard_count));
            let first_hash = |shard: ShardId| (ALL_HASHES * u128::from(shard.0)).div_ceil(count);
            let next = self.shards.iter().find(|&shard| shard >= at);
            self.from = next.map_or(self.end, |shard| first_hash(shard).max(self.from));
        }
    }
}
