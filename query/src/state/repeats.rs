//! The state of a DISTINCT that the watermark bounds: the event times at which each key has been seen.
//!
//! A row is a repeat if an earlier one had its key, at a time within `reach` of its own. A time is forgotten only when
//! every row within its reach would be late, so forgetting decides nothing, and neither do the batches.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;

use super::keys::KeyIndex;
use super::{Parcels, Step, Store};
use crate::batch::{STATE_BATCH_ROWS, assemble, int64s, repeated};
use crate::error::SqlResult;
use crate::plan::operator::Operator;
use crate::window::Progress;

/// What the tree spends on a time.
const EARLIER_BYTES: usize = 32;

pub(super) struct Repeats {
    operator: Arc<Operator>,
    keys: KeyIndex,
    times: Times,
    /// The time of the latest batch. Nothing here depends on it, but the log has a column for it.
    seen: i64,
    rows_since_sweep: usize,
    swept_at: i64,
}

/// A time is left out if the two beside it reach all that it would, so a busy key needs few.
#[derive(Default)]
struct Times {
    reach: u64,
    /// By the key's number.
    latest: Vec<Option<i64>>,
    /// A key's number, and one of its other times.
    earlier: BTreeSet<(usize, i64)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sighting {
    First,
    /// A repeat that reaches times that no row before it did, so it has to be logged.
    Further,
    Known,
}

impl Times {
    fn at_or_before(&self, key: usize, time: i64) -> Option<i64> {
        self.earlier.range((key, i64::MIN)..=(key, time)).next_back().map(|&(_, time)| time)
    }

    fn leave_no_gap(&self, before: Option<i64>, after: i64) -> bool {
        before.is_some_and(|before| before.abs_diff(after) <= self.reach.saturating_mul(2))
    }

    fn note(&mut self, key: usize, time: i64) -> Sighting {
        let neighbours = match self.latest[key] {
            Some(latest) if time == latest => return Sighting::Known,
            Some(latest) if time < latest => {
                let before = self.at_or_before(key, time);
                let after = self.earlier.range((key, time)..(key, latest)).next().map_or(latest, |&(_, time)| time);
                if before == Some(time) || self.leave_no_gap(before, after) {
                    return Sighting::Known;
                }
                self.earlier.insert((key, time));
                [before, Some(after)]
            }
            latest => {
                if let Some(latest) = latest
                    && !self.leave_no_gap(self.at_or_before(key, latest), time)
                {
                    self.earlier.insert((key, latest));
                }
                self.latest[key] = Some(time);
                [latest, None]
            }
        };
        let is_repeat = neighbours.into_iter().flatten().any(|other| other.abs_diff(time) <= self.reach);
        if is_repeat { Sighting::Further } else { Sighting::First }
    }

    /// Whether a row that is not late can be within reach of `time`.
    fn matters(&self, time: i64, closed: i64) -> bool {
        time.saturating_add_unsigned(self.reach) >= closed
    }

    /// Those that matter, with their keys. Each key's latest comes after its others.
    fn kept(&self, closed: i64) -> impl Iterator<Item = (usize, i64)> + '_ {
        let latest = self.latest.iter().enumerate().filter_map(|(key, &time)| Some((key, time?)));
        self.earlier.iter().copied().chain(latest).filter(move |&(_, time)| self.matters(time, closed))
    }

    fn len(&self) -> usize {
        self.latest.len() + self.earlier.len()
    }
}

impl Repeats {
    pub fn new(operator: &Arc<Operator>) -> SqlResult<Self> {
        let reach = operator.timing.as_ref().and_then(|timing| timing.reach).unwrap_or(0).unsigned_abs();
        let (keys, times) = (KeyIndex::new(&operator.keys)?, Times { reach, ..Times::default() });
        Ok(Self { operator: operator.clone(), keys, times, seen: i64::MIN, rows_since_sweep: 0, swept_at: i64::MIN })
    }

    /// Adds rows whose times are in column `leading - 1`, and whose keys follow.
    fn add(&mut self, rows: &RecordBatch, leading: usize, closed: i64) -> SqlResult<Vec<Sighting>> {
        let (keys, len) = self.keys.intern(self.operator.split(rows, leading).0, rows.num_rows())?;
        self.times.latest.resize(len, None);
        self.rows_since_sweep += keys.len();
        let note = |(&key, time): (&usize, Option<i64>)| match (time, self.times.latest[key]) {
            // A tombstone may have no time. It repeats any row that is still kept, and else stands at the watermark.
            (None, Some(latest)) if self.times.matters(latest, closed) => Sighting::Known,
            _ => self.times.note(key, time.unwrap_or(closed)),
        };
        Ok(keys.iter().zip(rows.column(leading - 1).as_primitive::<Int64Type>()).map(note).collect())
    }

