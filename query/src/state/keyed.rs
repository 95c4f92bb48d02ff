//! State that no watermark bounds: running aggregates, and the keys that a DISTINCT with no event time has seen.
//!
//! A key expires at an exact moment, but leaves memory only at the next sweep. A logged row that finds its key new or
//! expired says that it *starts over*, so a replay ignores the key's earlier rows without knowing any clock.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter_record_batch, take_arrays};
use arrow::datatypes::Int64Type;

use super::groups::{Accumulators, Groups, results_of_nothing};
use super::keys::KeyIndex;
use super::{Parcels, Step, Store, logged_rows};
use crate::batch::{STATE_BATCH_ROWS, assemble, repeated, slices};
use crate::error::SqlResult;
use crate::plan::operator::{Emit, Operator};
use crate::window::Progress;

pub(super) struct Keyed {
    operator: Arc<Operator>,
    keys: KeyIndex,
    accumulators: Accumulators,
    lives: Lives,
    rows_since_sweep: usize,
    swept_at: i64,
}

/// What is known of each key's present life, by the key's number.
#[derive(Default)]
struct Lives {
    /// The time of the last batch that had the key.
    seen: Vec<i64>,
    /// False only in a snapshot of part of a log, whose older part has the beginning.
    began_here: Vec<bool>,
    /// An accumulator cannot be cleared, so a key that starts over gets a new one. Empty until that first happens.
    slots: Vec<usize>,
    slot_count: usize,
}

impl Lives {
    fn is_alive(&self, key: usize, ttl: Option<i64>, progress: Progress) -> bool {
        self.seen.get(key).is_some_and(|&seen| ttl.is_none_or(|ttl| seen.saturating_add(ttl) > progress.now))
    }

    fn slot(&self, key: usize) -> usize {
        self.slots.get(key).copied().unwrap_or(key)
    }

    /// Makes room for keys that the index has just numbered. They are dead until they are noted.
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

const NEVER: i64 = i64::MIN;

impl Keyed {
    pub fn new(operator: &Arc<Operator>) -> SqlResult<Self> {
        let (keys, accumulators) = (KeyIndex::new(&operator.keys)?, Accumulators::new(operator)?);
        Ok(Self {
            operator: operator.clone(),
            keys,
            accumulators,
            lives: Lives::default(),
            rows_since_sweep: 0,
            swept_at: NEVER,
        })
    }

    /// Adds rows of this batch. Gives them as they are to be logged, and the slot of each.
    fn add(
        &mut self,
        (keys, states): (&[ArrayRef], &[ArrayRef]),
        rows: usize,
        progress: Progress,
    ) -> SqlResult<(RecordBatch, Vec<usize>)> {
        let (groups, len) = self.keys.intern(keys, rows)?;
        self.lives.grow(len);
        let (mut starts_over, mut slots) = (Vec::with_capacity(rows), Vec::with_capacity(rows));
        for &key in groups {
            let is_first = self.lives.seen[key] == NEVER || !self.lives.is_alive(key, self.operator.ttl, progress);
            slots.push(self.lives.note(key, progress.now, is_first, !states.is_empty()));
            starts_over.push(is_first);
        }
        self.accumulators.merge((keys, states), &slots, self.lives.slot_count)?;
        self.rows_since_sweep += rows;
        let leading = [repeated(progress.now, rows), Arc::new(BooleanArray::from(starts_over))];
        let columns = leading.into_iter().chain(keys.iter().chain(states).cloned());
        Ok((assemble(&self.operator.working_log_schema(), columns, rows)?, slots))
    }

    fn first_rows(&mut self, parcels: Parcels, step: &mut Step) -> SqlResult<Vec<RecordBatch>> {
        let (operator, mut output) = (self.operator.clone(), Vec::new());
        for parcel in parcels {
            let parcel = &parcel?;
            let (keys, _) = operator.split(parcel, 0);
            step.reserve(self.bytes() + self.growth_bytes(parcel.num_rows()))?;
            let (delta, _) = self.add((keys, &[]), parcel.num_rows(), step.progress)?;
            let is_first = delta.column(1).as_boolean();
            output.push(filter_record_batch(&operator.result(parcel.columns(), parcel.num_rows())?, is_first)?);
            // A duplicate matters only in that it puts off the key's expiry.
            step.log_copy(&if operator.ttl.is_some() {
                delta.clone()
            } else {
                filter_record_batch(&delta, is_first)?
            })?;
            step.reserve(self.bytes())?;
        }
        Ok(output)
    }

