//! Taking the journal over, and writing to it until someone else does.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::de::{DeserializeOwned, IgnoredAny};
use tranche_common::{Error, Result};

use super::cleanup::Cleanup;
use super::entry::{Entry, EpochOwner, State};
use super::log::{Creation, Journal, JournalTail};

const CONFIRM_INTERVAL: Duration = Duration::from_secs(1);
const RECENT: Duration = Duration::from_millis(500);

/// The one right to append.
pub(crate) struct JournalWriter {
    leadership: Leadership,
    cleanup: Cleanup,
}

/// Tells whether this driver still owns the newest epoch.
#[derive(Clone)]
pub(crate) struct Leadership {
    journal: Journal,
    owner: Arc<EpochOwner>,
    /// Where the next entry goes, and so where a successor's epoch entry would be.
    next: Arc<AtomicU64>,
    /// No other driver had taken over by this time.
    confirmed_at: Arc<Mutex<Instant>>,
}

impl JournalWriter {
    /// Ends the epoch that wrote `tail`, and returns its last state. `None` if another claim came between: read the
    /// journal again.
    pub async fn claim<T: State + DeserializeOwned>(
        journal: &Journal,
        mut tail: JournalTail<T>,
        owner: EpochOwner,
    ) -> Result<Option<(Self, T)>> {
        let began = Instant::now();
        let number = loop {
            let number = tail.newest + 1;
            let entry = Entry::<&T> { number, owner: owner.clone(), states: tail.states.clone(), state: None };
            let Creation::Taken(bytes) = journal.create_entry(number, entry.encode().into()).await? else {
                break number;
            };
            // Following a busy driver entry by entry catches up with it, which listing each time might never do.
            match journal.decode::<T>(number, &bytes)? {
                Entry { owner, states, state: Some(state), .. } if owner == tail.owner => {
                    tail = JournalTail { owner, state, newest: number, states };
                }
                _ => return Ok(None),
            }
        };
        // A slow claim can land in a number that clean-up has freed. A folder's listing is no snapshot and may miss all
        // of a busy driver's entries, but clean-up goes oldest first, so the state that we read would be gone too.
        let state_number = tail.states.newest().unwrap_or(number);
        if journal.newest_number().await? != Some(number) || journal.entry::<IgnoredAny>(state_number).await?.is_none()
        {
            return Ok(None);
        }
        let leadership = Leadership {
            journal: journal.clone(),
            owner: Arc::new(owner),
            next: Arc::new((number + 1).into()),
            confirmed_at: Arc::new(Mutex::new(began)),
        };
        Ok(Some((Self { leadership, cleanup: Cleanup::start(journal.clone(), tail.states, number) }, tail.state)))
    }

    pub fn leadership(&self) -> &Leadership {
        &self.leadership
    }

    /// Returns once `state` is durable, having waited out a full disk or a store that is away. This is one request to
    /// the store. If the future is dropped, the writer must not be used again.
    pub async fn append<T: State>(&mut self, state: &T) -> Result<()> {
        let Leadership { journal, owner, next, confirmed_at } = &self.leadership;
        let (number, began) = (next.load(Ordering::Acquire), Instant::now());
        let mut states = self.cleanup.remaining();
        states.push(number);
        let bytes = Entry { number, owner: EpochOwner::clone(owner), states, state: Some(state) }.encode();
        if let Creation::Taken(found) = journal.create_entry(number, bytes.into()).await? {
            self.leadership.expect_ours(number, &found)?;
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

impl Leadership {
    pub fn owner(&self) -> &EpochOwner {
        &self.owner
    }

    /// Fails with `Replaced` if another driver has taken over.
    pub async fn confirm(&self) -> Result<()> {
        let began = Instant::now();
        let number = self.next.load(Ordering::Acquire);
        if let Some(found) = self.journal.entry_bytes(number).await? {
            self.expect_ours(number, &found)?;
        }
        *self.confirmed_at.lock() = began;
        Ok(())
    }

    /// Guards writes that the journal cannot fence. Costs nothing while batches commit, and stops a driver that wakes
    /// from a pause.
    pub async fn confirm_unless_recent(&self) -> Result<()> {
        let age = self.confirmed_at.lock().elapsed();
        if age < RECENT { Ok(()) } else { self.confirm().await }
    }

    /// Confirms every second, and returns why the leadership has ended.
    pub async fn ended(&self) -> Error {
        loop {
            tokio::time::sleep(CONFIRM_INTERVAL).await;
            if let Err(error) = self.confirm().await {
                return error;
            }
        }
    }

    fn expect_ours(&self, number: u64, found: &[u8]) -> Result<()> {
        let EpochOwner { epoch, nonce, address, .. } = self.journal.decode::<IgnoredAny>(number, found)?.owner;
        if nonce == self.owner.nonce {
            return Ok(());
        }
        let successor =
            address.map_or_else(|| "`tranche seek`".to_owned(), |address| format!("the driver at {address}"));
        Err(Error::replaced(format!("this driver was replaced: {successor} took the job over in epoch {epoch}")))
    }
}
