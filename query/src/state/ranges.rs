//! Cuts some shards' hashes into ranges that each take about the same memory. Nothing says beforehand what a range
//! holds, so each width follows from what the last one took, and a range that does not fit is tried again narrower.
//! If it is narrow already, and the operator allows, it goes in [`Part`]s.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::error::DataFusionError;
use tranche_common::{ErrorKind, ShardId, ShardSet};

use super::part::Part;
use super::stage::KeyedStage;
use crate::batch::take_rows;
use crate::error::{OutOfMemory, SqlResult, carried, carry};
use crate::operators::interface::{Allowance, ValueSets};
use crate::shard::shard_of_hash;

pub(super) const ALL_HASHES: u128 = 1 << 64;
/// A range as narrow as this is large only for a few large keys, and may take all the memory that is free.
const NARROW: u128 = ALL_HASHES >> 14;
/// A range that is still too large with so few of its values is large for another reason.
const LEAST_PART: u128 = ALL_HASHES >> 10;
/// A pass may always take this much, so that it goes on while others hold the budget.
const LEAST_BYTES: u64 = 4 << 20;

/// The keys whose hashes are in `hashes`, and belong to `shards`.
#[derive(Clone)]
pub(super) struct KeyRange {
    pub hashes: RangeInclusive<u64>,
    pub shards: ShardSet,
    /// Absent if they have all their values.
    pub part: Option<Part>,
}

impl KeyRange {
    pub fn of_shards(shards: ShardSet, shard_count: u32) -> Self {
        let (first, last) = (shards.iter().next().map_or(0, |of| of.0), shards.iter().last().map_or(0, |of| of.0));
        let hashes = first_hash(first, shard_count) as u64..=(first_hash(last + 1, shard_count) - 1) as u64;
        Self { hashes, shards, part: None }
    }

    pub fn contains(&self, hash: u64, shard_count: u32) -> bool {
        self.hashes.contains(&hash) && self.shards.contains(ShardId(shard_of_hash(hash, shard_count)))
    }

    /// These `rows` of `batch`, which ascend, with only the range's values.
    pub fn take(&self, batch: &RecordBatch, rows: Vec<u32>) -> SqlResult<RecordBatch> {
        let taken = if rows.len() == batch.num_rows() { batch.clone() } else { take_rows(batch, &rows.into())? };
        self.part.as_ref().map_or(Ok(taken.clone()), |part| part.keep(&taken))
    }
}

pub(super) struct Ranges {
    stage: KeyedStage,
    shards: ShardSet,
    /// The first hash that is still to come, and the end of them all.
    from: u128,
    end: u128,
    width: u128,
    /// What a range should take. Absent if there must be only one.
    target: Option<u64>,
    sets: Option<Arc<dyn ValueSets>>,
    /// The first hash of the current range's values that is still to come.
    part_from: u128,
    part_width: u128,
}

impl Ranges {
    pub fn new(stage: &KeyedStage, shards: ShardSet, width: u128, target: u64) -> Self {
        // With no key, every row has the hash 0.
        let end = if stage.operator.has_keys() { ALL_HASHES } else { 1 };
        let mut ranges = Self {
            stage: stage.clone(),
            shards,
            from: 0,
            end,
            width: width.clamp(1, end),
            target: Some(target),
            sets: stage.operator.value_sets(),
            part_from: 0,
            part_width: ALL_HASHES,
        };
        ranges.skip_other_shards();
        ranges
    }

    /// One range for all of `shards`, which may take all the memory that is free.
    pub fn single(stage: &KeyedStage, shards: ShardSet) -> Self {
        Self { target: None, sets: None, ..Self::new(stage, shards, ALL_HASHES, 0) }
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
        let bounds = match self.target.map(|target| target.saturating_mul(2)) {
            Some(most) if self.width > NARROW => LEAST_BYTES.min(most)..=most,
            // Later parts are about as large as the first, whose rows have been logged.
            Some(most) if self.part_from > 0 => most.max(LEAST_BYTES).saturating_mul(2)..=u64::MAX,
            Some(most) if self.has_smaller_part() => LEAST_BYTES..=most.max(LEAST_BYTES),
            _ => LEAST_BYTES..=u64::MAX,
        };
        let sets = self.sets.clone().filter(|_| self.part_width < ALL_HASHES);
        let part = sets.map(|sets| Part { sets, hashes: self.part_from as u64..=(self.part_until() - 1) as u64 });
        let allowance = Allowance::new(self.stage.reserve(), bounds);
        Some((
            KeyRange { hashes, shards, part },
            if self.target.is_none() { allowance.displacing() } else { allowance },
        ))
    }

