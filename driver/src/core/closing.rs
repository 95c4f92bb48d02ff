//! How a reign ends. Stopping is safe at any moment; these steps only leave less for the next driver and for readers.

use std::time::Duration;

use tranche_common::{ErrorKind, Result};

use super::{Command, Core, Phase, SinkRole, Totals};

/// How long SIGTERM waits for the running batch.
const FINISH_WITHIN: Duration = Duration::from_secs(15);
/// How long it may take, after SIGTERM or an error, to write the last entry and end open transactions.
const CLOSE_WITHIN: Duration = Duration::from_secs(5);
/// How long a job that has finished waits for a snapshot. A job of short runs would otherwise never get one.
const SNAPSHOT_WITHIN: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub(super) struct Stopping {
    requested_at: Option<Duration>,
    closing_since: Duration,
    error: Option<tranche_common::Error>,
}

impl Stopping {
    pub fn request(&mut self, now: Duration) {
        self.requested_at.get_or_insert(now);
    }

    pub fn is_requested(&self) -> bool {
        self.requested_at.is_some()
    }
}

impl Core {
    /// Gives up any running batch, which stays pending, and starts to tidy up. The first error stands.
    pub(super) fn close(&mut self, result: Result<()>) {
        if result.as_ref().is_err_and(|error| error.kind == ErrorKind::Replaced) {
            return self.stop(result);
        }
        if matches!(self.phase, Phase::Stopped) {
            return;
        }
        if self.stopping.error.is_none() {
            self.stopping.error = result.err();
            self.stopping.closing_since = self.out.now.steady;
        }
        if let Some(mut run) = self.run.take().filter(|run| run.has_begun()) {
            run.cancel_all(&mut self.out);
            self.sinks.fence_all();
        }
        self.phase = Phase::Closing;
        self.enforce_stop_deadline();
    }

    pub(super) fn stop(&mut self, result: Result<()>) {
        if !matches!(std::mem::replace(&mut self.phase, Phase::Stopped), Phase::Stopped) {
            self.run = None;
            let Totals { input_rows, bad_rows, late_rows, dead_letter_rows, .. } = self.out.totals;
            if bad_rows + late_rows > 0 {
                tracing::warn!(input_rows, bad_rows, late_rows, dead_letter_rows, "this run left some records out");
            }
            self.out.send(Command::Stop(result));
        }
    }

    /// A job that has simply finished has no deadline: it waits out any outage to publish its last batch.
    pub(super) fn enforce_stop_deadline(&mut self) {
        let Stopping { requested_at, closing_since, .. } = self.stopping;
        if matches!(self.phase, Phase::Closing) {
            let since = requested_at.max(self.stopping.error.as_ref().map(|_| closing_since));
            if since.is_some_and(|since| self.out.is_due(since.max(closing_since) + CLOSE_WITHIN)) {
                self.finish_closing();
            }
        } else if requested_at.is_some_and(|since| self.out.is_due(since + FINISH_WITHIN)) {
            self.out.fault("stopping before the batch has ended: the next driver will finish it".to_owned());
            self.close(Ok(()));
        }
    }

    pub(super) fn step_closing(&mut self) {
        // Before the sinks have been checked, nothing may be written.
        if self.is_ready && self.journal.is_dirty {
            return self.append();
        }
        if !self.sinks.is_idle() && (self.is_ready || self.stopping.error.is_none()) {
            return;
        }
        if !self.is_ready || self.stopping.error.is_some() {
            return self.finish_closing();
        }
        let wants_snapshot = self.working.pending.is_none() && !self.working.is_drained;
        if wants_snapshot
            && self.compactor.is_running()
            && !self.stopping.is_requested()
            && !self.out.is_due(self.stopping.closing_since + SNAPSHOT_WITHIN)
        {
            return;
        }
        // An entry that names nothing to publish lets the next run change the sink.
        let has_published = |&role: &SinkRole| {
            self.working.sink(role).to_publish.len() < self.journal.durable.sink(role).to_publish.len()
        };
        if wants_snapshot && self.compactor.has_finished() {
            self.garbage.replaced.extend(self.compactor.apply(&mut self.working));
            self.append();
        } else if SinkRole::BOTH.iter().any(has_published) {
            self.append();
        } else {
            self.finish_closing();
        }
    }

    fn finish_closing(&mut self) {
        let result = self.stopping.error.take().map_or(Ok(()), Err);
        self.stop(result);
    }
}
