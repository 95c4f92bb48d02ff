//! One journal file: a line with the format version and a checksum, then a line of JSON.

use std::ops::Range;
use std::sync::Arc;

use object_store::path::Path;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tranche_common::{Epoch, JobId};
use uuid::Uuid;

use crate::core::Checkpoint;
use crate::stored::Stored;

pub(super) const FOLDER: &str = "journal";
const MAGIC: &str = "tranche-journal";
const NEWEST_FORMAT: u32 = 5;
const NUMBER_DIGITS: usize = 20;

/// What state entries hold.
pub(crate) trait State: Serialize {
    /// The lowest format that can express this state.
    fn format(&self) -> u32;
}

impl State for Stored {
    fn format(&self) -> u32 {
        self.lowest_format()
    }
}

/// The driver that wrote an entry. Every entry names its writer, so the newest tells a waiting driver whom to probe.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct EpochOwner {
    pub job_id: JobId,
    /// Zero in the entry that creates the job.
    pub epoch: Epoch,
    /// Drawn for each claim, to tell a write of our own from a rival's.
    pub nonce: Uuid,
    /// Where the writer answers probes. Absent if there is nobody to wait for.
    pub address: Option<String>,
}

impl EpochOwner {
    pub fn successor(&self, address: Option<String>) -> Self {
        Self { job_id: self.job_id, epoch: self.epoch.next(), nonce: Uuid::new_v4(), address }
    }
}

/// The numbers of the state entries that may still exist, as ascending runs. The gaps are epoch entries.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct StateNumbers(Vec<Range<u64>>);

impl StateNumbers {
    pub fn push(&mut self, number: u64) {
        match self.0.last_mut() {
            Some(run) if run.end == number => run.end += 1,
            _ => self.0.push(number..number + 1),
        }
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|run| run.end - run.start).sum()
    }

    pub fn oldest(&self) -> Option<u64> {
        self.0.first().map(|run| run.start)
    }

    pub fn newest(&self) -> Option<u64> {
        self.0.last().map(|run| run.end - 1)
    }

    pub fn forget(&mut self, deleted: u64) {
        self.0.retain_mut(|run| {
            run.start = run.start.max(deleted + 1);
            !run.is_empty()
        });
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Entry<T> {
    /// The number that the file's name also has, so that a misplaced copy is found out.
    pub number: u64,
    #[serde(rename = "reign")]
    pub owner: EpochOwner,
    /// The newest of these holds the job's state: this entry, unless it is an epoch entry.
    pub states: StateNumbers,
    /// Absent in an epoch entry, which stays small because it is never deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<T>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum EntryError {
    Damaged(String),
    UnknownFormat(u32),
}

impl<T: State> Entry<&T> {
    pub fn encode(&self) -> Vec<u8> {
        // The first line has a fixed length, so it is filled in afterwards and the body is not copied.
        let format = self.state.map_or(1, T::format);
        let mut bytes = format!("{}\n", header(format, &[])).into_bytes();
        let line_end = bytes.len() - 1;
        serde_json::to_writer(&mut bytes, self).expect("a journal entry has only string keys");
        bytes.push(b'\n');
        let first_line = header(format, &bytes[line_end + 1..]);
        bytes[..line_end].copy_from_slice(first_line.as_bytes());
        bytes
    }
}

/// The bytes of an entry that holds `checkpoint`, for `examples/planning.rs` to time.
pub fn encode_journal_entry(checkpoint: Arc<Checkpoint>) -> Vec<u8> {
    let owner = EpochOwner { job_id: checkpoint.job_id, epoch: Epoch(1), nonce: Uuid::nil(), address: None };
    let state = Stored { checkpoint, sources: Arc::default(), last_progress: None };
    Entry { number: 1, owner, states: StateNumbers::default(), state: Some(&state) }.encode()
}

impl<T: DeserializeOwned> Entry<T> {
    pub fn decode(number: u64, bytes: &[u8]) -> Result<Self, EntryError> {
        let damaged = |why: &str| EntryError::Damaged(why.to_owned());
        let line_end = bytes.iter().position(|&byte| byte == b'\n').ok_or_else(|| damaged("it is cut short"))?;
        let (first_line, body) = (String::from_utf8_lossy(&bytes[..line_end]), &bytes[line_end + 1..]);
        let format = first_line.strip_prefix(MAGIC).and_then(|rest| rest.split(' ').nth(1)?.parse::<u32>().ok());
        let format = match format {
            None => return Err(damaged("it does not start like a journal entry")),
            Some(known @ 1..=NEWEST_FORMAT) => known,
            Some(other) => return Err(EntryError::UnknownFormat(other)),
        };
        if first_line != header(format, body) {
            return Err(damaged(if body.ends_with(b"\n") { "its checksum does not match" } else { "it is cut short" }));
        }
        let entry: Self = serde_json::from_slice(body).map_err(|error| EntryError::Damaged(error.to_string()))?;
        if entry.number != number {
            return Err(EntryError::Damaged(format!("it is a copy of entry {}", entry.number)));
        }
        Ok(entry)
    }
}

fn header(format: u32, body: &[u8]) -> String {
    format!("{MAGIC} {format} {:016x}", xxhash_rust::xxh3::xxh3_64(body))
}

pub(super) fn path_of(number: u64) -> Path {
    Path::from(format!("{FOLDER}/{number:0NUMBER_DIGITS$}"))
}

/// `None` for a stray file.
pub(super) fn number_of(file_name: &str) -> Option<u64> {
    let is_entry = file_name.len() == NUMBER_DIGITS && file_name.bytes().all(|byte| byte.is_ascii_digit());
    is_entry.then(|| file_name.parse().ok())?
}

/// An entry's state, and the bytes that this release writes for the same entry.
#[cfg(test)]
pub(crate) fn rewrite<T: State + DeserializeOwned>(number: u64, bytes: &[u8]) -> (Option<T>, Vec<u8>) {
    let Entry { number, owner, states, state } = Entry::<T>::decode(number, bytes).unwrap();
    let bytes = Entry { number, owner, states, state: state.as_ref() }.encode();
    (state, bytes)
}
