//! The limit on batches once one has outlasted its sink's transaction.
//!
//! A quota lets a burst through and then holds the client for long, so small batches do not show what a large one takes.

use std::time::Duration;

/// The batch may have waited for executors too, so its age is believed only up to Kafka's default time-out.
const LONGEST_TRANSACTION: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct Ceiling {
    pub offsets: u64,
    /// What a batch at the ceiling should take.
    target: Duration,
}

impl Ceiling {
    /// A batch of `offsets` had not ended after `age`.
    pub fn below(offsets: u64, age: Duration) -> Self {
        Self { offsets: (offsets / 4).max(1), target: age.min(LONGEST_TRANSACTION) / 4 }
    }

    /// Rises while batches are quick, by half at most.
    pub fn observe(&mut self, offsets: u64, took: Duration) {
        let growth = self.target.div_duration_f64(took.max(Duration::from_micros(1))).min(1.5);
        self.offsets = self.offsets.max((offsets as f64 * growth).ceil() as u64);
    }
}
