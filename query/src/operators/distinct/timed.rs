//! The state of a DISTINCT that the watermark bounds: the event times at which each key has been seen.
//!
//! A row is a repeat if an earlier one had its key, at a time within `reach` of its own. A time is forgotten only when
//! every row within its reach would be late, so forgetting decides nothing, and neither do the batches.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;

use crate::batch::{STATE_BATCH_ROWS, int64s, repeated};
use crate::error::SqlResult;
use crate::operators::interface::{INPUT_TIME, KeyedLayout, Leading, OperatorClock, Parcels, Store, StoreContext};
use crate::operators::shared::accumulators::GroupBy;
use crate::operators::shared::groups::{SEEN, STARTS_OVER};
use crate::operators::shared::keys::KeyIndex;

const EVENT_TIME: Leading = Leading::Time("event_time");

/// What [`KeyTimes::earlier`] spends on a time.
const EARLIER_BYTES: usize = 32;

pub(super) struct TimedStore {
    group_by: Arc<GroupBy>,
    log: KeyedLayout,
    keys: KeyIndex,
    times: KeyTimes,
    /// The time of the latest batch. Only the log needs it, for its column `seen`.
    seen: i64,
    rows_since_sweep: usize,
    swept_at: i64,
}

/// A time is left out if the two beside it reach all that it would, so a busy key needs few.
#[derive(Default)]
struct KeyTimes {
    reach: u64,
    /// By the key's number.
    latest: Vec<Option<i64>>,
    /// A key's number, and one of its other times.
    earlier: BTreeSet<(usize, i64)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Occurrence {
    First,
    /// A repeat that reaches times that no row before it did, so it has to be logged.
    Further,
    Known,
}

impl KeyTimes {
    fn at_or_before(&self, key: usize, time: i64) -> Option<i64> {
        self.earlier.range((key, i64::MIN)..=(key, time)).next_back().map(|&(_, time)| time)
    }

    fn leave_no_gap(&self, before: Option<i64>, after: i64) -> bool {
        before.is_some_and(|before| before.abs_diff(after) <= self.reach.saturating_mul(2))
    }

