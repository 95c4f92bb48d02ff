//! The rows that a join keeps, and their log.
//!
//! A row is logged once, in the batch that brings it, if it outlasts that batch. If it finds its first match later, a
//! short entry says so, since it must then not come out alone. Nothing is logged of a row's end: a replay tells that
//! from the watermark, which also says that the row has come out if it had to.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;

use super::side::{Row, Side};
use super::spec::{CANNOT_MATCH, EXPIRY, HAS_MATCHED, JoinSpec, LEFT, MATCHES, RANK, RIGHT, ROWS, Retention, TIME};
use crate::batch::{STATE_BATCH_ROWS, int64s};
use crate::error::SqlResult;
use crate::operators::interface::{KeyedLayout, Leading, OperatorClock, Parcels, StoreContext};
use crate::operators::shared::keys::KeyIndex;
use crate::shard::hashes_of;

/// Rows that have ended are not worth a rebuild until there are this many.
const FEW_ROWS: usize = 64;

pub(super) struct JoinState {
    pub spec: Arc<JoinSpec>,
    keys: KeyIndex,
    pub sides: [Side; 2],
    /// By side, the matches that were replayed and have not been given to their rows. Each comes with the number of
    /// rows that were replayed before it, since an id may be used again once its row has ended.
    matches: [Vec<(Row, u32)>; 2],
    /// Above the id of every row that may be in the log of this lane's keys, and has not ended.
    next_id: i64,
}

/// What a batch has added, by side.
#[derive(Default)]
pub(super) struct Arrivals {
    pub firsts: [u32; 2],
    pub cannot_match: [Vec<u32>; 2],
}

impl JoinState {
    pub fn new(spec: &Arc<JoinSpec>) -> SqlResult<Self> {
        let (keys, sides) = (KeyIndex::new(&spec.keys)?, spec.sides.each_ref().map(Side::new));
        Ok(Self { spec: spec.clone(), keys, sides, matches: Default::default(), next_id: 0 })
    }

    /// The rows of `batch`, each with the value of `id` and `flag` as its id and its `has_matched`.
    fn read(
        &mut self,
        layout: &KeyedLayout,
        batch: &RecordBatch,
        id: Leading,
        flag: Option<Leading>,
    ) -> SqlResult<Vec<Row>> {
        let (keys, _) = self.keys.intern(layout.keys(batch), batch.num_rows())?;
        let [ids, times, expiries] = [id, TIME, EXPIRY].map(|column| layout.times(batch, column).values());
        let flags = flag.map(|flag| layout.flags(batch, flag));
        let row = |(at, &key): (usize, &usize)| {
            let has_matched = flags.is_some_and(|flags| flags.value(at));
            Row { id: ids[at], time: times[at], expiry: expiries[at], key: key as u32, has_matched, has_ended: false }
        };
        Ok(keys.iter().enumerate().map(row).collect())
    }

    pub fn take_in(&mut self, parcels: Parcels, context: &mut StoreContext) -> SqlResult<Arrivals> {
        let spec = self.spec.clone();
        let mut arrivals = Arrivals { firsts: self.sides.each_ref().map(Side::len), ..Arrivals::default() };
        for parcel in parcels {
            let (side, parcel) = parcel.map(|(port, parcel)| (port as usize, parcel))?;
            let layout = &spec.ports[side].parcel;
            context.reserve(self.bytes() + self.growth_bytes(parcel.num_rows()))?;
            let mut rows = self.read(layout, &parcel, RANK, None)?;
            for row in rows.iter_mut().filter(|_| !spec.is_as_of()) {
                (row.id, self.next_id) = (self.next_id, self.next_id + 1);
            }
            let first = self.sides[side].push(rows.into_iter(), layout.rows(&parcel).values)?.start;
            for number in layout.flags(&parcel, CANNOT_MATCH).values().set_indices().map(|at| first + at as u32) {
                self.sides[side].end(number);
                arrivals.cannot_match[side].push(number);
            }
        }
        Ok(arrivals)
    }