    /// The range is done, and took `peak` bytes.
    pub fn advance(&mut self, peak: u64) {
        self.part_from = self.part_until() % ALL_HASHES;
        if self.part_from > 0 {
            return;
        }
        let [first, last] = [self.from, self.until() - 1].map(|hash| self.shard_of(hash as u64));
        // A range with fewer keys than its width allows says only whether it was too wide.
        let is_full =
            self.from + self.width <= self.end && (first.0..=last.0).all(|n| self.shards.contains(ShardId(n)));
        let target = self.target.unwrap_or(u64::MAX);
        let most = if is_full || peak <= target / 8 { self.width * 4 } else { self.width };
        let fitting = self.width.saturating_mul(target.into()).checked_div(peak.into()).unwrap_or(most);
        (self.from, self.part_width) = (self.until(), ALL_HASHES);
        self.width = fitting.clamp(self.width / 2, most).clamp(1, self.end);
        self.skip_other_shards();
    }

    /// The range has failed with `error`. Gives that back, unless it only needs to be narrower.
    pub fn narrow(&mut self, error: DataFusionError, key: impl FnOnce() -> Option<String>) -> SqlResult<()> {
        let Some(OutOfMemory { error: cause, wanted }) = carried(&error) else { return Err(error) };
        if self.has_smaller_part() {
            self.part_width /= 4;
            return Ok(());
        }
        if self.target.is_some() && self.width > 1 && self.part_from == 0 {
            self.width = (self.width / if self.width > NARROW { 4 } else { 64 }).max(1);
            self.part_width = ALL_HASHES;
            return Ok(());
        }
        let kind = match self.stage.memory.limit() {
            limit if *wanted > limit => ErrorKind::Fatal,
            // So much comes free as other lanes end, whatever state they keep.
            limit if *wanted <= limit / 3 && self.target.is_none() => ErrorKind::Outage,
            _ => ErrorKind::Retry,
        };
        let error = cause.clone().with_kind(kind);
        if self.target.is_none() {
            return Err(carry(error.context("all the state that this batch touches must fit in memory").remedy(
                "raise --memory, and lower max_batch_records for later batches: a later step picks rows by their order \
                 and another shuffle follows that, so the batch cannot go in passes; the checkpoint is whole",
            )));
        }
        let key = key().map_or("one key".to_owned(), |key| format!("the key {key}"));
        let subject = if self.stage.operator.has_keys() { key } else { "a query with no key".to_owned() };
        Err(carry(error.context(format_args!("the state of {subject} must fit in memory")).remedy(
            "raise --memory, or keep less for each key: with more keys, a window, or an approximate aggregate such as \
             approx_median; the checkpoint is whole",
        )))
    }

    fn has_smaller_part(&self) -> bool {
        self.sets.is_some() && self.width <= NARROW && self.part_from == 0 && self.part_width > LEAST_PART
    }

    fn part_until(&self) -> u128 {
        self.part_from + self.part_width
    }

    fn until(&self) -> u128 {
        (self.from + self.width).min(self.end)
    }

    fn shard_of(&self, hash: u64) -> ShardId {
        ShardId(shard_of_hash(hash, self.stage.shard_count))
    }

    fn skip_other_shards(&mut self) {
        if self.from < self.end {
            let (at, count) = (self.shard_of(self.from as u64), self.stage.shard_count);
            let next = self.shards.iter().find(|&shard| shard >= at);
            self.from = next.map_or(self.end, |shard| first_hash(shard.0, count).max(self.from));
        }
    }
}

fn first_hash(shard: u32, shard_count: u32) -> u128 {
    (ALL_HASHES * u128::from(shard)).div_ceil(shard_count.into())
}
