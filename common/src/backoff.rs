//! How long to wait before trying again.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Waits that grow with the failures in a row, or with the time waited. Each is cut by up to half, so that clients
/// which failed together do not come back together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest }
    }

    /// The wait after `failures` in a row, counted from 1. It doubles with each.
    pub fn wait(self, failures: u32) -> Duration {
        self.seeded_wait(failures, rand::random())
    }

    /// [`Self::wait`] with its jitter drawn from `seed`, for code that a simulation must be able to repeat.
    pub fn seeded_wait(self, failures: u32, seed: u64) -> Duration {
        let whole = self.first.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1))).min(self.longest);
        jittered(whole, xxh3_64_with_seed(&failures.to_le_bytes(), seed))
    }

    /// An eighth of the time already `waited`, between the first wait and the longest. The caller then overshoots the
    /// end of an outage by a small share of its length.
    pub fn wait_in_proportion(self, waited: Duration) -> Duration {
        jittered((waited / 8).max(self.first).min(self.longest), rand::random())
    }
}

fn jittered(whole: Duration, draw: u64) -> Duration {
    whole - (whole / 2).mul_f64(draw as f64 / u64::MAX as f64)
}

#[cfg(test)]
mod tests;