    fn note(&mut self, key: usize, time: i64) -> Occurrence {
        let neighbours = match self.latest[key] {
            Some(latest) if time == latest => return Occurrence::Known,
            Some(latest) if time < latest => {
                let before = self.at_or_before(key, time);
                let after = self.earlier.range((key, time)..(key, latest)).next().map_or(latest, |&(_, time)| time);
                if before == Some(time) || self.leave_no_gap(before, after) {
                    return Occurrence::Known;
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
        if is_repeat { Occurrence::Further } else { Occurrence::First }
    }

    /// Whether a row that is not late can be within reach of `time`.
    fn matters(&self, time: i64, closed: i64) -> bool {
        time.saturating_add_unsigned(self.reach) >= closed
    }

    /// The times that matter, with their keys. Each key's latest comes after its others.
    fn kept(&self, closed: i64) -> impl Iterator<Item = (usize, i64)> + '_ {
        let latest = self.latest.iter().enumerate().filter_map(|(key, &time)| Some((key, time?)));
        self.earlier.iter().copied().chain(latest).filter(move |&(_, time)| self.matters(time, closed))
    }

    fn len(&self) -> usize {
        self.latest.len() + self.earlier.len()
    }
}

impl TimedStore {
    pub fn log_layout(group_by: &GroupBy) -> KeyedLayout {
        group_by.layout(&[SEEN, STARTS_OVER, EVENT_TIME])
    }

    /// `log` is from [`Self::log_layout`].
    pub fn new(group_by: &Arc<GroupBy>, log: &KeyedLayout, reach: u64) -> SqlResult<Self> {
        let (keys, times) = (KeyIndex::new(&group_by.keys)?, KeyTimes { reach, ..KeyTimes::default() });
        let (group_by, log) = (group_by.clone(), log.clone());
        Ok(Self { group_by, log, keys, times, seen: i64::MIN, rows_since_sweep: 0, swept_at: i64::MIN })
    }

    fn add(&mut self, times: &Int64Array, keys: &[ArrayRef], closed: i64) -> SqlResult<Vec<Occurrence>> {
        let (keys, len) = self.keys.intern(keys, times.len())?;
        self.times.latest.resize(len, None);
        self.rows_since_sweep += keys.len();
        let note = |(&key, time): (&usize, Option<i64>)| match (time, self.times.latest[key]) {
            // A tombstone may have no time. It repeats any row that is still kept, and else stands at the watermark.
            (None, Some(latest)) if self.times.matters(latest, closed) => Occurrence::Known,
            _ => self.times.note(key, time.unwrap_or(closed)),
        };
        Ok(keys.iter().zip(times).map(note).collect())
    }

    /// Each row says that it starts over, so a reader that keeps one time for a key keeps the last.
    fn log_rows(&self, times: ArrayRef, keys: &[ArrayRef]) -> SqlResult<RecordBatch> {
        let rows = times.len();
        let leading = [repeated(self.seen, rows), Arc::new(BooleanArray::from(BooleanBuffer::new_set(rows))), times];
        self.log.assemble(leading.into_iter().chain(keys.iter().cloned()), rows)
    }

    /// Looks for forgotten times as often as the rows that have come, or the time that has passed, pay for, and
    /// rebuilds the table once they are a quarter of it.
    fn sweep(&mut self, clock: OperatorClock) -> SqlResult<()> {
        let half_reach = self.times.reach / 2;
        let has_moved = half_reach > 0 && self.swept_at.saturating_add_unsigned(half_reach) <= clock.watermark;
        if !has_moved && self.rows_since_sweep * 4 < self.times.len() {
            return Ok(());
        }
        if self.times.kept(clock.watermark).count() * 4 < self.times.len() * 3 {
            let old = Box::new(std::mem::replace(self, Self::new(&self.group_by, &self.log, self.times.reach)?));
            let kept = old.export(Some(OperatorClock { closed: clock.watermark, ..clock }))?;
            kept.iter().try_for_each(|logged| self.replay(logged, i64::MIN))?;
        }
        (self.rows_since_sweep, self.swept_at) = (0, clock.watermark);
        Ok(())
    }
}

fn rows_where(rows: usize, test: impl FnMut(usize) -> bool) -> BooleanArray {
    BooleanBuffer::collect_bool(rows, test).into()
}

impl Store for TimedStore {
    /// A log holds many batches of keys that have since been forgotten, which need not fit in memory together.
    fn replay(&mut self, logged: &RecordBatch, closed: i64) -> SqlResult<()> {
        let (starts_over, times) = (self.log.flags(logged, STARTS_OVER), self.log.times(logged, EVENT_TIME));
        // A row that does not start over was logged only to renew `seen`.
        let is_kept = |row| starts_over.value(row) && self.times.matters(times.value(row), closed);
        let kept = filter_record_batch(logged, &rows_where(logged.num_rows(), is_kept))?;
        self.seen = self.log.times(logged, SEEN).values().iter().copied().fold(self.seen, i64::max);
        if kept.num_rows() > 0 {
            self.add(self.log.times(&kept, EVENT_TIME), self.log.keys(&kept), closed)?;
        }
        Ok(())
    }

    fn advance(&mut self, parcels: Parcels, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let OperatorClock { now, closed, .. } = context.clock;
        let (group_by, mut output) = (self.group_by.clone(), Vec::new());
        self.seen = now;
        for parcel in parcels {
            let (_, parcel) = &parcel?;
            let (times, keys) = (group_by.input.times(parcel, INPUT_TIME), group_by.input.keys(parcel));
            let rows = parcel.num_rows();
            context.reserve(self.bytes() + self.growth_bytes(rows))?;
            let occurrences = self.add(times, keys, closed)?;
            let is_first = rows_where(rows, |row| occurrences[row] == Occurrence::First);
            output.push(filter_record_batch(&group_by.output.assemble(parcel.columns(), rows)?, &is_first)?);
            let delta = self.log_rows(int64s(times.iter().map(|time| time.unwrap_or(closed))), keys)?;
            let is_logged = rows_where(rows, |row| occurrences[row] != Occurrence::Known);
            context.log_copy(&filter_record_batch(&delta, &is_logged)?)?;
            context.reserve(self.bytes())?;
        }
        self.sweep(context.clock)?;
        Ok(output)
    }

    fn export(mut self: Box<Self>, forget: Option<OperatorClock>) -> SqlResult<Vec<RecordBatch>> {
        let (times, mut logged) = (std::mem::take(&mut self.times), Vec::new());
        let mut kept = times.kept(forget.map_or(i64::MIN, |clock| clock.closed)).peekable();
        while kept.peek().is_some() {
            let (numbers, times): (Vec<usize>, Vec<i64>) = kept.by_ref().take(STATE_BATCH_ROWS).unzip();
            let keys = self.keys.keys(&numbers)?;
            logged.push(self.log_rows(int64s(times), &keys)?);
        }
        Ok(logged)
    }

    fn bytes(&mut self) -> usize {
        let KeyTimes { latest, earlier, .. } = &self.times;
        self.keys.bytes() + latest.capacity() * size_of::<Option<i64>>() + earlier.len() * EARLIER_BYTES
    }

    fn growth_bytes(&self, rows: usize) -> usize {
        self.keys.growth_bytes(rows)
    }

    fn keys(&self) -> usize {
        self.keys.len()
    }
}
