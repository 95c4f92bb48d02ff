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
        Self { limit, used: Arc::default() }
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
        let MemoryBudget { limit, used } = &self.budget;
        let resized = |used: u64| {
            Some((used - self.bytes).saturating_add(bytes)).filter(|total| bytes <= self.bytes || total <= limit)
        };
        if let Err(used) = used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, resized) {
            let (wanted, others, limit) = (ByteSize(bytes), ByteSize(used - self.bytes), ByteSize(*limit));
            let message = format!(
                "out of memory: {} needs {wanted}, and {others} of the {limit} that --memory leaves for it is in other use",
                self.holder
            );
            return Err(Error::fatal(message).remedy(
                "raise --memory, add executors, or keep less state with state_ttl, windows or fewer keys; \
                 the checkpoint is whole",
            ));
        }
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