    fn aggregate(&mut self, parcels: Parcels, step: &mut Step) -> SqlResult<Vec<RecordBatch>> {
        let (operator, held) = (self.operator.clone(), self.bytes());
        let mut touched = Groups::new(&operator)?;
        for parcel in parcels {
            let parcel = &parcel?;
            touched.merge(parcel, 0)?;
            step.reserve(held + touched.bytes())?;
        }
        let (rows, mut output) = (touched.len(), Vec::new());
        if rows > 0 {
            let partials = assemble(&operator.working_parcel_schema(), touched.into_partials()?, rows)?;
            for piece in slices(&partials, STATE_BATCH_ROWS) {
                let (keys, states) = operator.split(&piece, 0);
                step.reserve(self.bytes() + self.growth_bytes(piece.num_rows()))?;
                let (delta, slots) = self.add((keys, states), piece.num_rows(), step.progress)?;
                step.log(&delta)?;
                if operator.emit == Emit::Updates {
                    let values = self.accumulators.values(Some(&slots))?;
                    step.hold(&values.columns);
                    output.push(step.output(&operator, keys, values, slots.len())?);
                }
                step.reserve(self.bytes())?;
            }
        }
        if operator.emit == Emit::AllGroups { self.all_groups(step) } else { Ok(output) }
    }

    fn alive(&self, progress: Progress) -> impl Iterator<Item = usize> + '_ {
        (0..self.keys.len()).filter(move |&key| self.lives.is_alive(key, self.operator.ttl, progress))
    }

    fn all_groups(&mut self, step: &mut Step) -> SqlResult<Vec<RecordBatch>> {
        let alive: Vec<usize> = self.alive(step.progress).collect();
        if alive.is_empty() && self.operator.keys.is_empty() {
            return Ok(vec![self.operator.result(&results_of_nothing(&self.operator)?, 1)?]);
        }
        let results = alive.chunks(STATE_BATCH_ROWS).map(|keys| {
            let slots: Vec<usize> = keys.iter().map(|&key| self.lives.slot(key)).collect();
            let (keys, values) = (self.keys.keys(keys)?, self.accumulators.values(Some(&slots))?);
            step.hold(&keys);
            step.hold(&values.columns);
            step.reserve(self.bytes())?;
            step.output(&self.operator, &keys, values, slots.len())
        });
        results.collect()
    }

    /// Looks for dead keys as often as the rows that have come, or the time that has passed, pay for, and rebuilds
    /// the table once a quarter of it is dead.
    fn sweep(&mut self, progress: Progress) -> SqlResult<()> {
        let Some(ttl) = self.operator.ttl else { return Ok(()) };
        if self.rows_since_sweep * 4 < self.keys.len() && self.swept_at.saturating_add(ttl / 2) > progress.now {
            return Ok(());
        }
        if self.alive(progress).count() * 4 < self.lives.slot_count * 3 {
            let old = std::mem::replace(self, Self::new(&self.operator)?);
            Box::new(old).export(Some(progress))?.iter().try_for_each(|logged| self.replay(logged, i64::MIN))?;
        }
        (self.rows_since_sweep, self.swept_at) = (0, progress.now);
        Ok(())
    }
}

impl Store for Keyed {
    fn replay(&mut self, logged: &RecordBatch, _: i64) -> SqlResult<()> {
        let (seen, starts_over) = (logged.column(0).as_primitive::<Int64Type>(), logged.column(1).as_boolean());
        let (keys, states) = self.operator.split(logged, 2);
        let (groups, len) = self.keys.intern(keys, logged.num_rows())?;
        self.lives.grow(len);
        let slots = groups
            .iter()
            .enumerate()
            .map(|(row, &key)| self.lives.note(key, seen.value(row), starts_over.value(row), !states.is_empty()));
        let slots: Vec<usize> = slots.collect();
        self.rows_since_sweep += slots.len();
        self.accumulators.merge((keys, states), &slots, self.lives.slot_count)
    }

    fn advance(&mut self, parcels: Parcels, step: &mut Step) -> SqlResult<Vec<RecordBatch>> {
        let output = match self.operator.emit {
            Emit::FirstRows => self.first_rows(parcels, step)?,
            _ => self.aggregate(parcels, step)?,
        };
        if step.ends_batch {
            self.sweep(step.progress)?;
        }
        Ok(output)
    }

    fn export(self: Box<Self>, forget: Option<Progress>) -> SqlResult<Vec<RecordBatch>> {
        let rows = self.keys.len();
        let is_kept = |key| forget.is_none_or(|progress| self.lives.is_alive(key, self.operator.ttl, progress));
        let kept = BooleanArray::from(BooleanBuffer::collect_bool(rows, is_kept));
        if kept.true_count() == 0 {
            return Ok(Vec::new());
        }
        let Self { operator, keys, accumulators, lives, .. } = *self;
        let mut columns: Vec<ArrayRef> =
            vec![Arc::new(Int64Array::from(lives.seen)), Arc::new(BooleanArray::from(lives.began_here))];
        columns.extend(keys.into_keys()?);
        let mut states = accumulators.into_states()?;
        if !lives.slots.is_empty() {
            states =
                take_arrays(&states, &Int64Array::from_iter_values(lives.slots.iter().map(|&slot| slot as i64)), None)?;
        }
        let all = assemble(&operator.working_log_schema(), columns.into_iter().chain(states), rows)?;
        Ok(logged_rows(&filter_record_batch(&all, &kept)?))
    }

    fn bytes(&mut self) -> usize {
        self.keys.bytes() + self.accumulators.bytes() + self.lives.bytes()
    }

    fn growth_bytes(&self, rows: usize) -> usize {
        self.keys.growth_bytes(rows)
    }

    fn keys(&self) -> usize {
        self.keys.len()
    }
}
