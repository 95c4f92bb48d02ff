//! The watermark: the least, over partitions that are not idle, of the largest event time seen less `lateness`.

use std::time::Duration;

use tranche_common::job::EventTime;
use tranche_common::{Partition, Timestamp};

use super::inputs::{Inputs, Watch};
use super::{Checkpoint, Position, is_ahead_of_clock};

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
        let quiet = self.quiet_before + looked_at.saturating_sub(self.quiet_since);
        self.event_time().is_some_and(|time| quiet >= time.idle_after) && self.is_read_out(position)
    }
}

impl Inputs {
    /// Notes the time on each position that lacks one, so that quiet time counts across runs. Says whether any did.
    pub fn date_quiet_spells(&self, checkpoint: &mut Checkpoint, now: Timestamp) -> bool {
        let mut has_dated = false;
        for (position, watch) in checkpoint.positions.iter_mut().zip(&self.watches) {
            if watch.event_time().is_some() && position.quiet_since.is_none_or(|since| is_ahead_of_clock(since, now)) {
                (position.quiet_since, has_dated) = (Some(now), true);
            }
        }
        has_dated
    }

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