    pub fn replay(&mut self, logged: &RecordBatch, closed: i64) -> SqlResult<()> {
        let spec = self.spec.clone();
        let log = spec.logs.iter().position(|log| log.leads(logged)).unwrap_or(LEFT);
        let (layout, side) = (&spec.logs[log], log % 2);
        let mut logged = logged.clone();
        if let retention @ Retention::Bounded { .. } = spec.sides[side].retention {
            let (horizon, _) = retention.horizons(OperatorClock { closed, ..OperatorClock::default() });
            let is_live = BooleanArray::from_unary(layout.times(&logged, EXPIRY), |expiry| expiry >= horizon);
            logged = filter_record_batch(&logged, &is_live)?;
        }
        if logged.num_rows() == 0 {
            return Ok(());
        }
        let has_rows = log == side;
        let id = if has_rows { ROWS[side][0] } else { MATCHES[side][0] };
        let rows = self.read(layout, &logged, id, has_rows.then_some(HAS_MATCHED))?;
        self.next_id = rows.iter().map(|row| row.id.saturating_add(1)).fold(self.next_id, i64::max);
        if has_rows {
            self.sides[side].push(rows.into_iter(), layout.rows(&logged).values)?;
        } else {
            self.matches[side].extend(rows.into_iter().map(|row| (row, self.sides[side].len())));
        }
        Ok(())
    }

    pub fn index(&mut self, side: usize) {
        self.sides[side].index(self.keys.len(), side == RIGHT || !self.spec.is_as_of());
    }

    /// Readies what was replayed for a batch. The whole log is here by now, so a match with no row is of no use.
    pub fn settle(&mut self) {
        for side in [LEFT, RIGHT] {
            self.apply_matches(side);
            self.matches[side] = Vec::new();
        }
    }

    /// Leaves the matches whose rows are not here.
    fn apply_matches(&mut self, side: usize) {
        self.index(side);
        for (entry, rows_before) in std::mem::take(&mut self.matches[side]) {
            let rows = &self.sides[side];
            let (list, place) = (rows.of_key(entry.key), |row: &Row| (row.time, row.id));
            let from = list.partition_point(|&number| place(rows.row(number)) < place(&entry));
            let mut alike = list[from..].iter().take_while(|&&number| place(rows.row(number)) == place(&entry));
            match alike.find(|&&number| number < rows_before && !rows.row(number).has_matched) {
                Some(&number) => _ = self.note_match(side, number),
                None => self.matches[side].push((entry, 0)),
            }
        }
    }

    /// Whether this is the row's first match. Unless pairs come out, the row is of no more use then.
    #[inline]
    pub fn note_match(&mut self, side: usize, number: u32) -> bool {
        let is_first = self.sides[side].note_match(number);
        if !self.spec.gives_pairs {
            self.sides[side].end(number);
        }
        is_first
    }

    /// Orders rows in a way that does not depend on whether they were replayed, as their numbers do.
    pub fn sort_by_expiry(&mut self, side: usize, numbers: &mut [u32]) -> SqlResult<()> {
        let rows: Vec<Row> = numbers.iter().map(|&number| *self.sides[side].row(number)).collect();
        let hashes = hashes_of(&self.keys_of(&rows)?, rows.len())?;
        let mut order: Vec<_> =
            rows.iter().zip(hashes).zip(&*numbers).map(|((row, hash), &number)| (row.expiry, hash, number)).collect();
        order.sort();
        numbers.iter_mut().zip(order).for_each(|(number, (.., sorted))| *number = sorted);
        Ok(())
    }

    fn keys_of(&mut self, rows: &[Row]) -> SqlResult<Vec<ArrayRef>> {
        self.keys.keys(&Vec::from_iter(rows.iter().map(|row| row.key as usize)))
    }

