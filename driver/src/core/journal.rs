//! The core's side of the journal: one write at a time, and what may happen only once it is durable.

use std::sync::Arc;
use std::time::Duration;

use tranche_common::{Error, Result};

use super::outbox::backoff;
use super::{Checkpoint, Command, Core, ProgressRecord, SinkRequest, SinkRole};

#[derive(Debug)]
pub(super) struct Journal {
    pub durable: Arc<Checkpoint>,
    pub durable_at: Duration,
    /// The working checkpoint holds something that must be written even if no batch follows.
    pub is_dirty: bool,
    write: Option<Write>,
    /// A batch that has ended, with when it was planned, until it is durable and published.
    pub unannounced: Option<(ProgressRecord, Duration)>,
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

impl Journal {
    pub fn new(durable: Checkpoint) -> Self {
        Self { durable: Arc::new(durable), durable_at: Duration::ZERO, is_dirty: false, write: None, unannounced: None }
    }

    pub fn is_writing(&self) -> bool {
        self.write.is_some()
    }

    pub fn outage(&self) -> Option<&Error> {
        self.write.as_ref()?.last_error.as_ref()
    }
}

impl Core {
    pub(super) fn append(&mut self) {
        debug_assert!(!self.journal.is_writing());
        let then_delete = self.take_garbage();
        let entry = Arc::new(self.working.clone());
        self.out.send(Command::Append(entry.clone()));
        self.journal.is_dirty = false;
        self.journal.write = Some(Write { entry, then_delete, failures: 0, retry_at: None, last_error: None });
    }

    pub(super) fn retry_append(&mut self) {
        if let Some(write) = &mut self.journal.write
            && write.retry_at.take_if(|&mut instant| self.out.is_due(instant)).is_some()
        {
            self.out.send(Command::Append(write.entry.clone()));
        }
    }

    pub(super) fn on_appended(&mut self, result: Result<()>) {
        let Some(mut write) = self.journal.write.take() else { return };
        match result {
            Ok(()) => {
                let has_batch_ended = write.entry.batch > self.journal.durable.batch;
                (self.journal.durable, self.journal.durable_at) = (write.entry, self.out.now.steady);
                if !write.then_delete.is_empty() {
                    self.out.send(Command::DeleteFiles(write.then_delete));
                }
                if has_batch_ended {
                    self.publish();
                }
            }
            Err(error) if error.kind.is_transient() => {
                self.out.fault(format!("cannot write the journal: {}", error.message));
                write.failures += 1;
                write.retry_at = Some(self.out.after(backoff(write.failures)));
                write.last_error = Some(error);
                self.journal.write = Some(write);
            }
            Err(error) => self.stop(Err(error)),
        }
    }

    /// Publishes what the durable entry names, and then sweeps if there may be losers.
    pub(super) fn publish(&mut self) {
        let batch = self.journal.durable.batch;
        for role in SinkRole::BOTH {
            let files = &self.working.sink(role).to_publish;
            if !files.is_empty() {
                self.sinks.request(role, SinkRequest::Publish { batch, files: files.clone() });
            }
        }
        if std::mem::take(&mut self.may_have_losers) {
            self.sinks.sweep(self.epoch, batch);
        }
    }

    /// Whether the last batch that ended is durable and visible. The next may not end before that.
    pub(super) fn is_published(&self) -> bool {
        self.journal.durable.batch == self.working.batch
            && SinkRole::BOTH.iter().all(|&role| self.working.sink(role).to_publish.is_empty())
    }

    pub(super) fn announce(&mut self) {
        if self.is_published()
            && let Some((mut record, planned_at)) = self.journal.unannounced.take()
        {
            record.duration_ms = super::outbox::millis(self.out.since(planned_at));
            self.out.send(Command::Committed(Arc::new(record)));
        }
    }
}
