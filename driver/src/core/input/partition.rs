//! All that is known of one partition.

use std::time::Duration;

use tranche_common::job::{EventTime, Locality};
use tranche_common::{Offset, Timestamp};

use super::watch::{Availability, ObservedLog, PartitionWatch, Scheduling};
use crate::core::checkpoint::Position;
use crate::core::event::Site;
use crate::core::progress::LocalityLevel;

/// A partition's position and its watch. It borrows them, because the position lives in the checkpoint, which is
/// journaled whole.
#[derive(Clone, Copy, Debug)]
pub struct PartitionState<'a> {
    position: &'a Position,
    watch: &'a PartitionWatch,
}

impl<'a> PartitionState<'a> {
    pub(super) fn new(position: &'a Position, watch: &'a PartitionWatch) -> Self {
        Self { position, watch }
    }

    pub fn position(self) -> &'a Position {
        self.position
    }

    pub fn availability(self) -> &'a Availability {
        self.watch.availability()
    }

    pub fn log(self) -> &'a ObservedLog {
        self.watch.log()
    }

    pub fn scheduling(self) -> &'a Scheduling {
        self.watch.scheduling()
    }

    pub fn event_time(self) -> Option<&'a EventTime> {
        self.watch.event_time()
    }

    /// The watermark that this partition alone would allow.
    pub fn watermark(self) -> Option<Timestamp> {
        Some(self.position.max_event_time?.minus(self.event_time()?.lateness))
    }

    /// The event time that all of its recent records have reached.
    pub(super) fn reached(self) -> Option<Timestamp> {
        self.watch.recent().least_time()
    }

    /// The partition is part of the job.
    pub fn is_active(self) -> bool {
        *self.availability() != Availability::Ignored
    }

    /// Offsets known to be waiting, whether or not they can be read now.
    pub fn lag(self) -> u64 {
        self.watch.lag(self.position.next)
    }

    /// Offsets that a batch could take now.
    pub fn readable(self) -> u64 {
        let Availability::Readable(offsets) = self.availability() else { return 0 };
        self.position.next.distance_to(self.bound().map_or(offsets.end, |bound| bound.min(offsets.end)))
    }

    /// Offsets left until reading stops for good, if it does.
    pub fn remaining(self) -> Option<u64> {
        Some(self.position.next.distance_to(self.bound()?))
    }

    /// Judged at the start of the last poll, because nothing is known of the partition since.
    pub fn is_idle(self, polled_at: Duration) -> bool {
        self.event_time().is_some_and(|time| self.watch.quiet_for(polled_at) >= time.idle_after)
            && self.watch.is_exhausted(self.position.next)
    }

    /// How long there has been nothing to read.
    pub fn quiet_for(self, polled_at: Duration) -> Duration {
        if self.watch.is_exhausted(self.position.next) { self.watch.quiet_for(polled_at) } else { Duration::ZERO }
    }

    /// How near an executor at `site` is to where this partition is best read.
    pub fn locality_level(self, site: &Site, locality: Locality) -> LocalityLevel {
        let fixed = self.scheduling().fixed_host.as_ref().filter(|_| locality == Locality::Fixed);
        match fixed.or(self.log().leader.as_ref()) {
            Some(wanted) if wanted.host_names.iter().any(|name| site.host_names.contains(name)) => LocalityLevel::Host,
            Some(wanted) if wanted.rack.is_some() && wanted.rack == site.rack => LocalityLevel::Rack,
            _ => LocalityLevel::Any,
        }
    }

    /// The first offset that the last poll did not show, if the job would read it.
    pub(super) fn first_unseen(self) -> Option<Offset> {
        let Availability::Readable(offsets) = self.availability() else { return None };
        Some(offsets.end.max(self.position.next)).filter(|&end| self.bound().is_none_or(|bound| end < bound))
    }

    fn bound(self) -> Option<Offset> {
        self.log().stop_at.into_iter().chain(self.log().target).min()
    }
}
