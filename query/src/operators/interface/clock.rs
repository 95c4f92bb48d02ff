//! Time, as one operator sees it. Times are microseconds.

use tranche_common::{BatchClock, Timestamp};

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
        let delayed = |watermark: Option<Timestamp>| match watermark {
            None => i64::MIN,
            Some(Timestamp::MAX) => i64::MAX,
            Some(watermark) => watermark.0.saturating_sub(delay),
        };
        let closed = delayed(clock.closed);
        Self { now: clock.time.0, closed, watermark: delayed(clock.watermark).max(closed) }
    }

    /// In `per-batch` mode nothing is late, and every window closes with its batch.
    pub fn batch_alone(clock: BatchClock) -> Self {
        Self { now: clock.time.0, closed: i64::MIN, watermark: i64::MAX }
    }
}
