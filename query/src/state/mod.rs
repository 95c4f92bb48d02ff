//! What a lane keeps between batches.
//!
//! The log holds each batch's partial results, one row for each key that it touched, and state is those rows merged in
//! order. So a batch costs what it touches, and a snapshot is just fewer rows of the same kind. A row's shard follows
//! from its key: one table serves all the shards of a lane, and nothing is done per shard.

mod failures;
pub(crate) mod groups;
mod keyed;
pub(crate) mod keys;
pub(crate) mod meaning;
mod repeats;
mod sessions;
mod single;
pub(crate) mod sums;
mod windows;

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::filter;
use arrow::error::ArrowError;
use tranche_columnar::used_bytes;
use tranche_common::{BatchClock, MemoryBudget, Reservation, Result, ShardId, ShardSet, Timestamp};

use self::failures::Values;
use self::groups::{Groups, results_of_nothing};
use self::keyed::Keyed;
use self::repeats::Repeats;
use self::sessions::Sessions;
use self::windows::FixedWindows;
use crate::batch::{STATE_BATCH_ROWS, conform, copy_all, slices, take_rows};
use crate::error::{SqlResult, at_run_time, carry};
use crate::plan::operator::Operator;
use crate::plan::operator::labels::with_group;
use crate::plan::operator::stored::{from_stored, to_stored};
use crate::shard::shards_of;
use crate::window::{Progress, Window};
use crate::{Emitted, Rejected};

type Parcels<'a> = &'a mut dyn Iterator<Item = SqlResult<RecordBatch>>;

/// One kind of state. Logged batches are in [`Operator::working_log_schema`], and have rows.
trait Store: Send {
    fn replay(&mut self, logged: &RecordBatch, closed: i64) -> SqlResult<()>;

    /// Takes one batch's parcels and gives the operator's output. The delta and late rows go to `step`.
    fn advance(&mut self, parcels: Parcels, step: &mut Step) -> SqlResult<Vec<RecordBatch>>;

    /// Everything, as batches to log, without what is of no more use once `forget` has been reached.
    fn export(self: Box<Self>, forget: Option<Progress>) -> SqlResult<Vec<RecordBatch>>;

    fn bytes(&mut self) -> usize;

    /// What taking in this many rows may allocate before its size can be measured.
    fn growth_bytes(&self, rows: usize) -> usize;

    fn keys(&self) -> usize;

    /// The end of the earliest open window.
    fn next_end(&self) -> Option<i64> {
        None
    }
}

/// One batch's run of a store.
struct Step<'a> {
    progress: Progress,
    emitted: &'a mut Emitted,
    reservation: &'a mut Reservation,
    /// False if more of the batch's parcels will follow.
    ends_batch: bool,
    /// The size of the delta and the output so far, which are in memory beside the state until the batch ends.
    produced_bytes: usize,
}

impl Step<'_> {
    fn reserve(&mut self, bytes: usize) -> SqlResult<()> {
        self.reservation.resize((bytes + self.produced_bytes) as u64).map_err(carry)
    }

    /// Counts `columns` in every later [`Self::reserve`].
    fn hold(&mut self, columns: &[ArrayRef]) {
        self.produced_bytes += used_bytes(columns);
    }

    /// For rows of a parcel, which would keep all of it in memory.
    fn log_copy(&mut self, delta: &RecordBatch) -> SqlResult<()> {
        self.hold(delta.columns());
        self.emitted.delta.extend(copy_all(delta, STATE_BATCH_ROWS)?);
        Ok(())
    }

    fn log(&mut self, delta: &RecordBatch) -> SqlResult<()> {
        let delta = to_stored(delta)?;
        self.hold(delta.columns());
        self.emitted.delta.extend(slices(&delta, STATE_BATCH_ROWS));
        Ok(())
    }

    /// The output of some groups, which `leading` has the bounds and keys of. A group that has failed is rejected.
    fn output(
        &mut self,
        operator: &Operator,
        leading: &[ArrayRef],
        values: Values,
        rows: usize,
    ) -> SqlResult<RecordBatch> {
        let (columns, failures) = ([leading, &values.columns].concat(), values.failures);
        if failures.is_empty() {
            return operator.result(&columns, rows);
        }
        let labelled = operator.labels.iter().map(|label| {
            conform(
                columns[operator.output_columns[label.column]].clone(),
                operator.output.field(label.column).data_type(),
            )
        });
        let labelled = labelled.collect::<SqlResult<Vec<_>>>()?;
        for (&row, reason) in &failures {
            let reason = with_group(reason, operator.labels.iter().zip(&labelled), row)?;
            self.emitted.rejected.push(Rejected { row: None, reason });
        }
        let passes: BooleanArray = (0..rows).map(|row| Some(!failures.contains_key(&row))).collect();
        let passing = columns.iter().map(|column| filter(column, &passes)).collect::<Result<Vec<_>, ArrowError>>()?;
        operator.result(&passing, rows - failures.len())
    }
}

fn new_store(operator: &Arc<Operator>) -> SqlResult<Box<dyn Store>> {
    Ok(match operator.window() {
        None if operator.timing.is_some() => Box::new(Repeats::new(operator)?),
        None => Box::new(Keyed::new(operator)?),
        Some(Window::Fixed(window)) => Box::new(FixedWindows::new(operator, window)),
        Some(Window::Session { gap }) => Box::new(Sessions::new(operator, gap)?),
    })
}

/// The state of all the shards of one lane. It counts against the memory budget, and growing past that is fatal.
pub struct LaneState {
    operator: Arc<Operator>,
    shards: u32,
    store: Box<dyn Store>,
    reservation: Reservation,
}

