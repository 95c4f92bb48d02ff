//! The limit on batches once one has outlasted its sink's transaction.
//!
//! A quota lets a burst through and then holds the client for long, so one quick batch does not show that a larger one fits.

use std::time::Duration;

/// The batch may have waited for executors too, so its age is believed only up to Kafka's default time-out.
const LONGEST_TRANSACTION: Duration = Duration::from_secs(60);
/// Longer than the 11 s over which Kafka measures a quota.
const TRIAL: Duration = Duration::from_secs(15);
/// The cause may have gone in a way that no batch under the ceiling shows.
const LASTS: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug)]
pub struct Ceiling {
    pub offsets: u64,
    /// What a batch at the ceiling should take.
    target: Duration,
    set_at: Duration,
    /// Since when batches have been watched, with the most offsets and the longest time of any.
    trial: (Duration, u64, Duration),
}

impl Ceiling {
    /// A batch of `offsets` had not ended after `age`.
    pub fn below(offsets: u64, age: Duration, now: Duration) -> Self {
        let target = age.min(LONGEST_TRANSACTION) / 4;
        Self { offsets: (offsets / 4).max(1), target, set_at: now, trial: (now, 0, Duration::ZERO) }
    }

    /// Doubles at most, after a trial in which every batch was quick. Absent once it has run out.
    pub fn after_batch(mut self, offsets: u64, took: Duration, now: Duration) -> Option<Self> {
        let (since, largest, slowest) = (self.trial.0, self.trial.1.max(offsets), self.trial.2.max(took));
        self.trial = (since, largest, slowest);
        if now >= since + TRIAL {
            let growth = self.target.div_duration_f64(slowest.max(Duration::from_micros(1))).min(2.0);
            self.offsets = self.offsets.max((largest as f64 * growth) as u64);
            self.trial = (now, 0, Duration::ZERO);
        }
        (now < self.set_at + LASTS).then_some(self)
    }
}
