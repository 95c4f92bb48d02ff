//! What a lane keeps between batches.
//!
//! The log holds each batch's partial results, one row for each key that it touched, and state is those rows merged in
//! order. So a batch costs what it touches, and a snapshot is just fewer rows of the same kind. A row's shard follows
//! from its key: one table serves all the shards of a lane, and nothing is done per shard.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use tranche_common::{BatchClock, MemoryBudget, Reservation, Result, ShardId, ShardSet, Timestamp};

use crate::batch::{STATE_BATCH_ROWS, slices, take_rows};
use crate::emitted::Emitted;
use crate::error::{SqlResult, at_run_time, carry};
use crate::operators::interface::{Operator, OperatorClock, Parcels, Store, StoreContext, from_stored, to_stored};
use crate::shard::shards_of;

/// The state of all the shards of one lane. It counts against the memory budget, and growing past that is fatal.
pub struct LaneState {
    operator: Arc<dyn Operator>,
    shards: u32,
    store: Box<dyn Store>,
    reservation: Reservation,
}

impl LaneState {
    /// Absent if the operator keeps no state.
    pub(crate) fn new(operator: &Arc<dyn Operator>, shards: u32, memory: &MemoryBudget) -> SqlResult<Option<Self>> {
        if !operator.keeps_state() {
            return Ok(None);
        }
        let reservation = memory.reserve(format!("the state of the {}", operator.describe()));
        Ok(Some(Self { operator: operator.clone(), shards, store: operator.store()?, reservation }))
    }

    /// Adds the rows of a logged batch that belong to `shards`. Each shard's batches must come oldest first, but a
    /// state that is in use can take on further shards. Windows that `closed` has closed may be skipped.
    pub fn replay(&mut self, logged: &RecordBatch, shards: &ShardSet, closed: Option<Timestamp>) -> Result<()> {
        let logged = from_stored(logged.clone(), self.operator.log_of(logged).schema()).map_err(at_run_time)?;
        let closed = self.operator.clock(BatchClock { closed, ..BatchClock::default() }).closed;
        self.replay_shards(&logged, shards, closed).map_err(at_run_time)
    }

    fn replay_shards(&mut self, logged: &RecordBatch, shards: &ShardSet, closed: i64) -> SqlResult<()> {
        let is_wanted: Vec<bool> = (0..self.shards).map(|shard| shards.contains(ShardId(shard))).collect();
        for mut piece in slices(logged, STATE_BATCH_ROWS) {
            if is_wanted.contains(&false) {
                let keys = self.operator.log_of(&piece).keys(&piece);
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
            let everything = std::mem::replace(&mut self.store, self.operator.store()?).export(None)?;
            self.reservation.resize(0).map_err(carry)?;
            everything.into_iter().try_for_each(|logged| self.replay_shards(&logged, shards, i64::MIN))
        };
        rebuild().map_err(at_run_time)
    }

    /// Batches that stand for all that were replayed. If those were a shard's whole log, `is_complete` lets what
    /// `clock` has closed or expired be left out.
    pub fn into_snapshot(self, clock: BatchClock, is_complete: bool) -> Result<Vec<RecordBatch>> {
        let clock = self.operator.clock(clock);
        let forget = is_complete.then_some(OperatorClock { closed: clock.watermark, ..clock });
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
        Some(Timestamp(self.store.next_end()?.saturating_add(self.operator.timing()?.delay)))
    }

    /// `parcels` are absent if the store is to resume.
    pub(crate) fn advance(
        &mut self,
        parcels: Option<Parcels>,
        clock: BatchClock,
        ends_batch: bool,
        emitted: &mut Emitted,
    ) -> SqlResult<Vec<RecordBatch>> {
        let mut context = StoreContext::new(self.operator.clock(clock), ends_batch, emitted, &mut self.reservation);
        let output = match parcels {
            Some(parcels) => self.store.advance(parcels, &mut context)?,
            None => self.store.resume(&mut context)?,
        };
        emitted.has_more = self.store.has_more();
        self.reservation.resize(self.store.bytes() as u64).map_err(carry)?;
        Ok(output)
    }
}
