//! A marker as a sink holds it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Form, Partition, Shards};
use crate::{BatchId, JobId, Offset, OffsetSet, PlanDigest, Timestamp, stored_form};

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

stored_form! {
    #[derive(Default)]
    #[serde(default)]
    pub struct Report for crate::LaneReport {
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
        #[serde(skip_serializing_if = "Option::is_none")]
        lettered: Option<Lettered>,
        #[serde(skip_serializing_if = "Option::is_none")]
        lettered_digest: Option<u64>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        is_sealed: bool,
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
    }
}

stored_form! {
    struct StateChange for crate::StateChange {
        delta: Option<StateFile>,
        memory_bytes: u64,
        keys: u64,
        next_due: Option<Timestamp>,
    }
}

stored_form! {
    pub struct StateFile for crate::StateFile {
        path: String,
        shards: Shards,
        bytes: u64,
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
    }
}

#[derive(Serialize, Deserialize)]
pub struct Lettered {
    records: Vec<(Partition, LetteredOffsets)>,
    rows: Vec<u64>,
}

impl Form<crate::Lettered> for Lettered {
    fn of(working: &crate::Lettered) -> Self {
        let records = working.records.iter().map(|(partition, offsets)| (Form::of(partition), Form::of(offsets)));
        Self { records: records.collect(), rows: working.rows.clone() }
    }

    fn restore(self) -> crate::Lettered {
        let records = self.records.into_iter().map(|(partition, offsets)| (partition.restore(), offsets.restore()));
        crate::Lettered { records: records.collect(), rows: self.rows }
    }
}

impl From<crate::Lettered> for Lettered {
    fn from(lettered: crate::Lettered) -> Self {
        Self::of(&lettered)
    }
}

impl From<Lettered> for crate::Lettered {
    fn from(lettered: Lettered) -> Self {
        lettered.restore()
    }
}

stored_form! {
    #[derive(Default)]
    pub struct LetteredOffsets for crate::LetteredOffsets {
        bad: Steps,
        late: Steps,
    }
}

impl LetteredOffsets {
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
