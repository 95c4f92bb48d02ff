//! `max_drift`: a partition that is far ahead of the others in event time waits for them, so that a join does not hold
//! all of the faster stream.
//!
//! The slowest partition never waits. If it has nothing to read it goes idle, and then holds up no other. Nor does one
//! that has reached the job's end. One that cannot be read holds up the others, as it does the watermark.

use std::time::Duration;

use tranche_common::{Partition, TaskReport, Timestamp};

use super::partition::PartitionState;

/// With no `max_drift`, how far a partition may lead one that has a backlog.
const LEAD_IN_A_BACKLOG: Duration = Duration::from_secs(10);

/// The same for a query whose state is windows, which grows far more slowly with a lead.
const LEAD_OF_WINDOWS: Duration = Duration::from_secs(600);

/// A partition's newest event time, and the partition.
type Slowest<'a> = Option<(Timestamp, &'a Partition)>;

#[derive(Debug, Default)]
pub struct DriftLimit<'a> {
    /// Among the partitions that have records to read.
    busy: Slowest<'a>,
    /// Among those that have none, and are not yet idle.
    quiet: Slowest<'a>,
}

/// What holds where a source has no `max_drift`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DefaultDrift {
    /// The query's state does not grow with a lead.
    Unlimited,
    /// A partition may lead a quiet one by `idle_after`. On live data that one is idle by then, so nothing waits.
    Live,
    /// As `Live`, and there is more to read than one batch takes.
    Backlog,
    /// There is such a backlog, and only windows wait for the watermark. No partition waits for a quiet one.
    BacklogOfWindows,
}

impl<'a> DriftLimit<'a> {
    /// A partition that has shown no event time stands at `start`. None stands below the `committed` watermark.
    pub(super) fn of(
        partitions: impl Iterator<Item = PartitionState<'a>>,
        start: Option<Timestamp>,
        committed: Option<Timestamp>,
        polled_at: Duration,
    ) -> Self {
        let mut limit = Self::default();
        for state in partitions.filter(|state| !state.is_idle(polled_at) && state.remaining() != Some(0)) {
            let Some(settings) = state.event_time() else { continue };
            let floor = committed.map(|watermark| watermark.plus(settings.lateness));
            let Some(time) = state.position().max_event_time.or(start).max(floor) else { continue };
            let slowest = if state.readable() > 0 { &mut limit.busy } else { &mut limit.quiet };
            *slowest = slowest.filter(|&(least, _)| least <= time).or(Some((time, &state.position().partition)));
        }
        limit
    }

    /// The partition that `state` has to wait for, if any.
    pub fn awaited_by(&self, state: PartitionState, default: DefaultDrift) -> Option<&'a Partition> {
        let (own, settings) = (state.reached()?, state.event_time()?);
        let (busy, quiet) = match default {
            DefaultDrift::Unlimited => (None, None),
            DefaultDrift::Live => (None, Some(settings.idle_after)),
            DefaultDrift::Backlog => (Some(LEAD_IN_A_BACKLOG), Some(settings.idle_after)),
            DefaultDrift::BacklogOfWindows => (Some(LEAD_OF_WINDOWS), None),
        };
        let (busy, quiet) = (settings.max_drift.or(busy), settings.max_drift.or(quiet));
        let ahead_of = |slowest: Slowest<'a>, drift: Option<Duration>| {
            slowest
                .zip(drift)
                .filter(|&((least, _), drift)| own > least.plus(drift))
                .map(|((_, partition), _)| partition)
        };
        ahead_of(self.quiet, quiet).or(ahead_of(self.busy, busy))
    }
}

/// The last records of a partition. Its lead is that of the earliest: were a stray record from the future to make it
/// wait, the records behind that one would become late.
#[derive(Debug, Default)]
pub(super) struct RecentRecords {
    /// The least time in the last full set of records.
    full: Option<Timestamp>,
    /// The least time among the records since, and their number.
    since: (Option<Timestamp>, u64),
}

impl RecentRecords {
    pub fn add(&mut self, report: &TaskReport) {
        let (least, records) =
            (self.since.0.into_iter().chain(report.recent_event_time).min(), self.since.1 + report.rows);
        *self = match records < TaskReport::RECENT_RECORDS as u64 {
            true => Self { since: (least, records), ..*self },
            false => Self { full: least, since: (None, 0) },
        };
    }

    pub fn least_time(&self) -> Option<Timestamp> {
        Some(self.full?.min(self.since.0.unwrap_or(Timestamp::MAX)))
    }
}
