//! What an attempt tells the driver beside its result, whether or not it succeeds.

use tranche_common::{BadRecordSample, LaneAttempt, LaneOutcome, LaneReport, Phases, Result};

#[derive(Default)]
pub struct Diagnostics {
    pub phases: Phases,
    pub bad_records: Vec<BadRecordSample>,
    pub warnings: Vec<String>,
}

impl Diagnostics {
    pub fn into_outcome(self, id: LaneAttempt, result: Result<LaneReport>) -> LaneOutcome {
        LaneOutcome { id, result, phases: self.phases, bad_records: self.bad_records, warnings: self.warnings }
    }
}
