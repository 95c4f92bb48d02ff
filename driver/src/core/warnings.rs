//! What stops no batch, but suggests that the job is not doing what its user means.

use std::time::Duration;

use tranche_common::Timestamp;

use super::progress::ProgressRecord;

/// The clocks of two drivers' hosts may differ by this much.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(60);

/// Batch time never falls, so after a clock that was ahead it stands still until the real time gets there.
pub fn is_ahead_of_clock(batch_time: Timestamp, clock: Timestamp) -> bool {
    batch_time > clock.plus(CLOCK_TOLERANCE)
}

pub(super) fn of_clock(batch_time: Timestamp, clock: Timestamp) -> Option<String> {
    is_ahead_of_clock(batch_time, clock).then(|| {
        format!(
            "batch time is stuck at {batch_time}, which is ahead of this host's clock, so now() stands still, and so \
             do windows on it and state_ttl. If this clock is wrong, set it. If an earlier one was, stop the job and \
             run `tranche seek JOB.toml --to available --yes`, with --reset-state if it has such windows or state_ttl"
        )
    })
}

/// The text is the same for every batch, so that its repeats are counted and not logged.
pub(super) fn of_batch(record: &ProgressRecord) -> Option<&'static str> {
    let is_most = |rows: u64| 2 * rows > record.input_rows;
    if is_most(record.bad_rows) {
        Some("most records of a batch were bad: check the source's `format` and `schema`, and the SQL")
    } else if is_most(record.late_rows) {
        Some("most records of a batch were late: check `event_time` and its unit, or raise `lateness` or `idle_after`")
    } else {
        None
    }
}
