//! What an executor tells a driver about a lane.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Error, LaneAttempt, Offset, OutputId, Partition, Rejections, StagedFile, StateChange, Timestamp};

/// What a finished lane did. A marker stores it, so a retry that finds the lane done can answer with it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LaneReport {
    /// One for each task of the lane, in the lane's order.
    pub tasks: Vec<TaskReport>,
    pub bad_rows: u64,
    pub late_rows: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<StateChange>,
    /// Has no empty entry, so that a report equals itself once it has been stored. Fill it with [`Self::set_output`].
    pub outputs: BTreeMap<OutputId, OutputReport>,
}

/// What a lane wrote to one output. A lane that rejects nothing writes neither rows nor a marker to an output of
/// rejects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct OutputReport {
    pub rows: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub staged: Vec<StagedFile>,
    /// In the marker of an output of rejects, unless 0.1.0 wrote it. For staged rejects, in those of several results.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listing: Option<Listing>,
}

/// Which records and rows a lane's dead letters are for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Listing {
    /// A retry may add to the list.
    Open(Rejections),
    /// The batch is being settled, so no attempt may add to the list.
    Sealed(Rejections),
    /// A hash in place of a list that is too long for a marker.
    Digest(u64),
}

impl LaneReport {
    /// The report of a lane, from those in the markers of its outputs. A marker has its own output's rows as the sink's,
    /// whatever that output is called.
    pub fn of_markers(markers: &[(OutputId, Self)]) -> Option<Self> {
        let latest = Self::latest(markers)?;
        let letters = OutputReport { listing: None, ..latest.output(OutputId::DeadLetter).clone() };
        let common = latest.clone().with_output(OutputId::Sink, OutputReport::default());
        let common = common.with_output(OutputId::DeadLetter, letters);
        let add =
            |all: Self, (output, own): &(OutputId, Self)| all.with_output(*output, own.output(OutputId::Sink).clone());
        Some(markers.iter().fold(common, add))
    }

    /// The dead letters that such markers know of.
    pub fn letters_in(markers: &[(OutputId, Self)]) -> OutputReport {
        Self::latest(markers).map(|report| report.output(OutputId::DeadLetter).clone()).unwrap_or_default()
    }

    /// Each attempt adds to the dead letters that it found, so one marker has them all.
    fn latest(markers: &[(OutputId, Self)]) -> Option<&Self> {
        markers.iter().map(|(_, report)| report).max_by_key(|report| report.output(OutputId::DeadLetter).rows)
    }

    /// An empty report if the lane wrote nothing there.
    pub fn output(&self, output: OutputId) -> &OutputReport {
        static NOTHING: OutputReport = OutputReport { rows: 0, staged: Vec::new(), listing: None };
        self.outputs.get(&output).unwrap_or(&NOTHING)
    }

    pub fn set_output(&mut self, output: OutputId, report: OutputReport) {
        if report == OutputReport::default() {
            self.outputs.remove(&output);
        } else {
            self.outputs.insert(output, report);
        }
    }

    #[must_use]
    pub fn with_output(mut self, output: OutputId, report: OutputReport) -> Self {
        self.set_output(output, report);
        self
    }

    /// Closes every open list of rejections.
    pub(crate) fn seal(&mut self) {
        for report in self.outputs.values_mut() {
            if let Some(Listing::Open(rejections)) = &mut report.listing {
                report.listing = Some(Listing::Sealed(std::mem::take(rejections)));
            }
        }
    }
}

impl OutputReport {
    pub fn of_rows(rows: u64) -> Self {
        Self { rows, ..Self::default() }
    }

    /// The list, open or sealed, if there is one.
    pub fn rejections(&self) -> Option<&Rejections> {
        match &self.listing {
            Some(Listing::Open(rejections) | Listing::Sealed(rejections)) => Some(rejections),
            Some(Listing::Digest(_)) | None => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskReport {
    /// Records read, bad ones included. Gaps in the log make this less than the size of the range.
    pub rows: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_event_time: Option<Timestamp>,
    /// The leader epoch of the last record batch in the range.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leader_epoch: Option<i32>,
    /// Kafka's timestamp of the last record read, from which lag in seconds is worked out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_record_time: Option<Timestamp>,
    /// The least event time among the last [`Self::RECENT_RECORDS`] records, or a few more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recent_event_time: Option<Timestamp>,
}

impl TaskReport {
    /// So many records in a row must be ahead in event time for their partition to be.
    pub const RECENT_RECORDS: usize = 64;
}

/// The end of one attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaneOutcome {
    pub id: LaneAttempt,
    pub result: Result<LaneReport, Error>,
    pub phases: Phases,
    /// The first few bad records that were skipped or became dead letters.
    pub bad_records: Vec<BadRecordSample>,
    /// What looks like a mistake although no record is bad, in sentences.
    pub warnings: Vec<String>,
    #[serde(default, skip_serializing_if = "SkippedLanes::is_empty")]
    pub skipped: SkippedLanes,
}

/// The places, among its order's destinations, of the lanes that an attempt sent nothing. A bit stands for each, so that
/// a wide shuffle's reports stay short.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SkippedLanes(Vec<u64>);

impl SkippedLanes {
    pub fn insert(&mut self, place: usize) {
        self.0.resize(self.0.len().max(place / 64 + 1), 0);
        self.0[place / 64] |= 1 << (place % 64);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds one to the count at each of the places.
    pub fn tally(&self, counts: &mut [u32]) {
        for (word, counts) in self.0.iter().zip(counts.chunks_mut(64)) {
            counts.iter_mut().enumerate().for_each(|(bit, count)| *count += (word >> bit) as u32 & 1);
        }
    }
}

/// Where an attempt's time went, in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Phases {
    /// Waiting for a slot, or for upstream lanes.
    pub wait: u64,
    /// Opening writers and loading state.
    pub open: u64,
    pub fetch: u64,
    pub decode: u64,
    pub query: u64,
    /// Writing to the sink or to a shuffle.
    pub write: u64,
    pub commit: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BadRecordSample {
    /// Absent for a row that was rejected after a shuffle.
    pub origin: Option<(Partition, Offset)>,
    pub reason: String,
}
