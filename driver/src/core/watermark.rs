//! The watermark: the least, over partitions that are not idle, of the largest event time seen less `lateness`.

use std::time::Duration;

use tranche_common::job::EventTime;
use tranche_common::{Partition, Timestamp};

use super::inputs::{Inputs, Watch};
use super::{Checkpoint, Position};

#[derive(Debug)]
pub(super) struct Watermark<'a> {
    /// Never below the last committed batch's.
    pub time: Option<Timestamp>,
    pub held_by: Option<&'a Partition>,
}

impl Watch {
    fn event_time(&self) -> Option<&EventTime> {
        self.source.as_ref()?.event_time.as_ref()
    }

    /// Judged at the start of the last look, because nothing is known of the partition since.
    pub fn is_idle(&self, position: &Position, looked_at: Duration) -> bool {
        let is_long_quiet = |time: &EventTime| looked_at.saturating_sub(self.quiet_since) >= time.idle_after;
        self.event_time().is_some_and(is_long_quiet) && self.is_read_out(position)
    }
}

impl Inputs {
    pub fn watermark<'a>(&'a self, checkpoint: &'a Checkpoint, looked_at: Duration) -> Watermark<'a> {
        let mut slowest = self.unborn.first().map(|partition| (None, partition));
        let mut furthest = None;
        for (position, watch) in self.active(checkpoint) {
            let Some(event_time) = watch.event_time() else { continue };
            let own = position.max_event_time.map(|time| time.minus(event_time.lateness));
            furthest = furthest.max(own);
            if slowest.is_none_or(|(least, _)| own < least) && !watch.is_idle(position, looked_at) {
                slowest = Some((own, &position.partition));
            }
        }
        // With every partition idle, the answer must not depend on which of them went idle last.
        let time = slowest.map_or(furthest, |(least, _)| least);
        Watermark { time: time.max(checkpoint.clock.watermark), held_by: slowest.map(|(_, partition)| partition) }
    }
}
