//! How long to go on asking a broker, and how long to pause in between.

use std::time::{Duration, Instant};

use tranche_common::{Backoff, Error, ErrorKind, Result};

use crate::wire::is_unreachable;

/// Most refusals end within a few milliseconds, such as that of a transaction whose predecessor is still being
/// completed, and a batch's latency includes any overshoot. So the pause follows the time waited so far.
const BACKOFF: Backoff = Backoff::new(Duration::ZERO, Duration::from_millis(100));

pub(super) struct Retries {
    limit: Duration,
    first_failure: Option<Instant>,
}

impl Retries {
    pub fn new(limit: Duration) -> Self {
        Self { limit, first_failure: None }
    }

    /// Pauses before another try, or gives `error` back if it is no outage, has lasted too long, or is a cut.
    pub async fn wait(&mut self, error: Error) -> Result<()> {
        let waited = self.first_failure.get_or_insert_with(Instant::now).elapsed();
        if error.kind != ErrorKind::Outage || waited >= self.limit || is_unreachable(&error) {
            return Err(error);
        }
        // The timer counts in milliseconds, which is longer than a round trip nearby.
        if waited >= Duration::from_millis(1) {
            tokio::time::sleep(BACKOFF.wait_in_proportion(waited)).await;
        }
        Ok(())
    }

    /// Starts afresh, after progress.
    pub fn reset(&mut self) {
        *self = Self::new(self.limit);
    }

    pub async fn run<T, F: Future<Output = Result<T>>>(mut self, mut attempt: impl FnMut() -> F) -> Result<T> {
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => self.wait(error).await?,
            }
        }
    }
}
