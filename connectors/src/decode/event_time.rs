//! Where a record's event time is, and what a chunk's event times come to.

use std::time::Duration;

use tranche_common::{TaskReport, Timestamp};
use tranche_kafka::Chunk;

use super::fault::DecodeFault;

pub(super) struct EventTime {
    pub name: String,
    /// A column of the value, or else Kafka's timestamp.
    pub column: Option<usize>,
    /// The members that lead from a STRUCT to the time. A null STRUCT has null members.
    pub members: Box<[usize]>,
    pub max_future: Duration,
}

impl EventTime {
    pub(super) fn missing(&self) -> DecodeFault {
        DecodeFault::missing("the event time is null or missing").within(&self.name)
    }

    pub(super) fn too_late(&self, time: Timestamp, horizon: Timestamp) -> DecodeFault {
        let cause = format!("the event time {time} is after {horizon}, the batch's time plus max_future");
        DecodeFault::new(cause).within(&self.name)
    }
}

/// Over the good records of one chunk.
pub(super) struct EventTimes {
    pub max: Option<Timestamp>,
    /// The least, from the record `first_recent` on.
    pub recent: Option<Timestamp>,
    first_recent: usize,
}

impl EventTimes {
    pub(super) fn new(chunk: &Chunk) -> Self {
        Self { max: None, recent: None, first_recent: chunk.records.len().saturating_sub(TaskReport::RECENT_RECORDS) }
    }

    #[inline(always)]
    pub(super) fn note(&mut self, record: usize, time: Option<Timestamp>) {
        self.max = self.max.max(time);
        if record >= self.first_recent {
            self.recent = self.recent.into_iter().chain(time).min();
        }
    }
}
