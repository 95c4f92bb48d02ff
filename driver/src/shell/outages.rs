//! Outages that are being waited out, kept so that the job can say what it waits for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{info, warn};
use tranche_common::{Backoff, Error, ErrorKind, Result};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));
const REMINDER_INTERVAL: Duration = Duration::from_secs(30);
/// The limit on retries of failures that may pass but are not outages.
const MAX_RETRIES: u32 = 8;

#[derive(Clone, Default)]
pub(crate) struct Outages {
    current: Arc<Mutex<BTreeMap<String, Outage>>>,
    /// How long one outage is waited out. `None` waits for ever.
    timeout: Option<Duration>,
}

struct Outage {
    cause: String,
    logged_at: Instant,
    is_blocking: bool,
}

/// Ends a wait however its future does, which may be by being dropped.
struct Wait<'a> {
    outages: &'a Outages,
    what: &'a str,
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.outages.current.lock().remove(self.what);
    }
}

impl Outages {
    /// Shares the list of outages, but [`Self::retry`] gives up after `timeout`.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { current: self.current.clone(), timeout: Some(timeout) }
    }

    /// Lowers the timeout to `cap`, if there is a timeout.
    pub fn capped(&self, cap: Duration) -> Self {
        Self { current: self.current.clone(), timeout: self.timeout.map(|timeout| timeout.min(cap)) }
    }

    /// Repeats `attempt` for as long as it fails with an outage. `what` completes "waiting for".
    pub async fn retry<T, F>(&self, what: &str, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let deadline = self.timeout.map(|timeout| (Instant::now() + timeout, timeout));
        let (mut failures, mut retries) = (0_u32, 0);
        let (mut last_error, mut wait): (Option<Error>, Option<Wait>) = (None, None);
        let outcome = loop {
            let result = match deadline {
                None => attempt().await,
                Some((deadline, timeout)) => match tokio::time::timeout_at(deadline, attempt()).await {
                    Ok(result) if result.is_ok() || Instant::now() < deadline => result,
                    late => {
                        let cause = late.ok().and_then(Result::err).or(last_error.take());
                        let cause = cause.unwrap_or_else(|| Error::outage("no answer"));
                        break Err(cause.context(format!("gave up on {what} after {} s", timeout.as_secs())));
                    }
                },
            };
            match result {
                Err(error) if error.kind.is_transient() && retries < MAX_RETRIES => {
                    retries += u32::from(error.kind != ErrorKind::Outage);
                    self.record(what, &error.message, true);
                    wait.get_or_insert_with(|| Wait { outages: self, what });
                    last_error = Some(error);
                }
                done => break done,
            }
            failures = failures.saturating_add(1);
            tokio::time::sleep(BACKOFF.wait(failures)).await;
        };
        if outcome.is_ok() && wait.is_some() {
            self.end(what);
        }
        outcome
    }

    /// Notes an outage that holds up only part of the job.
    pub fn begin(&self, what: &str, cause: &str) {
        self.record(what, cause, false);
    }

    fn record(&self, what: &str, cause: &str, is_blocking: bool) {
        let now = Instant::now();
        let mut current = self.current.lock();
        let logged_at = current.get(what).map(|outage| outage.logged_at).filter(|&at| now < at + REMINDER_INTERVAL);
        current.insert(
            what.to_owned(),
            Outage { cause: cause.to_owned(), logged_at: logged_at.unwrap_or(now), is_blocking },
        );
        drop(current);
        if logged_at.is_none() {
            warn!(cause, "waiting for {what}");
        }
    }

    pub fn end(&self, what: &str) {
        if self.current.lock().remove(what).is_some() {
            info!("no longer waiting for {what}");
        }
    }

    /// The worst outage as a sentence, and whether it holds up the whole job.
    pub fn worst(&self) -> Option<(String, bool)> {
        let current = self.current.lock();
        let (what, outage) = current.iter().max_by_key(|(_, outage)| outage.is_blocking)?;
        Some((format!("Waiting for {what}: {}.", outage.cause), outage.is_blocking))
    }
}

#[cfg(test)]
mod tests;
