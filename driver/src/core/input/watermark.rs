//! The watermark: the least, over partitions that are not idle, of the largest event time seen less `lateness`.

use std::time::Duration;

use tranche_common::{Partition, Timestamp};

use super::partition::PartitionState;

#[derive(Debug)]
pub struct Watermark<'a> {
    /// Never below the last committed batch's.
    pub time: Option<Timestamp>,
    pub held_by: Option<&'a Partition>,
    /// Present while every partition is idle: the longest `follow_clock` of any source.
    pub follow_clock: Option<Duration>,
}

impl<'a> Watermark<'a> {
    /// A partition `without_position` has shown no event time, so it holds the watermark where it is.
    pub(super) fn of(
        partitions: impl Iterator<Item = PartitionState<'a>>,
        without_position: Option<&'a Partition>,
        committed: Option<Timestamp>,
        polled_at: Duration,
    ) -> Self {
        let mut slowest = without_position.map(|partition| (None, partition));
        let (mut furthest, mut follow_clock) = (None, None);
        for state in partitions {
            let Some(event_time) = state.event_time() else { continue };
            let own = state.watermark();
            (furthest, follow_clock) = (furthest.max(own), follow_clock.max(event_time.follow_clock));
            if slowest.is_none_or(|(least, _)| own < least) && !state.is_idle(polled_at) {
                slowest = Some((own, &state.position().partition));
            }
        }
        // With every partition idle, the answer must not depend on which of them went idle last.
        let time = slowest.map_or(furthest, |(least, _)| least);
        let held_by = slowest.map(|(_, partition)| partition);
        Self { time: time.max(committed), held_by, follow_clock: follow_clock.filter(|_| held_by.is_none()) }
    }
}
