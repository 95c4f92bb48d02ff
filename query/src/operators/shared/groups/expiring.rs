//! Groups that no watermark bounds, and that expire after `state_ttl` of batch time.
//!
//! A key expires at an exact moment, but leaves memory only at the next sweep. A logged row that finds its key new or
//! expired says that it *starts over*, so a replay ignores the key's earlier rows without knowing any clock.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter_record_batch, take_arrays};

use crate::batch::{STATE_BATCH_ROWS, repeated, slices};
use crate::error::SqlResult;
use crate::operators::interface::{KeyedLayout, KeyedRows, Leading, OperatorClock};
use crate::operators::shared::accumulators::{Accumulators, AggregateResults, GroupBy};
use crate::operators::shared::keys::KeyIndex;

/// The time of the last batch that had the key.
pub(crate) const SEEN: Leading = Leading::Time("seen");
pub(crate) const STARTS_OVER: Leading = Leading::Flag("starts_over");

const NEVER: i64 = i64::MIN;

pub(crate) struct ExpiringGroups {
    group_by: Arc<GroupBy>,
    log: KeyedLayout,
    /// In microseconds.
    ttl: Option<i64>,
    keys: KeyIndex,
    accumulators: Accumulators,
    lifetimes: KeyLifetimes,
    rows_since_sweep: usize,
    swept_at: i64,
}

/// What is known of each key since it last started over, by the key's number.
#[derive(Default)]
struct KeyLifetimes {
    /// The time of the last batch that had the key.
    seen: Vec<i64>,
    /// False only in a snapshot of part of a log, whose older part has the beginning.
    began_here: Vec<bool>,
    /// An accumulator cannot be cleared, so a key that starts over gets a new one. Empty until that first happens.
    slots: Vec<usize>,
    slot_count: usize,
}

impl KeyLifetimes {
    fn is_alive(&self, key: usize, ttl: Option<i64>, clock: OperatorClock) -> bool {
        self.seen.get(key).is_some_and(|&seen| ttl.is_none_or(|ttl| seen.saturating_add(ttl) > clock.now))
    }

    fn slot(&self, key: usize) -> usize {
        self.slots.get(key).copied().unwrap_or(key)
    }

    /// Makes room for keys that the index has just numbered. They are dead until [`Self::note`] is given a row of
    /// theirs.
    fn grow(&mut self, keys: usize) {
        let added = keys - self.began_here.len();
        if !self.slots.is_empty() {
            self.slots.extend(self.slot_count..self.slot_count + added);
        }
        self.slot_count += added;
        self.seen.resize(keys, NEVER);
        self.began_here.resize(keys, false);
    }

    /// Records a row of `key`, and gives the slot that it adds to.
    fn note(&mut self, key: usize, seen: i64, starts_over: bool, has_values: bool) -> usize {
        if starts_over {
            if has_values && self.seen[key] != NEVER {
                if self.slots.is_empty() {
                    self.slots.extend(0..self.seen.len());
                }
                self.slots[key] = self.slot_count;
                self.slot_count += 1;
            }
            self.began_here[key] = true;
        }
        self.seen[key] = seen;
        self.slot(key)
    }

    fn bytes(&self) -> usize {
        8 * (self.seen.capacity() + self.slots.capacity()) + self.began_here.capacity()
    }
}

impl ExpiringGroups {
    pub fn log_layout(group_by: &GroupBy) -> KeyedLayout {
        group_by.layout(&[SEEN, STARTS_OVER])
    }

    /// As [`Operator::alive_after`](crate::operators::interface::Operator::alive_after).
    pub fn alive_after(ttl: Option<i64>, clock: OperatorClock) -> Option<(Leading, i64)> {
        Some((SEEN, clock.now.saturating_sub(ttl?)))
    }

    /// `log` is from [`Self::log_layout`].
    pub fn new(group_by: &Arc<GroupBy>, log: &KeyedLayout, ttl: Option<i64>) -> SqlResult<Self> {
        Ok(Self {
            group_by: group_by.clone(),
            log: log.clone(),
            ttl,
            keys: KeyIndex::new(&group_by.keys)?,
            accumulators: Accumulators::new(group_by)?,
            lifetimes: KeyLifetimes::default(),
            rows_since_sweep: 0,
            swept_at: NEVER,
        })
    }

