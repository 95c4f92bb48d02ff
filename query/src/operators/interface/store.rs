//! The half of an operator that comes after its shuffle.

use arrow::array::{ArrayRef, RecordBatch};
use tranche_columnar::used_bytes;

use super::allowance::Allowance;
use super::carries::to_stored;
use super::clock::OperatorClock;
use crate::batch::{STATE_BATCH_ROWS, copy_all, slices};
use crate::emitted::Rejected;
use crate::error::SqlResult;

/// Each is a port's number and rows in that port's parcel layout, in the order in which they must be merged.
pub(crate) type Parcels<'a> = &'a mut dyn Iterator<Item = SqlResult<(u32, RecordBatch)>>;

/// The state of some keys. It may be given any part of a lane's keys, so no key's result may depend on another. Logged batches are in one of the operator's log layouts, and have rows.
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

/// All that one call of a store gives.
#[derive(Default)]
pub(crate) struct Produced {
    pub output: Vec<RecordBatch>,
    pub logged: Vec<RecordBatch>,
    pub rejected: Vec<Rejected>,
    pub late_rows: u64,
    pub late_origins: Vec<Vec<u8>>,
}

impl Produced {
    pub fn extend(&mut self, later: Self) {
        self.output.extend(later.output);
        self.logged.extend(later.logged);
        self.rejected.extend(later.rejected);
        self.late_rows += later.late_rows;
        self.late_origins.extend(later.late_origins);
    }
}

/// One call of [`Store::advance`] or [`Store::resume`]: its clock, its memory, and all that it gives besides output.
pub(crate) struct StoreContext<'a> {
    pub clock: OperatorClock,
    /// Groups must come out in an order that does not depend on how they came into the store.
    pub sorts_groups: bool,
    produced: Produced,
    allowance: &'a mut Allowance,
    may_refuse: bool,
    /// The size of the delta and the output so far, which are in memory beside the state until the call ends.
    produced_bytes: usize,
}

impl<'a> StoreContext<'a> {
    pub fn new(clock: OperatorClock, sorts_groups: bool, allowance: &'a mut Allowance) -> Self {
        Self { clock, sorts_groups, produced: Produced::default(), allowance, may_refuse: true, produced_bytes: 0 }
    }

    /// For a store that has given output, and so cannot start again with fewer keys.
    pub fn never_refusing(self) -> Self {
        Self { may_refuse: false, ..self }
    }

    pub fn finish(self, output: Vec<RecordBatch>) -> Produced {
        Produced { output, ..self.produced }
    }

    /// Charges the memory budget for a state of this size.
    pub fn reserve(&mut self, bytes: usize) -> SqlResult<()> {
        if self.may_refuse {
            return self.allowance.set(bytes + self.produced_bytes);
        }
        self.allowance.insist(bytes + self.produced_bytes);
        Ok(())
    }

    /// Counts `columns` in every later [`Self::reserve`].
    pub fn hold(&mut self, columns: &[ArrayRef]) {
        self.produced_bytes += used_bytes(columns);
    }

    pub fn log(&mut self, delta: &RecordBatch) -> SqlResult<()> {
        let delta = to_stored(delta)?;
        self.hold(delta.columns());
        self.produced.logged.extend(slices(&delta, STATE_BATCH_ROWS));
        Ok(())
    }

    /// Logs rows that [`Self::hold`] has counted already.
    pub fn log_held(&mut self, delta: &RecordBatch) -> SqlResult<()> {
        self.produced.logged.extend(slices(&to_stored(delta)?, STATE_BATCH_ROWS));
        Ok(())
    }

    /// Logs a copy of some rows of a parcel, since the rows themselves would keep the whole parcel in memory.
    pub fn log_copy(&mut self, delta: &RecordBatch) -> SqlResult<()> {
        self.hold(delta.columns());
        self.produced.logged.extend(copy_all(delta, STATE_BATCH_ROWS)?);
        Ok(())
    }

    pub fn reject(&mut self, reason: String) {
        self.produced.rejected.push(Rejected { row: None, reason });
    }

    /// `origin` is present if the record's source keeps late rows.
    pub fn count_late(&mut self, origin: Option<Vec<u8>>) {
        self.produced.late_rows += 1;
        self.produced.late_origins.extend(origin);
    }
}
