//! Taking the journal over, and writing to it until someone else does.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::de::{DeserializeOwned, IgnoredAny};
use tranche_common::{Error, Result};

use super::cleanup::Cleanup;
use super::entry::{Entry, Reign, State};
use super::{Creation, Journal, Tail};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const RECENT: Duration = Duration::from_millis(500);

/// The one right to append.
pub(crate) struct Writer {
    tenure: Tenure,
    cleanup: Cleanup,
}

/// Tells whether a reign still lasts.
#[derive(Clone)]
pub(crate) struct Tenure {
    journal: Journal,
    reign: Arc<Reign>,
    /// Where the next entry goes, and so where a successor's epoch entry would be.
    next: Arc<AtomicU64>,
    /// The reign is known to have lasted until then.
    confirmed_at: Arc<Mutex<Instant>>,
}

impl Journal {
    /// Ends the reign that wrote `tail`, and returns its last state. `None` if another claim came between: read the
    /// journal again.
    pub async fn claim<T: State + DeserializeOwned>(
        &self,
        mut tail: Tail<T>,
        reign: Reign,
    ) -> Result<Option<(Writer, T)>> {
        let began = Instant::now();
        let number = loop {
            let number = tail.newest + 1;
            let entry = Entry::<&T> { number, reign: reign.clone(), states: tail.states.clone(), state: None };
            let Creation::Taken(bytes) = self.create_entry(number, entry.encode().into()).await? else { break number };
            // Following a busy driver entry by entry catches up with it, which listing each time might never do.
            match self.decode::<T>(number, &bytes)? {
                Entry { reign, states, state: Some(state), .. } if reign == tail.reign => {
                    tail = Tail { reign, state, newest: number, states };
                }
                _ => return Ok(None),
            }
        };
        // A slow claim can land in a number that clean-up has freed. A folder's listing is no snapshot and may miss all
        // of a busy driver's entries, but clean-up goes oldest first, so the state that we read would be gone too.
        let state_number = tail.states.newest().unwrap_or(number);
        if self.newest_number().await? != Some(number) || self.entry::<IgnoredAny>(state_number).await?.is_none() {
            return Ok(None);
        }
        let tenure = Tenure {
            journal: self.clone(),
            reign: Arc::new(reign),
            next: Arc::new((number + 1).into()),
            confirmed_at: Arc::new(Mutex::new(began)),
        };
        Ok(Some((Writer { tenure, cleanup: Cleanup::start(self.clone(), tail.states, number) }, tail.state)))
    }
}

impl Writer {
    pub fn tenure(&self) -> &Tenure {
        &self.tenure
    }

    /// Returns once `state` is durable, having waited out a full disk or a store that is away. This is one request to
    /// the store. If the future is dropped, the writer must not be used again.
    pub async fn append<T: State>(&mut self, state: &T) -> Result<()> {
        let Tenure { journal, reign, next, confirmed_at } = &self.tenure;
        let (number, began) = (next.load(Ordering::Acquire), Instant::now());
        let mut states = self.cleanup.remaining();
        states.push(number);
        let bytes = Entry { number, reign: Reign::clone(reign), states, state: Some(state) }.encode();
        if let Creation::Taken(found) = journal.create_entry(number, bytes.into()).await? {
            self.tenure.expect_ours(number, &found)?;
            return Err(Error::bug(format!("{} was written twice", journal.name_of(number))));
        }
        next.store(number + 1, Ordering::Release);
        *confirmed_at.lock() = began;
        self.cleanup.note_written(number);
        Ok(())
    }

    /// Lets clean-up finish.
    pub async fn close(self) {
        self.cleanup.finish().await;
    }
}

impl Tenure {
    pub fn reign(&self) -> &Reign {
        &self.reign
    }

    /// Fails with `Replaced` if another driver has taken over.
    pub async fn confirm(&self) -> Result<()> {
        let began = Instant::now();
        let number = self.next.load(Ordering::Acquire);
        if let Some(found) = self.journal.waits.outlast(super::WAIT, || self.journal.fetch(number)).await? {
            self.expect_ours(number, &found)?;
        }
        *self.confirmed_at.lock() = began;
        Ok(())
    }

    /// For what the journal cannot fence. It is free while batches commit, and stops a driver that wakes from a pause.
    pub async fn confirm_unless_recent(&self) -> Result<()> {
        let age = self.confirmed_at.lock().elapsed();
        if age < RECENT { Ok(()) } else { self.confirm().await }
    }

    /// Looks every second, and returns why the reign is over.
    pub async fn ended(&self) -> Error {
        loop {
            tokio::time::sleep(LOOK_INTERVAL).await;
            if let Err(error) = self.confirm().await {
                return error;
            }
        }
    }

    fn expect_ours(&self, number: u64, found: &[u8]) -> Result<()> {
        let Reign { epoch, nonce, address, .. } = self.journal.decode::<IgnoredAny>(number, found)?.reign;
        if nonce == self.reign.nonce {
            return Ok(());
        }
        let successor =
            address.map_or_else(|| "`tranche seek`".to_owned(), |address| format!("the driver at {address}"));
        Err(Error::replaced(format!("this driver was replaced: {successor} took the job over in epoch {epoch}")))
    }
}
