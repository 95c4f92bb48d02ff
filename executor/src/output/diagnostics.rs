//! What an attempt tells the driver beside its result, whether or not it succeeds.

use tranche_common::{BadRecordSample, LaneAttempt, LaneOutcome, LaneReport, Phases, Result, SkippedLanes};

#[derive(Default)]
pub struct Diagnostics {
    pub phases: Phases,
    pub bad_records: Vec<BadRecordSample>,
    pub warnings: Vec<String>,
    pub skipped: SkippedLanes,
}

impl Diagnostics {
    pub fn into_outcome(self, id: LaneAttempt, result: Result<LaneReport>) -> LaneOutcome {
        let Self { phases, bad_records, warnings, skipped } = self;
        LaneOutcome { id, result, phases, bad_records, warnings, skipped }
    }
}
