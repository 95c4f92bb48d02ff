//! `--memory`, as a budget that state and buffers draw on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytesize::ByteSize;

use crate::{Error, Result};

/// Shared by all lanes of a process.
#[derive(Clone, Debug)]
pub struct MemoryBudget {
    limit: u64,
    used: Arc<AtomicU64>,
    /// What [`Self::for_state`] counts.
    used_by_state: Arc<AtomicU64>,
}

/// A share of the budget, given back when dropped.
#[derive(Debug)]
pub struct Reservation {
    budget: MemoryBudget,
    holder: String,
    bytes: u64,
}

impl MemoryBudget {
    pub fn new(limit: u64) -> Self {
        Self { limit, used: Arc::default(), used_by_state: Arc::default() }
    }

    /// The part that state may keep between batches. The rest is for their work. State is charged to both.
    #[must_use]
    pub fn for_state(&self) -> Self {
        Self { limit: self.limit / 3 * 2, used: self.used_by_state.clone(), ..self.clone() }
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    pub fn used(&self) -> u64 {
        self.used.load(Ordering::Relaxed)
    }

    /// An empty reservation. `holder` names the operator or buffer in the error if it outgrows the budget.
    pub fn reserve(&self, holder: impl Into<String>) -> Reservation {
        Reservation { budget: self.clone(), holder: holder.into(), bytes: 0 }
    }
}

impl Reservation {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Shrinking never fails. A failure leaves the reservation as it was.
    pub fn resize(&mut self, bytes: u64) -> Result<()> {
        self.resize_within(self.budget.limit, bytes)
    }

    /// As [`Self::resize`], for what cannot go to disk. It may also take memory that state holds, up to a third of the
    /// limit: that state is then refused in its next batch, and leaves.
    pub fn displace(&mut self, bytes: u64) -> Result<()> {
        let MemoryBudget { limit, used_by_state, .. } = &self.budget;
        self.resize_within(limit.saturating_add(used_by_state.load(Ordering::Relaxed).min(limit / 3)), bytes)
    }

    fn resize_within(&mut self, most: u64, bytes: u64) -> Result<()> {
        let MemoryBudget { limit, used, .. } = &self.budget;
        let resized = |used: u64| {
            Some((used - self.bytes).saturating_add(bytes)).filter(|total| bytes <= self.bytes || *total <= most)
        };
        if let Err(used) = used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, resized) {
            let (wanted, others, limit) = (ByteSize(bytes), ByteSize(used - self.bytes), ByteSize(*limit));
            let message = format!(
                "out of memory: {} needs {wanted}, and {others} of the {limit} that --memory leaves for it is in other use",
                self.holder
            );
            return Err(Error::fatal(message)
                .remedy("raise --memory, or make batches smaller with max_batch_records; the checkpoint is whole"));
        }
        self.bytes = bytes;
        Ok(())
    }

    /// Takes `bytes` even past the limit, for work that cannot give way. Others are refused meanwhile.
    pub fn insist(&mut self, bytes: u64) {
        self.budget.used.fetch_add(bytes, Ordering::Relaxed);
        self.budget.used.fetch_sub(std::mem::replace(&mut self.bytes, bytes), Ordering::Relaxed);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