    /// Adds partial results of this batch. Gives them as they are to be logged, and the slot of each.
    pub fn add(&mut self, partials: KeyedRows, clock: OperatorClock) -> SqlResult<(RecordBatch, Vec<usize>)> {
        let KeyedRows { keys, values: states, len: rows } = partials;
        let (groups, len) = self.keys.intern(keys, rows)?;
        self.lifetimes.grow(len);
        let (mut starts_over, mut slots) = (Vec::with_capacity(rows), Vec::with_capacity(rows));
        for &key in groups {
            let is_first = self.lifetimes.seen[key] == NEVER || !self.lifetimes.is_alive(key, self.ttl, clock);
            slots.push(self.lifetimes.note(key, clock.now, is_first, !states.is_empty()));
            starts_over.push(is_first);
        }
        self.accumulators.merge(partials, &slots, self.lifetimes.slot_count)?;
        self.rows_since_sweep += rows;
        let leading = [repeated(clock.now, rows), Arc::new(BooleanArray::from(starts_over))];
        let columns = leading.into_iter().chain(keys.iter().chain(states).cloned());
        Ok((self.log.assemble(columns, rows)?, slots))
    }

    /// The results in `slots`, which are from [`Self::add`].
    pub fn results(&mut self, slots: &[usize]) -> SqlResult<AggregateResults> {
        self.accumulators.results(Some(slots))
    }

    /// The numbers of the keys that have not expired.
    pub fn alive(&self, clock: OperatorClock) -> impl Iterator<Item = usize> + '_ {
        (0..self.keys.len()).filter(move |&key| self.lifetimes.is_alive(key, self.ttl, clock))
    }

    /// The key columns and the results of the keys with these numbers.
    pub fn keys_and_results(&mut self, keys: &[usize]) -> SqlResult<(Vec<ArrayRef>, AggregateResults)> {
        let slots: Vec<usize> = keys.iter().map(|&key| self.lifetimes.slot(key)).collect();
        Ok((self.keys.keys(keys)?, self.results(&slots)?))
    }

    /// Looks for dead keys as often as the rows that have come, or the time that has passed, pay for, and rebuilds
    /// the table once a quarter of it is dead.
    pub fn sweep(&mut self, clock: OperatorClock) -> SqlResult<()> {
        let Some(ttl) = self.ttl else { return Ok(()) };
        if self.rows_since_sweep * 4 < self.keys.len() && self.swept_at.saturating_add(ttl / 2) > clock.now {
            return Ok(());
        }
        if self.alive(clock).count() * 4 < self.lifetimes.slot_count * 3 {
            let old = std::mem::replace(self, Self::new(&self.group_by, &self.log, self.ttl)?);
            old.export(Some(clock))?.iter().try_for_each(|logged| self.replay(logged))?;
        }
        (self.rows_since_sweep, self.swept_at) = (0, clock.now);
        Ok(())
    }

    pub fn replay(&mut self, logged: &RecordBatch) -> SqlResult<()> {
        let (seen, starts_over) = (self.log.times(logged, SEEN), self.log.flags(logged, STARTS_OVER));
        let partials @ KeyedRows { keys, values: states, len: rows } = self.log.rows(logged);
        let (groups, len) = self.keys.intern(keys, rows)?;
        self.lifetimes.grow(len);
        let slots = groups
            .iter()
            .enumerate()
            .map(|(row, &key)| self.lifetimes.note(key, seen.value(row), starts_over.value(row), !states.is_empty()));
        let slots: Vec<usize> = slots.collect();
        self.rows_since_sweep += slots.len();
        self.accumulators.merge(partials, &slots, self.lifetimes.slot_count)
    }

    /// Every key as rows to log, without those that have expired at `forget`.
    pub fn export(self, forget: Option<OperatorClock>) -> SqlResult<Vec<RecordBatch>> {
        let rows = self.keys.len();
        let is_kept = |key| forget.is_none_or(|clock| self.lifetimes.is_alive(key, self.ttl, clock));
        let kept = BooleanArray::from(BooleanBuffer::collect_bool(rows, is_kept));
        if kept.true_count() == 0 {
            return Ok(Vec::new());
        }
        let Self { log, keys, accumulators, lifetimes, .. } = self;
        let mut columns: Vec<ArrayRef> =
            vec![Arc::new(Int64Array::from(lifetimes.seen)), Arc::new(BooleanArray::from(lifetimes.began_here))];
        columns.extend(keys.into_keys()?);
        let mut states = accumulators.into_states()?;
        if !lifetimes.slots.is_empty() {
            let slots = Int64Array::from_iter_values(lifetimes.slots.iter().map(|&slot| slot as i64));
            states = take_arrays(&states, &slots, None)?;
        }
        let all = log.assemble(columns.into_iter().chain(states), rows)?;
        Ok(slices(&filter_record_batch(&all, &kept)?, STATE_BATCH_ROWS).collect())
    }

    pub fn bytes(&mut self) -> usize {
        self.keys.bytes() + self.accumulators.bytes() + self.lifetimes.bytes()
    }

    pub fn growth_bytes(&self, rows: usize) -> usize {
        self.keys.growth_bytes(rows) + self.accumulators.growth_bytes(rows)
    }

    /// Keys that have expired count until they are swept.
    pub fn len(&self) -> usize {
        self.keys.len()
    }
}