    /// Each row says that it starts over, so a reader that keeps one time for a key keeps the last.
    fn log_rows(&self, times: ArrayRef, keys: &[ArrayRef]) -> SqlResult<RecordBatch> {
        let rows = times.len();
        let leading = [repeated(self.seen, rows), Arc::new(BooleanArray::from(BooleanBuffer::new_set(rows))), times];
        assemble(&self.operator.working_log_schema(), leading.into_iter().chain(keys.iter().cloned()), rows)
    }

    /// Looks for forgotten times as often as the rows that have come, or the time that has passed, pay for, and
    /// rebuilds the table once they are a quarter of it.
    fn sweep(&mut self, progress: Progress) -> SqlResult<()> {
        let half_reach = self.times.reach / 2;
        let has_moved = half_reach > 0 && self.swept_at.saturating_add_unsigned(half_reach) <= progress.watermark;
        if !has_moved && self.rows_since_sweep * 4 < self.times.len() {
            return Ok(());
        }
        if self.times.kept(progress.watermark).count() * 4 < self.times.len() * 3 {
            let old = Box::new(std::mem::replace(self, Self::new(&self.operator)?));
            let kept = old.export(Some(Progress { closed: progress.watermark, ..progress }))?;
            kept.iter().try_for_each(|logged| self.replay(logged, i64::MIN))?;
        }
        (self.rows_since_sweep, self.swept_at) = (0, progress.watermark);
        Ok(())
    }
}

fn rows_where(rows: usize, test: impl FnMut(usize) -> bool) -> BooleanArray {
    BooleanBuffer::collect_bool(rows, test).into()
}

impl Store for Repeats {
    /// A log holds many batches of keys that have since been forgotten, which need not fit in memory together.
    fn replay(&mut self, logged: &RecordBatch, closed: i64) -> SqlResult<()> {
        let (starts_over, times) = (logged.column(1).as_boolean(), logged.column(2).as_primitive::<Int64Type>());
        // A row that does not start over was logged only to renew `seen`.
        let is_kept = |row| starts_over.value(row) && self.times.matters(times.value(row), closed);
        let kept = filter_record_batch(logged, &rows_where(logged.num_rows(), is_kept))?;
        self.seen = logged.column(0).as_primitive::<Int64Type>().values().iter().copied().fold(self.seen, i64::max);
        if kept.num_rows() > 0 {
            self.add(&kept, 3, closed)?;
        }
        Ok(())
    }

    fn advance(&mut self, parcels: Parcels, step: &mut Step) -> SqlResult<Vec<RecordBatch>> {
        let (operator, Progress { now, closed, .. }, mut output) = (self.operator.clone(), step.progress, Vec::new());
        self.seen = now;
        for parcel in parcels {
            let parcel = &parcel?;
            let rows = parcel.num_rows();
            step.reserve(self.bytes() + self.growth_bytes(rows))?;
            let sightings = self.add(parcel, 1, closed)?;
            let is_first = rows_where(rows, |row| sightings[row] == Sighting::First);
            output.push(filter_record_batch(&operator.result(parcel.columns(), rows)?, &is_first)?);
            let times = int64s(parcel.column(0).as_primitive::<Int64Type>().iter().map(|time| time.unwrap_or(closed)));
            let delta = self.log_rows(times, operator.split(parcel, 1).0)?;
            step.log_copy(&filter_record_batch(&delta, &rows_where(rows, |row| sightings[row] != Sighting::Known))?)?;
            step.reserve(self.bytes())?;
        }
        if step.ends_batch {
            self.sweep(step.progress)?;
        }
        Ok(output)
    }

    fn export(mut self: Box<Self>, forget: Option<Progress>) -> SqlResult<Vec<RecordBatch>> {
        let (times, mut logged) = (std::mem::take(&mut self.times), Vec::new());
        let mut kept = times.kept(forget.map_or(i64::MIN, |progress| progress.closed)).peekable();
        while kept.peek().is_some() {
            let (numbers, times): (Vec<usize>, Vec<i64>) = kept.by_ref().take(STATE_BATCH_ROWS).unzip();
            let keys = self.keys.keys(&numbers)?;
            logged.push(self.log_rows(int64s(times), &keys)?);
        }
        Ok(logged)
    }

    fn bytes(&mut self) -> usize {
        let Times { latest, earlier, .. } = &self.times;
        self.keys.bytes() + latest.capacity() * size_of::<Option<i64>>() + earlier.len() * EARLIER_BYTES
    }

    fn growth_bytes(&self, rows: usize) -> usize {
        self.keys.growth_bytes(rows)
    }

    fn keys(&self) -> usize {
        self.keys.len()
    }
}
