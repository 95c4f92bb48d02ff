//! Reads the journal's entries, and creates them one at a time.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use serde::de::DeserializeOwned;
use tranche_common::store::Location;
use tranche_common::{Epoch, Error, JobId, Result};
use uuid::Uuid;

use super::entry::{Entry, EntryError, EpochOwner, FOLDER, State, StateNumbers, number_of, path_of};
use crate::shell::outages::Outages;

const STORE: &str = "the checkpoint's store";
const PROBE: &str = "journal/.probe";
/// An entry that stays absent while this many listings agree is lost, and not just cleaned up under the reader.
const LISTINGS_TO_CONFIRM_LOSS: u32 = 5;
/// Not a back-off: the listings must span a known time, which jitter would cut short.
const LISTING_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub(crate) struct Journal {
    store: Arc<dyn ObjectStore>,
    location: Location,
    outages: Outages,
}

/// The end of the journal.
#[derive(Debug)]
pub(crate) struct JournalTail<T> {
    pub owner: EpochOwner,
    pub state: T,
    pub(super) newest: u64,
    pub(super) states: StateNumbers,
}

pub(super) enum Creation {
    Ours,
    Taken(Bytes),
}

impl Journal {
    pub fn open(location: &Location, outages: Outages) -> Result<Self> {
        Ok(Self::new(location.open()?, location.clone(), outages))
    }

    pub(super) fn new(store: Arc<dyn ObjectStore>, location: Location, outages: Outages) -> Self {
        Self { store, location, outages }
    }

    pub(super) fn location(&self) -> &Location {
        &self.location
    }

    /// The whole checkpoint, for state files and table versions.
    pub fn store(&self) -> &Arc<dyn ObjectStore> {
        &self.store
    }

    /// `None` if the job has never started. Writes nothing, and is right while a live driver cleans up.
    pub async fn read<T: DeserializeOwned>(&self) -> Result<Option<JournalTail<T>>> {
        let (mut last_newest, mut agreeing) = (None, 0);
        loop {
            let Some(newest) = self.newest_number().await? else {
                if self.holds_state_files().await? && self.newest_number().await?.is_none() {
                    return Err(Error::fatal(format!("{} holds state files, but no journal", self.location))
                        .remedy("restore its journal folder, or delete the whole checkpoint to start a new job"));
                }
                return Ok(None);
            };
            let missing = match self.tail_at(newest).await? {
                Ok(tail) => return Ok(Some(tail)),
                Err(missing) => missing,
            };
            agreeing = if last_newest.replace(newest) == Some(newest) { agreeing + 1 } else { 1 };
            if agreeing == LISTINGS_TO_CONFIRM_LOSS {
                return Err(self.unreadable(missing, EntryError::Damaged("it is missing".to_owned())));
            }
            tokio::time::sleep(LISTING_PAUSE * agreeing).await;
        }
    }

    /// Writes a new job's first entry. `false` if another process has created the job meanwhile.
    pub async fn create<T: State>(&self, job_id: JobId, state: &T) -> Result<bool> {
        self.check_create_if_absent().await?;
        let owner = EpochOwner { job_id, epoch: Epoch(0), nonce: Uuid::new_v4(), address: None };
        let mut states = StateNumbers::default();
        states.push(1);
        let bytes = Entry { number: 1, owner, states, state: Some(state) }.encode();
        let is_ours = matches!(self.create_entry(1, bytes.into()).await?, Creation::Ours);
        // Clean-up may have freed the number.
        Ok(is_ours && self.read::<serde::de::IgnoredAny>().await?.is_some_and(|tail| tail.owner.job_id == job_id))
    }

    /// Refuses a store that lets a second writer overwrite the first.
    pub async fn check_create_if_absent(&self) -> Result<()> {
        use object_store::Error::{AlreadyExists, NotImplemented, NotSupported};
        let path = Path::from(PROBE);
        let is_refused = || async {
            let text = "Shows that this store refuses to create a file twice.\n";
            match self.store.put_opts(&path, text.into(), PutMode::Create.into()).await {
                Ok(_) | Err(NotImplemented { .. } | NotSupported { .. }) => Ok(false),
                Err(AlreadyExists { .. }) => Ok(true),
                Err(error) => Err(self.store_error(error)),
            }
        };
        if self.outages.retry(STORE, is_refused).await? || self.outages.retry(STORE, is_refused).await? {
            return Ok(());
        }
        Err(Error::fatal(format!("{} ignores create-if-absent, so two drivers could both write", self.location))
            .remedy("put the checkpoint in a folder, or on a store with conditional writes (If-None-Match)"))
    }

