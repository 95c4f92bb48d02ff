//! The job's numbered, append-only record at the checkpoint location.
//!
//! - An entry is only ever created, at the number after the newest, so of two writers one collides.
//! - A *state entry* holds all that a restart needs. Only the newest counts, and older ones are deleted, oldest first.
//! - An *epoch entry* starts a driver's epoch. It is never deleted: it is what the old driver collides with.
//! - Entry 1 creates the job and belongs to no epoch, so every driver starts by taking over.
//!
//! A file appears whole or not at all. A damaged newest entry was therefore once whole and may have been acted on, so
//! it is never stepped over. What the state means is the core's business.

mod cleanup;
mod entry;
mod log;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use self::entry::EpochOwner;
pub use self::entry::encode_journal_entry;
#[cfg(test)]
pub(crate) use self::entry::rewrite;
pub(crate) use self::log::{Journal, JournalTail};
pub(crate) use self::writer::{JournalWriter, Leadership};
