//! The few words that tell health from trouble in a job that commits.

use std::time::Duration;

use tranche_common::Partition;

use super::StatusView;
use super::types::Tone;
use crate::core::trend::Pacing;

/// How long a partition must be quiet, besides a cycle, to be blamed for windows that stay open.
const QUIET: Duration = Duration::from_secs(3);
/// How far in event time the others must be ahead of it then, and ahead of one whose records still come.
const LEAD: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(300));

pub(super) struct Headline {
    pub words: String,
    pub tone: Tone,
    /// A sentence on what to do, with a space before it.
    pub advice: &'static str,
}

impl StatusView<'_> {
    pub(super) fn headline(&self, held_by: Option<&Partition>, now: Duration) -> Headline {
        let pacing = self.trend.pacing(self.input.lag(self.checkpoint), now);
        let held = held_by.and_then(|holder| Some((holder, self.why_held(holder, pacing)?)));
        let (late, bad) = self.trend.dropped_percent(now);
        let troubles = [
            held.map(|(holder, _)| format!("windows are held by {holder}")),
            (late > 0).then(|| format!("dropping {late}% as late")),
            (bad > 0).then(|| format!("dropping {bad}% as bad")),
        ];
        let troubles = Vec::from_iter(troubles.into_iter().flatten());
        let (pace, tone) = match pacing {
            Pacing::KeepingUp => (troubles.is_empty().then(|| "keeping up".to_owned()), Tone::Good),
            Pacing::CatchingUp(None) => (Some("catching up".to_owned()), Tone::Busy),
            Pacing::CatchingUp(Some(left)) => (Some(format!("catching up, about {} left", roughly(left))), Tone::Busy),
            Pacing::Level => (Some("behind, and not gaining".to_owned()), Tone::Warning),
            Pacing::FallingBehind => (Some("falling behind".to_owned()), Tone::Warning),
        };
        Headline {
            tone: if troubles.is_empty() { tone } else { Tone::Warning },
            words: Vec::from_iter(pace.into_iter().chain(troubles)).join("; "),
            advice: held.map_or("", |(_, why)| why),
        }
    }

    /// Some partition always has the least event time. That is trouble only if it is well behind the others, and they
    /// would have closed a window.
    fn why_held(&self, holder: &Partition, pacing: Pacing) -> Option<&'static str> {
        let state = self.input.partition(self.checkpoint, self.checkpoint.index_of(holder, 0).ok()?);
        let furthest = self.input.active(self.checkpoint).filter_map(|other| other.watermark()).max()?;
        self.checkpoint.next_due().filter(|due| *due <= furthest)?;
        let newest = self.input.active(self.checkpoint).filter_map(|other| other.position().max_event_time).max()?;
        let lead = state.position().max_event_time.map_or(Duration::MAX, |own| newest.since(own));
        if state.quiet_for(self.input.poller().polled_at()) >= self.trend.cycle().saturating_add(QUIET) && lead > LEAD.0
        {
            Some(" It has no new records, and is waited for until the source's idle_after has passed.")
        } else if pacing == Pacing::KeepingUp && lead > LEAD.1 && lead < Duration::MAX {
            Some(" Its event times are far behind those of other partitions.")
        } else {
            None
        }
    }
}

fn roughly(time: Duration) -> String {
    match time.as_secs().div_ceil(60) {
        0 | 1 => "1 minute".to_owned(),
        minutes @ 2..=10 => format!("{minutes} minutes"),
        minutes @ 11..=30 => format!("{} minutes", minutes.next_multiple_of(5)),
        minutes @ 31..120 => format!("{} minutes", minutes.next_multiple_of(15)),
        minutes => format!("{} hours", minutes / 60),
    }
}