    /// The tail that ends in entry `newest`, or the number of an entry that it needs and that is gone.
    async fn tail_at<T: DeserializeOwned>(&self, newest: u64) -> Result<Result<JournalTail<T>, u64>> {
        let Some(Entry { owner, states, state, .. }) = self.entry::<T>(newest).await? else { return Ok(Err(newest)) };
        let state_number = states.newest().unwrap_or(newest);
        let state = match state {
            Some(state) => Some(state),
            None => {
                let entry = self.entry::<T>(state_number).await?;
                entry.filter(|entry| entry.owner.job_id == owner.job_id).and_then(|entry| entry.state)
            }
        };
        Ok(state.map(|state| JournalTail { owner, state, newest, states }).ok_or(state_number))
    }

    pub(super) async fn newest_number(&self) -> Result<Option<u64>> {
        let folder = Path::from(FOLDER);
        let list = || async { self.store.list_with_delimiter(Some(&folder)).await.map_err(|e| self.store_error(e)) };
        let files = self.outages.retry(STORE, list).await?.objects;
        Ok(files.iter().filter_map(|file| number_of(file.location.filename()?)).max())
    }

    async fn holds_state_files(&self) -> Result<bool> {
        let folder = Path::from("state");
        let first =
            || async { self.store.list(Some(&folder)).boxed().try_next().await.map_err(|e| self.store_error(e)) };
        Ok(self.outages.retry(STORE, first).await?.is_some())
    }

    pub(super) async fn entry<T: DeserializeOwned>(&self, number: u64) -> Result<Option<Entry<T>>> {
        self.entry_bytes(number).await?.map(|bytes| self.decode(number, &bytes)).transpose()
    }

    pub(super) async fn entry_bytes(&self, number: u64) -> Result<Option<Bytes>> {
        self.outages.retry(STORE, || self.fetch(number)).await
    }

    pub(super) fn decode<T: DeserializeOwned>(&self, number: u64, bytes: &[u8]) -> Result<Entry<T>> {
        Entry::decode(number, bytes).map_err(|error| self.unreadable(number, error))
    }

    async fn fetch(&self, number: u64) -> Result<Option<Bytes>> {
        match async { self.store.get(&path_of(number)).await?.bytes().await }.await {
            Ok(bytes) => Ok(Some(bytes)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.store_error(error)),
        }
    }

    /// After a failure the same bytes are sent again. What is then found is ours if the lost write did arrive, or if
    /// the store's client repeated it.
    pub(super) async fn create_entry(&self, number: u64, bytes: Bytes) -> Result<Creation> {
        let path = path_of(number);
        let create = || async {
            match self.store.put_opts(&path, bytes.clone().into(), PutMode::Create.into()).await {
                Ok(_) => Ok(Creation::Ours),
                Err(object_store::Error::AlreadyExists { .. }) => match self.fetch(number).await? {
                    Some(found) if found == bytes => Ok(Creation::Ours),
                    Some(found) => Ok(Creation::Taken(found)),
                    None => Err(Error::outage(format!("{} can be neither created nor read", self.name_of(number)))),
                },
                Err(error) => Err(self.store_error(error)),
            }
        };
        self.outages.retry(STORE, create).await
    }

    pub(super) fn name_of(&self, number: u64) -> String {
        format!("{}/{}", self.location.to_string().trim_end_matches('/'), path_of(number))
    }

    fn store_error(&self, error: object_store::Error) -> Error {
        let error = Error::from(error).context(format!("checkpoint {}", self.location));
        if is_missing_bucket(&error) {
            return Error::fatal(error.message).remedy("create the bucket, or correct `checkpoint`");
        }
        error
    }

    fn unreadable(&self, number: u64, error: EntryError) -> Error {
        let name = self.name_of(number);
        match error {
            EntryError::Damaged(why) => Error::fatal(format!("the journal entry {name} cannot be read: {why}")).remedy(
                "restore that file from a backup; or give up the job's progress and state: delete the checkpoint, \
                 set `start` (\"group\" resumes near where the job was) and run with --new",
            ),
            EntryError::UnknownFormat(format) => {
                Error::fatal(format!("the journal entry {name} has format {format}, which this release does not know"))
                    .remedy("run the release of Tranche that wrote it, or a later one")
            }
        }
    }
}

/// `object_store` gives the service's error code only as text.
fn is_missing_bucket(error: &Error) -> bool {
    ["NoSuchBucket", "ContainerNotFound"].iter().any(|code| error.message.contains(code))
}
