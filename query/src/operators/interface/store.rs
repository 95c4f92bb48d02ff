//! The half of an operator that comes after its shuffle.

use arrow::array::{ArrayRef, RecordBatch};
use tranche_columnar::used_bytes;
use tranche_common::Reservation;

use super::carries::to_stored;
use super::clock::OperatorClock;
use crate::batch::{STATE_BATCH_ROWS, copy_all, slices};
use crate::emitted::{Emitted, Rejected};
use crate::error::{SqlResult, carry};

/// Each is a port's number and rows in that port's parcel layout, in the order in which they must be merged.
pub(crate) type Parcels<'a> = &'a mut dyn Iterator<Item = SqlResult<(u32, RecordBatch)>>;

/// The state of one lane. Logged batches are in one of the operator's log layouts, and have rows.
pub(crate) trait Store: Send {
    /// What the watermark `closed` has ended may be skipped.
    fn replay(&mut self, logged: &RecordBatch, closed: i64) -> SqlResult<()>;

    /// Takes one batch's parcels and gives the operator's output. The delta and late rows go to `context`.
    fn advance(&mut self, parcels: Parcels, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>>;

    /// Whether the output that was last given is only a slice, so that [`Self::resume`] must follow.
    fn has_more(&self) -> bool {
        false
    }

    fn resume(&mut self, _context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        Ok(Vec::new())
    }

    /// Everything, as batches to log, without what is of no more use once `forget` has been reached.
    fn export(self: Box<Self>, forget: Option<OperatorClock>) -> SqlResult<Vec<RecordBatch>>;

    fn bytes(&mut self) -> usize;

    /// What taking in this many rows may allocate before its size can be measured.
    fn growth_bytes(&self, rows: usize) -> usize;

    fn keys(&self) -> usize;

    /// The least watermark at which there may be output, such as the end of the earliest open window.
    fn next_end(&self) -> Option<i64> {
        None
    }
}

/// One call of [`Store::advance`]: its clock, its memory, and all that it gives besides output.
pub(crate) struct StoreContext<'a> {
    pub clock: OperatorClock,
    /// False if more of the batch's parcels will follow.
    pub ends_batch: bool,
    emitted: &'a mut Emitted,
    reservation: &'a mut Reservation,
    /// The size of the delta and the output so far, which are in memory beside the state until the batch ends.
    produced_bytes: usize,
}

impl<'a> StoreContext<'a> {
    pub fn new(
        clock: OperatorClock,
        ends_batch: bool,
        emitted: &'a mut Emitted,
        reservation: &'a mut Reservation,
    ) -> Self {
        Self { clock, ends_batch, emitted, reservation, produced_bytes: 0 }
    }

    /// Charges the memory budget for a state of this size.
    pub fn reserve(&mut self, bytes: usize) -> SqlResult<()> {
        self.reservation.resize((bytes + self.produced_bytes) as u64).map_err(carry)
    }

    /// Counts `columns` in every later [`Self::reserve`].
    pub fn hold(&mut self, columns: &[ArrayRef]) {
        self.produced_bytes += used_bytes(columns);
    }

    pub fn log(&mut self, delta: &RecordBatch) -> SqlResult<()> {
        let delta = to_stored(delta)?;
        self.hold(delta.columns());
        self.emitted.delta.extend(slices(&delta, STATE_BATCH_ROWS));
        Ok(())
    }

    /// Logs rows that [`Self::hold`] has counted already.
    pub fn log_held(&mut self, delta: &RecordBatch) -> SqlResult<()> {
        self.emitted.delta.extend(slices(&to_stored(delta)?, STATE_BATCH_ROWS));
        Ok(())
    }

    /// Logs a copy of some rows of a parcel, since the rows themselves would keep the whole parcel in memory.
    pub fn log_copy(&mut self, delta: &RecordBatch) -> SqlResult<()> {
        self.hold(delta.columns());
        self.emitted.delta.extend(copy_all(delta, STATE_BATCH_ROWS)?);
        Ok(())
    }

    pub fn reject(&mut self, reason: String) {
        self.emitted.rejected.push(Rejected { row: None, reason });
    }

    /// `origin` is present if the record's source keeps late rows.
    pub fn count_late(&mut self, origin: Option<Vec<u8>>) {
        self.emitted.late_rows += 1;
        self.emitted.late_origins.extend(origin);
    }
}
