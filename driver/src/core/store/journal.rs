//! The core's side of the journal: one write at a time, and what may happen only once that write is durable.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tranche_common::{BatchId, Error, Result};

use crate::core::checkpoint::{Checkpoint, OutputRecord};
use crate::core::event::Command;
use crate::core::outbox::Outbox;
use crate::core::progress::{ProgressRecord, millis};

#[derive(Debug)]
pub struct JournalState {
    durable: Arc<Checkpoint>,
    durable_at: Duration,
    write: Option<Write>,
    /// Batches that have ended, until they are durable and published. One whose time includes that wait comes with
    /// when it was planned.
    unannounced: VecDeque<(ProgressRecord, Option<Duration>)>,
}

#[derive(Debug)]
struct Write {
    entry: Arc<Checkpoint>,
    /// Files that only earlier entries name.
    then_delete: Vec<String>,
    failures: u32,
    retry_at: Option<Duration>,
    last_error: Option<Error>,
}

impl JournalState {
    pub(super) fn new(durable: Checkpoint) -> Self {
        Self { durable: Arc::new(durable), durable_at: Duration::ZERO, write: None, unannounced: VecDeque::new() }
    }

    pub fn durable(&self) -> &Arc<Checkpoint> {
        &self.durable
    }

    pub fn durable_at(&self) -> Duration {
        self.durable_at
    }

    pub fn unannounced(&self, batch: BatchId) -> Option<&ProgressRecord> {
        self.unannounced.iter().map(|(record, _)| record).rfind(|record| record.batch == batch)
    }

    pub fn is_writing(&self) -> bool {
        self.write.is_some()
    }

    pub fn outage(&self) -> Option<&Error> {
        self.write.as_ref()?.last_error.as_ref()
    }

    /// Whether the last batch that ended is durable and visible. The next may not end before that.
    pub fn is_published(&self, working: &Checkpoint) -> bool {
        self.is_published_through(working.batch, working)
    }

    fn is_published_through(&self, batch: BatchId, working: &Checkpoint) -> bool {
        self.durable.batch >= batch && working.outputs.values().all(|output| output.to_publish.is_empty())
    }

    /// Whether the durable entry has the job and all the writers of `working`, so that a later driver would fence them.
    pub fn knows_writers_of(&self, working: &Checkpoint) -> bool {
        let is_known =
            |(&id, output): (_, &OutputRecord)| output.writers.len() <= self.durable.output(id).writers.len();
        Arc::ptr_eq(&self.durable.definition, &working.definition) && working.outputs.iter().all(is_known)
    }

    /// Whether the durable entry still names staged files that have been published since.
    pub fn names_published_files(&self, working: &Checkpoint) -> bool {
        self.durable.outputs.iter().any(|(&id, durable)| working.output(id).to_publish.len() < durable.to_publish.len())
    }

    pub(super) fn append(&mut self, entry: Arc<Checkpoint>, then_delete: Vec<String>, out: &mut Outbox) {
        debug_assert!(!self.is_writing());
        out.send(Command::Append(entry.clone()));
        self.write = Some(Write { entry, then_delete, failures: 0, retry_at: None, last_error: None });
    }

    pub(super) fn retry(&mut self, out: &mut Outbox) {
        if let Some(write) = &mut self.write
            && write.retry_at.take_if(|&mut instant| out.is_due(instant)).is_some()
        {
            out.send(Command::Append(write.entry.clone()));
        }
    }

    pub(super) fn on_appended(&mut self, result: Result<()>, out: &mut Outbox) -> Result<bool> {
        let Some(mut write) = self.write.take() else { return Ok(false) };
        match result {
            Ok(()) => {
                let has_batch_ended = write.entry.batch > self.durable.batch;
                (self.durable, self.durable_at) = (write.entry, out.now());
                if !write.then_delete.is_empty() {
                    out.send(Command::DeleteFiles(write.then_delete));
                }
                Ok(has_batch_ended)
            }
            Err(error) if error.kind.is_transient() => {
                out.fault(format!("cannot write the journal: {}", error.message));
                write.failures += 1;
                write.retry_at = Some(out.retry_at(write.failures));
                write.last_error = Some(error);
                self.write = Some(write);
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    pub(super) fn announce_later(&mut self, record: ProgressRecord, planned_at: Option<Duration>) {
        self.unannounced.push_back((record, planned_at));
    }

    pub(super) fn announce(&mut self, working: &Checkpoint, out: &mut Outbox) {
        while self.unannounced.front().is_some_and(|(record, _)| self.is_published_through(record.batch, working))
            && let Some((mut record, planned_at)) = self.unannounced.pop_front()
        {
            record.duration_ms = planned_at.map_or(record.duration_ms, |at| millis(out.since(at)));
            out.send(Command::Committed(Arc::new(record)));
        }
    }
}
