//! How a driver starts and stops. Stopping is safe at any moment; closing only leaves less for the next driver and for
//! readers. The first error stands, and [`Command::Stop`] is sent once.

use std::time::Duration;

use tranche_common::{Error, Result};

use super::checkpoint::WorkingCheckpoint;
use super::event::Command;
use super::outbox::Outbox;
use super::progress::Totals;
use super::sinks::{Haste, Sinks};
use super::store::CheckpointStore;

/// How long SIGTERM waits for the running batch.
const FINISH_WITHIN: Duration = Duration::from_secs(15);
/// How long of that it waits for staged files to be merged.
const MERGE_WITHIN: Duration = Duration::from_secs(10);
/// How long it may take, after SIGTERM or an error, to write the last entry and end open transactions.
const CLOSE_WITHIN: Duration = Duration::from_secs(5);
/// How long a job that has finished waits for a snapshot. A job of short runs would otherwise never get one.
const SNAPSHOT_WITHIN: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// Fencing the sinks and checking them against the journal.
    #[default]
    Opening,
    /// Planning, running or settling batches.
    Active,
    Closing,
    Stopped,
}

#[derive(Debug, Default)]
pub struct Lifecycle {
    phase: Phase,
    is_ready: bool,
    stop_requested_at: Option<Duration>,
    closing_since: Duration,
    error: Option<Error>,
}

impl Lifecycle {
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// The driver has been active, so the sinks were fenced and agreed with the journal.
    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    pub fn activate(&mut self) {
        (self.phase, self.is_ready) = (Phase::Active, true);
    }

    pub fn request_stop(&mut self, now: Duration) {
        self.stop_requested_at.get_or_insert(now);
    }

    pub fn is_stop_requested(&self) -> bool {
        self.stop_requested_at.is_some()
    }

    /// How soon files that wait are to be published, if the job itself asks for `haste`. Absent if they are left alone.
    pub fn haste(&self, haste: Haste, has_no_executor: bool, out: &mut Outbox) -> Option<Haste> {
        match (self.phase, self.stop_requested_at) {
            (Phase::Active, Some(since)) if has_no_executor || out.is_due(since + MERGE_WITHIN) => Some(Haste::AtOnce),
            (Phase::Active, _) => Some(haste),
            (Phase::Closing, _) if self.is_ready && self.error.is_none() => Some(Haste::AtOnce),
            _ => None,
        }
    }

    /// Whether SIGTERM has waited long enough for the running batch.
    pub fn gives_up_on_batch(&self, out: &mut Outbox) -> bool {
        let gives_up = matches!(self.phase, Phase::Opening | Phase::Active)
            && self.stop_requested_at.is_some_and(|since| out.is_due(since + FINISH_WITHIN));
        if gives_up {
            out.fault("stopping before the batch has ended: the next driver will finish it".to_owned());
        }
        gives_up
    }

    pub fn close(&mut self, result: Result<()>, out: &mut Outbox) {
        if self.phase == Phase::Stopped {
            return;
        }
        if self.error.is_none() {
            (self.error, self.closing_since) = (result.err(), out.now());
        }
        self.phase = Phase::Closing;
        self.stop_if_overdue(out);
    }

    /// A job that has simply finished has no deadline: it waits out any outage to publish its last batch.
    pub fn stop_if_overdue(&mut self, out: &mut Outbox) {
        let since = self.stop_requested_at.max(self.error.as_ref().map(|_| self.closing_since));
        if self.phase == Phase::Closing
            && since.is_some_and(|since| out.is_due(since.max(self.closing_since) + CLOSE_WITHIN))
        {
            self.finish_closing(out);
        }
    }

    pub fn step_closing(
        &mut self,
        checkpoint: &mut WorkingCheckpoint,
        store: &mut CheckpointStore,
        sinks: &Sinks,
        out: &mut Outbox,
    ) {
        // Before the sinks have been checked, nothing may be written.
        if self.is_ready && checkpoint.is_dirty() {
            return store.append(checkpoint, out);
        }
        if !sinks.is_idle() && (self.is_ready || self.error.is_none()) {
            return;
        }
        if !self.is_ready || self.error.is_some() {
            return self.finish_closing(out);
        }
        let wants_snapshot = checkpoint.pending.is_none() && !checkpoint.is_drained;
        if wants_snapshot
            && store.is_compacting()
            && !self.is_stop_requested()
            && !out.is_due(self.closing_since + SNAPSHOT_WITHIN)
        {
            return;
        }
        let has_new_snapshot = wants_snapshot && store.apply_snapshots(checkpoint);
        // An entry that names nothing to publish lets the next run change the sink.
        if has_new_snapshot || store.journal().names_published_files(checkpoint) {
            store.append(checkpoint, out);
        } else {
            self.finish_closing(out);
        }
    }

    pub fn stop(&mut self, result: Result<()>, out: &mut Outbox) {
        if std::mem::replace(&mut self.phase, Phase::Stopped) != Phase::Stopped {
            let Totals { input_rows, bad_rows, late_rows, dead_letter_rows, .. } = out.totals;
            if bad_rows + late_rows > 0 {
                tracing::warn!(input_rows, bad_rows, late_rows, dead_letter_rows, "this run left some records out");
            }
            out.send(Command::Stop(result));
        }
    }

    fn finish_closing(&mut self, out: &mut Outbox) {
        let result = self.error.take().map_or(Ok(()), Err);
        self.stop(result, out);
    }
}
