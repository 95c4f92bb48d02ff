//! How long to wait before trying again.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Waits that double with each failure in a row. Each is cut by up to half, so that clients which failed together do
/// not come back together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest }
    }

    /// The wait after `failures` in a row, counted from 1.
    pub fn wait(self, failures: u32) -> Duration {
        self.seeded_wait(failures, rand::random())
    }

    /// [`Self::wait`] with its jitter drawn from `seed`, for code that a simulation must be able to repeat.
    pub fn seeded_wait(self, failures: u32, seed: u64) -> Duration {
        let whole = self.first.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1))).min(self.longest);
        let draw = xxh3_64_with_seed(&failures.to_le_bytes(), seed) as f64 / u64::MAX as f64;
        whole - (whole / 2).mul_f64(draw)
    }
}

#[cfg(test)]
mod tests;
