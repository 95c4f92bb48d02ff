//! A marker as a sink holds it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Form, Partition, Shards};
use crate::{
    BatchId, JobId, LaneReport, Listing, Offset, OffsetSet, OutputId, OutputReport, PlanDigest, Timestamp, stored_form,
};

stored_form! {
    pub struct Marker for crate::Marker {
        job_id: JobId,
        batch: BatchId,
        digest: PlanDigest,
        report: Option<Report>,
    }
}

impl From<crate::Marker> for Marker {
    fn from(marker: crate::Marker) -> Self {
        Self::of(&marker)
    }
}

impl From<Marker> for crate::Marker {
    fn from(marker: Marker) -> Self {
        marker.restore()
    }
}

/// A stored report has fields for one output of results, which it calls the sink, and for dead letters.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    tasks: Vec<TaskReport>,
    output_rows: u64,
    bad_rows: u64,
    late_rows: u64,
    dead_letter_rows: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<StateChange>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    staged: Vec<StagedFile>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    staged_dead_letters: Vec<StagedFile>,
    #[serde(rename = "lettered", skip_serializing_if = "Option::is_none")]
    rejections: Option<Rejections>,
    #[serde(rename = "lettered_digest", skip_serializing_if = "Option::is_none")]
    rejections_digest: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_sealed: bool,
}

impl Form<LaneReport> for Report {
    fn of(working: &LaneReport) -> Self {
        let (sink, dead_letter) = (working.output(OutputId::Sink), working.output(OutputId::DeadLetter));
        let fits = |(&output, report): (&OutputId, &OutputReport)| {
            output == OutputId::DeadLetter || (output == OutputId::Sink && report.listing.is_none())
        };
        assert!(working.outputs.iter().all(fits), "no stored form can hold this report");
        Self {
            tasks: Form::of(&working.tasks),
            output_rows: sink.rows,
            bad_rows: working.bad_rows,
            late_rows: working.late_rows,
            dead_letter_rows: dead_letter.rows,
            state: Form::of(&working.state),
            staged: Form::of(&sink.staged),
            staged_dead_letters: Form::of(&dead_letter.staged),
            rejections: dead_letter.rejections().map(Form::of),
            rejections_digest: match dead_letter.listing {
                Some(Listing::Digest(digest)) => Some(digest),
                _ => None,
            },
            is_sealed: matches!(dead_letter.listing, Some(Listing::Sealed(_))),
        }
    }

    fn restore(self) -> LaneReport {
        let listing = match self.rejections.restore() {
            Some(rejections) if self.is_sealed => Some(Listing::Sealed(rejections)),
            Some(rejections) => Some(Listing::Open(rejections)),
            None => self.rejections_digest.map(Listing::Digest),
        };
        let sink = OutputReport { rows: self.output_rows, staged: self.staged.restore(), listing: None };
        let dead_letter =
            OutputReport { rows: self.dead_letter_rows, staged: self.staged_dead_letters.restore(), listing };
        let report = LaneReport {
            tasks: self.tasks.restore(),
            bad_rows: self.bad_rows,
            late_rows: self.late_rows,
            state: self.state.restore(),
            outputs: BTreeMap::new(),
        };
        report.with_output(OutputId::Sink, sink).with_output(OutputId::DeadLetter, dead_letter)
    }
}

stored_form! {
    #[derive(Default)]
    #[serde(default)]
    struct TaskReport for crate::TaskReport {
        rows: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        max_event_time: Option<Timestamp>,
        #[serde(skip_serializing_if = "Option::is_none")]
        leader_epoch: Option<i32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        last_record_time: Option<Timestamp>,
        #[serde(skip)]
        recent_event_time: Option<Timestamp>,
    }
}

stored_form! {
    struct StateChange for crate::StateChange {
        delta: Option<StateFile>,
        memory_bytes: u64,
        keys: u64,
        #[serde(skip)]
        lookups: u64,
        #[serde(skip)]
        misses: u64,
        #[serde(skip)]
        load: u64,
        next_due: Option<Timestamp>,
    }
}

stored_form! {
    pub struct StateFile for crate::StateFile {
        path: String,
        shards: Shards,
        bytes: u64,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        edited: Vec<String>,
    }
}

stored_form! {
    pub struct StagedFile for crate::StagedFile {
        staged_path: String,
        final_path: String,
        rows: u64,
        bytes: u64,
        #[serde(default, skip_serializing_if = "Value::is_null")]
        details: Value,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        group: Option<u64>,
    }
}

#[derive(Serialize, Deserialize)]
pub struct Rejections {
    records: Vec<(Partition, RejectedOffsets)>,
    rows: Vec<u64>,
}

impl Form<crate::Rejections> for Rejections {
    fn of(working: &crate::Rejections) -> Self {
        let records = working.records.iter().map(|(partition, offsets)| (Form::of(partition), Form::of(offsets)));
        Self { records: records.collect(), rows: working.rows.clone() }
    }

    fn restore(self) -> crate::Rejections {
        let records = self.records.into_iter().map(|(partition, offsets)| (partition.restore(), offsets.restore()));
        crate::Rejections { records: records.collect(), rows: self.rows }
    }
}

impl From<crate::Rejections> for Rejections {
    fn from(rejections: crate::Rejections) -> Self {
        Self::of(&rejections)
    }
}

impl From<Rejections> for crate::Rejections {
    fn from(rejections: Rejections) -> Self {
        rejections.restore()
    }
}

stored_form! {
    #[derive(Default)]
    pub struct RejectedOffsets for crate::RejectedOffsets {
        bad: Steps,
        late: Steps,
    }
}

impl RejectedOffsets {
    pub fn is_empty(&self) -> bool {
        self.bad.0.is_empty() && self.late.0.is_empty()
    }
}

/// From offset 0, in turn: how many offsets are not in the set, and how many are.
#[derive(Default, Serialize, Deserialize)]
struct Steps(Vec<u64>);

impl Form<OffsetSet> for Steps {
    fn of(working: &OffsetSet) -> Self {
        let mut reached = Offset(0);
        let edges = working.runs().flat_map(|(from, until)| [from, until]);
        Self(edges.map(|edge| std::mem::replace(&mut reached, edge).distance_to(edge)).collect())
    }

    fn restore(self) -> OffsetSet {
        let (mut set, mut reached) = (OffsetSet::default(), Offset(0));
        for &[gap, length] in self.0.as_chunks().0 {
            let from = reached.plus(gap);
            reached = from.plus(length);
            set.insert_run(from, reached);
        }
        set
    }
}
