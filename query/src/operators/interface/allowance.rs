//! The memory that one store may take.

use std::ops::RangeInclusive;

use tranche_common::{Error, Reservation};

use crate::error::{SqlResult, out_of_memory};

pub(crate) struct Allowance {
    reservation: Reservation,
    /// Up to its start nothing is refused, and past its end everything is. In between the budget decides.
    bounds: RangeInclusive<u64>,
    /// What is in memory beside the store.
    held: u64,
    peak: u64,
    resize: fn(&mut Reservation, u64) -> tranche_common::Result<()>,
}

impl Allowance {
    pub fn new(reservation: Reservation, bounds: RangeInclusive<u64>) -> Self {
        Self { reservation, bounds, held: 0, peak: 0, resize: Reservation::resize }
    }

    /// For work that cannot be cut smaller, and so comes before state that could be on disk.
    pub fn displacing(self) -> Self {
        Self { resize: Reservation::displace, ..self }
    }

    /// Charges for a store of this size.
    pub fn set(&mut self, bytes: usize) -> SqlResult<()> {
        let wanted = self.held + bytes as u64;
        if wanted <= *self.bounds.start() {
            self.reservation.insist(wanted);
        } else if wanted > *self.bounds.end() {
            return Err(out_of_memory(Error::bug("a range of keys is too large for one pass"), wanted));
        } else {
            (self.resize)(&mut self.reservation, wanted).map_err(|error| out_of_memory(error, wanted))?;
        }
        self.peak = self.peak.max(wanted);
        Ok(())
    }

    /// As [`Self::set`], for work that can no longer be cut smaller.
    pub fn insist(&mut self, bytes: usize) {
        self.reservation.insist(self.held + bytes as u64);
    }

    /// Counts these bytes from now on. The store is still empty.
    pub fn hold(&mut self, bytes: usize) -> SqlResult<()> {
        self.held += bytes as u64;
        self.set(0)
    }

    /// The most that [`Self::set`] has allowed.
    pub fn peak(&self) -> u64 {
        self.peak
    }
}
