//! Outages that are being waited out, kept so that the job can say what it waits for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{info, warn};
use tranche_common::{Error, ErrorKind, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const REMINDER_INTERVAL: Duration = Duration::from_secs(30);
/// For failures that may pass but are not outages.
const MAX_RETRIES: u32 = 8;

#[derive(Clone, Default)]
pub(crate) struct Waits {
    current: Arc<Mutex<BTreeMap<String, Wait>>>,
    /// How long one outage is waited out. Without it, for ever.
    patience: Option<Duration>,
}

struct Wait {
    cause: String,
    logged_at: Instant,
    is_blocking: bool,
}

impl Waits {
    /// The same list of waits, but [`Self::outlast`] gives up after `patience`.
    pub fn for_at_most(&self, patience: Duration) -> Self {
        Self { current: self.current.clone(), patience: Some(patience) }
    }

    /// Gives up sooner, if it gives up at all.
    pub fn capped(&self, cap: Duration) -> Self {
        Self { current: self.current.clone(), patience: self.patience.map(|patience| patience.min(cap)) }
    }

    /// Repeats `attempt` for as long as it fails with an outage. `what` completes "waiting for".
    pub async fn outlast<T, F>(&self, what: &str, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let deadline = self.patience.map(|patience| (Instant::now() + patience, patience));
        let (mut pause, mut retries) = (FIRST_PAUSE, 0);
        let mut last_error: Option<Error> = None;
        let outcome = loop {
            let result = match deadline {
                None => attempt().await,
                Some((deadline, patience)) => match tokio::time::timeout_at(deadline, attempt()).await {
                    Ok(result) if result.is_ok() || Instant::now() < deadline => result,
                    late => {
                        let cause = late.ok().and_then(Result::err).or(last_error.take());
                        let cause = cause.unwrap_or_else(|| Error::outage("no answer"));
                        break Err(cause.context(format!("gave up on {what} after {} s", patience.as_secs())));
                    }
                },
            };
            match result {
                Err(error) if error.kind.is_transient() && retries < MAX_RETRIES => {
                    retries += u32::from(error.kind != ErrorKind::Outage);
                    self.record(what, &error.message, true);
                    last_error = Some(error);
                }
                done => break done,
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        };
        match (&outcome, last_error) {
            (Ok(_), None) => {}
            (Ok(_), Some(_)) => self.end(what),
            (Err(_), _) => drop(self.current.lock().remove(what)),
        }
        outcome
    }

    /// Notes a wait that holds up only part of the job.
    pub fn begin(&self, what: &str, cause: &str) {
        self.record(what, cause, false);
    }

    fn record(&self, what: &str, cause: &str, is_blocking: bool) {
        let now = Instant::now();
        let mut current = self.current.lock();
        let logged_at = current.get(what).map(|wait| wait.logged_at).filter(|&at| now < at + REMINDER_INTERVAL);
        current.insert(
            what.to_owned(),
            Wait { cause: cause.to_owned(), logged_at: logged_at.unwrap_or(now), is_blocking },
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

    /// The gravest wait as a sentence, and whether it holds up the whole job.
    pub fn gravest(&self) -> Option<(String, bool)> {
        let current = self.current.lock();
        let (what, wait) = current.iter().max_by_key(|(_, wait)| wait.is_blocking)?;
        Some((format!("Waiting for {what}: {}.", wait.cause), wait.is_blocking))
    }
}

#[cfg(test)]
mod tests;
