//! A batch's time and watermark, and when the watermark alone is reason for a batch.

use std::time::Duration;

use tranche_common::{BatchClock, Timestamp};

use crate::core::checkpoint::Checkpoint;
use crate::core::input::InputTracker;
use crate::core::outbox::Outbox;

/// A batch that `drains` the job closes every window.
pub fn next(checkpoint: &Checkpoint, input: &InputTracker, drains: bool, now: Timestamp) -> BatchClock {
    let shape = &checkpoint.definition.shape;
    let time = now.max(checkpoint.clock.time);
    let watermark = if drains && shape.waits_for_watermark {
        Some(Timestamp::MAX)
    } else if shape.on_batch_time {
        Some(time)
    } else {
        // The clock is followed only as far as something falls due, so that an idle job writes nothing.
        let watermark = input.watermark(checkpoint);
        let by_clock = watermark.follow_clock.map(|behind| time.minus(behind));
        watermark.time.max(by_clock.filter(|&time| checkpoint.next_due().is_some_and(|due| due <= time)))
    };
    BatchClock { time, watermark, closed: checkpoint.clock.watermark }
}

/// A watermark that closes nothing is not due before `empty_batch_at`.
pub fn is_watermark_due(
    clock: &BatchClock,
    checkpoint: &Checkpoint,
    empty_batch_at: Option<Duration>,
    out: &mut Outbox,
) -> bool {
    let shape = &checkpoint.definition.shape;
    if !shape.waits_for_watermark || checkpoint.state.is_empty() {
        return false;
    }
    let next_due = checkpoint.next_due();
    let has_risen = clock.watermark > clock.closed;
    if has_risen
        && (clock.watermark == Some(Timestamp::MAX) || next_due.is_some_and(|due| Some(due) <= clock.watermark))
    {
        return true;
    }
    if shape.on_batch_time {
        if let Some(due) = next_due.filter(|&due| due > clock.time) {
            out.is_due(out.after(due.since(clock.time)));
        }
        return false;
    }
    // The watermark closes no window that has rows, but it decides which later rows are late.
    has_risen && empty_batch_at.is_none_or(|instant| out.is_due(instant))
}