    fn rows_to_log(&mut self, side: usize, numbers: &[u32]) -> SqlResult<RecordBatch> {
        let rows: Vec<Row> = numbers.iter().map(|&number| *self.sides[side].row(number)).collect();
        let flags: ArrayRef = Arc::new(BooleanArray::from(Vec::from_iter(rows.iter().map(|row| row.has_matched))));
        let columns =
            [names(&rows), vec![flags], self.keys_of(&rows)?, self.sides[side].values.select(numbers).detached()?];
        self.spec.logs[side].assemble(columns.concat(), rows.len())
    }

    fn matches_to_log(&mut self, side: usize, rows: &[Row]) -> SqlResult<RecordBatch> {
        let columns = [names(rows), self.keys_of(rows)?];
        self.spec.logs[2 + side].assemble(columns.concat(), rows.len())
    }

    /// Logs the rows of `side` from `first` on, and that these earlier ones have now `matched`.
    pub fn log(&mut self, side: usize, first: u32, matched: &[Row], context: &mut StoreContext) -> SqlResult<()> {
        for rows in matched.chunks(STATE_BATCH_ROWS) {
            context.log(&self.matches_to_log(side, rows)?)?;
        }
        for numbers in self.sides[side].live_from(first).chunks(STATE_BATCH_ROWS) {
            context.log(&self.rows_to_log(side, numbers)?)?;
            context.reserve(self.bytes())?;
        }
        Ok(())
    }

    /// Unless this `is_complete`, a match may be of a row in an older file.
    pub fn export(&mut self, is_complete: bool) -> SqlResult<Vec<RecordBatch>> {
        let mut logged = Vec::new();
        for side in [LEFT, RIGHT] {
            if !self.matches[side].is_empty() {
                self.apply_matches(side);
            }
            let others = Vec::from_iter(self.matches[side].iter().filter(|_| !is_complete).map(|&(row, _)| row));
            for rows in others.chunks(STATE_BATCH_ROWS) {
                logged.push(self.matches_to_log(side, rows)?);
            }
            for numbers in self.sides[side].live_from(0).chunks(STATE_BATCH_ROWS) {
                logged.push(self.rows_to_log(side, numbers)?);
            }
        }
        Ok(logged)
    }

    /// Rebuilds the state once half of its rows have ended, so that each row pays for a copy of one other.
    pub fn sweep(&mut self) -> SqlResult<()> {
        let (live, all) = (self.live(), self.sides.iter().map(|side| side.len() as usize).sum::<usize>());
        if all > 2 * live && (all > FEW_ROWS || live == 0) {
            let logged = self.export(false)?;
            *self = Self { next_id: self.next_id, ..Self::new(&self.spec)? };
            logged.into_iter().try_for_each(|logged| self.replay(&logged, i64::MIN))?;
            [LEFT, RIGHT].into_iter().for_each(|side| self.index(side));
        }
        Ok(())
    }

    pub fn live(&self) -> usize {
        self.sides.iter().map(Side::live).sum()
    }

    pub fn bytes(&self) -> usize {
        let matches: usize = self.matches.iter().map(|matches| size_of_val(&matches[..])).sum();
        self.keys.bytes() + self.sides.iter().map(Side::bytes).sum::<usize>() + matches
    }

    pub fn growth_bytes(&self, rows: usize) -> usize {
        self.keys.growth_bytes(rows)
    }

    /// The watermark that passes the next expiry of `side`.
    pub fn next_due(&self, side: usize) -> Option<i64> {
        let Retention::Bounded { delay, .. } = self.spec.sides[side].retention else { return None };
        Some(self.sides[side].next_expiry()?.saturating_add(delay).saturating_add(1))
    }
}

/// The columns that both kinds of log begin with.
fn names(rows: &[Row]) -> Vec<ArrayRef> {
    let column = |value: fn(&Row) -> i64| int64s(rows.iter().map(value));
    vec![column(|row| row.id), column(|row| row.time), column(|row| row.expiry)]
}
