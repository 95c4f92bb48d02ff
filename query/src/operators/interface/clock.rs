//! Time, as one operator sees it. Times are microseconds.

use tranche_common::BatchClock;

use crate::sql::lineage::{TimeBase, Windowing};

/// How an operator follows the watermark.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    /// Absent if no watermark follows the operator's time, which only `per-batch` mode allows.
    pub base: Option<TimeBase>,
    /// How long after the watermark passes a row's time the stages before may still emit that row.
    pub delay: i64,
    /// The operator holds its output back until the watermark passes it.
    pub waits_for_watermark: bool,
}

impl Timing {
    pub fn of_windows(windowing: &Windowing, waits_for_watermark: bool) -> Self {
        Self { base: windowing.base, delay: windowing.delay, waits_for_watermark }
    }
}

/// The clock of one batch.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct OperatorClock {
    pub now: i64,
    /// Windows that end at or before this were closed by earlier batches.
    pub closed: i64,
    /// Windows that end at or before this are closed once this batch is done.
    pub watermark: i64,
}

impl OperatorClock {
    /// `delay` is that of [`Timing`].
    pub fn new(clock: BatchClock, delay: i64) -> Self {
        let [closed, watermark] = [clock.closed, clock.watermark].map(|time| time.map_or(i64::MIN, |time| time.0));
        Self { now: clock.time.0, closed, watermark: watermark.max(closed) }.delayed(delay)
    }

    /// The clock for a column that trails this one by `delay`.
    pub fn delayed(self, delay: i64) -> Self {
        let delayed = |watermark: i64| match watermark {
            i64::MIN | i64::MAX => watermark,
            _ => watermark.saturating_sub(delay),
        };
        Self { now: self.now, closed: delayed(self.closed), watermark: delayed(self.watermark) }
    }

    /// In `per-batch` mode nothing is late, and every window closes with its batch.
    pub fn batch_alone(clock: BatchClock) -> Self {
        Self { now: clock.time.0, closed: i64::MIN, watermark: i64::MAX }
    }
}