impl LaneState {
    pub(crate) fn new(operator: &Arc<Operator>, shards: u32, memory: &MemoryBudget) -> SqlResult<Self> {
        let reservation = memory.reserve(format!("the state of the {}", operator.describe()));
        Ok(Self { operator: operator.clone(), shards, store: new_store(operator)?, reservation })
    }

    /// Adds the rows of a logged batch that belong to `shards`. Each shard's batches must come oldest first, but a
    /// state that is in use can take on further shards. Windows that `closed` has closed may be skipped.
    pub fn replay(&mut self, logged: &RecordBatch, shards: &ShardSet, closed: Option<Timestamp>) -> Result<()> {
        let logged = from_stored(logged.clone(), &self.operator.working_log_schema()).map_err(at_run_time)?;
        let closed = self.operator.progress(BatchClock { closed, ..BatchClock::default() }).closed;
        self.replay_shards(&logged, shards, closed).map_err(at_run_time)
    }

    fn replay_shards(&mut self, logged: &RecordBatch, shards: &ShardSet, closed: i64) -> SqlResult<()> {
        let is_wanted: Vec<bool> = (0..self.shards).map(|shard| shards.contains(ShardId(shard))).collect();
        for mut piece in slices(logged, STATE_BATCH_ROWS) {
            if is_wanted.contains(&false) {
                let keys = self.operator.split(&piece, self.operator.log_leading().len()).0;
                let shards = shards_of(keys, piece.num_rows(), self.shards)?.into_iter().enumerate();
                let rows = shards.filter(|&(_, shard)| is_wanted[shard as usize]).map(|(row, _)| row as u32);
                piece = take_rows(&piece, &UInt32Array::from_iter_values(rows))?;
            }
            if piece.num_rows() > 0 {
                let peak = self.store.bytes() + self.store.growth_bytes(piece.num_rows());
                self.reservation.resize(peak as u64).map_err(carry)?;
                self.store.replay(&piece, closed)?;
                self.reservation.resize(self.store.bytes() as u64).map_err(carry)?;
            }
        }
        Ok(())
    }

    /// Drops all other shards. It takes time in proportion to the state.
    pub fn retain(&mut self, shards: &ShardSet) -> Result<()> {
        let mut rebuild = || {
            let everything = std::mem::replace(&mut self.store, new_store(&self.operator)?).export(None)?;
            self.reservation.resize(0).map_err(carry)?;
            everything.into_iter().try_for_each(|logged| self.replay_shards(&logged, shards, i64::MIN))
        };
        rebuild().map_err(at_run_time)
    }

    /// Batches that stand for all that were replayed. If those were a shard's whole log, `is_complete` lets what
    /// `clock` has closed or expired be left out.
    pub fn into_snapshot(self, clock: BatchClock, is_complete: bool) -> Result<Vec<RecordBatch>> {
        let progress = self.operator.progress(clock);
        let forget = is_complete.then_some(Progress { closed: progress.watermark, ..progress });
        self.store.export(forget).and_then(|logged| logged.iter().map(to_stored).collect()).map_err(at_run_time)
    }

    pub fn memory_bytes(&self) -> u64 {
        self.reservation.bytes()
    }

    /// A key counts once for each of its windows. Keys that have expired count until they are swept.
    pub fn keys(&self) -> u64 {
        self.store.keys() as u64
    }

    /// The watermark that would close the earliest open window.
    pub fn next_due(&self) -> Option<Timestamp> {
        Some(Timestamp(self.store.next_end()?.saturating_add(self.operator.timing.as_ref()?.delay)))
    }

    pub(crate) fn advance(
        &mut self,
        parcels: Parcels,
        clock: BatchClock,
        ends_batch: bool,
        emitted: &mut Emitted,
    ) -> SqlResult<Vec<RecordBatch>> {
        let (progress, reservation) = (self.operator.progress(clock), &mut self.reservation);
        let mut step = Step { progress, emitted, reservation, ends_batch, produced_bytes: 0 };
        let output = self.store.advance(parcels, &mut step)?;
        self.reservation.resize(self.store.bytes() as u64).map_err(carry)?;
        Ok(output)
    }
}

/// Runs an operator that keeps nothing for the next batch.
pub(crate) fn aggregate_batch(
    operator: &Arc<Operator>,
    parcels: Parcels,
    clock: BatchClock,
    memory: &MemoryBudget,
    emitted: &mut Emitted,
) -> SqlResult<Vec<RecordBatch>> {
    let reservation = &mut memory.reserve(format!("the {}", operator.describe()));
    let progress = operator.progress(clock);
    let mut step = Step { progress, emitted, reservation, ends_batch: true, produced_bytes: 0 };
    if operator.window().is_some() {
        return new_store(operator)?.advance(parcels, &mut step);
    }
    let mut groups = Groups::new(operator)?;
    for parcel in parcels {
        let parcel = &parcel?;
        groups.merge(parcel, 0)?;
        step.reserve(groups.bytes())?;
    }
    Ok(match groups.len() {
        0 if operator.keys.is_empty() => vec![operator.result(&results_of_nothing(operator)?, 1)?],
        0 => Vec::new(),
        rows => {
            let (keys, values) = groups.into_results()?;
            vec![step.output(operator, &keys, values, rows)?]
        }
    })
}

/// Cuts an export into batches to log.
fn logged_rows(all: &RecordBatch) -> Vec<RecordBatch> {
    slices(all, STATE_BATCH_ROWS).collect()
}
