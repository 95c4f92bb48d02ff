//! How long to go on asking a broker, and how long to pause in between.

use std::time::{Duration, Instant};

use tranche_common::{Error, ErrorKind, Result};

const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Most refusals end within a millisecond or two, such as that of a transaction whose predecessor is still being
/// completed. So the pause is a fraction of the time waited so far, and starts at nothing.
pub(super) struct Patience {
    limit: Duration,
    first_failure: Option<Instant>,
}

impl Patience {
    pub fn new(limit: Duration) -> Self {
        Self { limit, first_failure: None }
    }

    /// Pauses before another try, or gives `error` back if it is no outage or has lasted too long.
    pub async fn wait(&mut self, error: Error) -> Result<()> {
        let waited = self.first_failure.get_or_insert_with(Instant::now).elapsed();
        if error.kind != ErrorKind::Outage || waited >= self.limit {
            return Err(error);
        }
        // The timer counts in milliseconds, which is longer than a round trip nearby.
        if waited >= Duration::from_millis(1) {
            tokio::time::sleep((waited / 8).min(LONGEST_PAUSE)).await;
        }
        Ok(())
    }

    /// Starts afresh, after progress.
    pub fn renew(&mut self) {
        self.first_failure = None;
    }

    pub async fn retry<T, F: Future<Output = Result<T>>>(mut self, mut attempt: impl FnMut() -> F) -> Result<T> {
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => self.wait(error).await?,
            }
        }
    }
}
