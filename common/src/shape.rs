//! All that the driver knows of a query, so that it need not link the SQL engine.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{OutputId, StageId, Topology};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueryShape {
    /// Equal in two processes only if they planned the same query over the same columns. It may differ between
    /// releases, so nothing that is stored may depend on it.
    pub fingerprint: u64,
    /// By [`StageId`].
    pub stages: Vec<StageShape>,
    pub topology: Topology,
    /// The query holds something back until the watermark passes it, so a risen watermark starts a batch.
    pub waits_for_watermark: bool,
    /// The query's windows are on `now()`, so the watermark is the batch time.
    pub on_batch_time: bool,
    /// The result depends on the order of a partition's rows, or has to keep it.
    pub keeps_order: bool,
    /// Empty unless there are several outputs of results.
    pub parts: BTreeMap<OutputId, QueryPart>,
}

/// The query of one output as it would run alone. State is matched by this, so that other outputs may come and go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueryPart {
    pub shape: QueryShape,
    /// For each stage of `shape`, the job's stage that does its work.
    pub stages: Vec<StageId>,
}

/// What else a driver is told of a query. Nothing of it is stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueryOutline {
    /// A drawing in text, from the sink down to the sources.
    pub graph: String,
    /// By [`StageId`], what the stage keeps and for how long.
    pub retention: Vec<Option<String>>,
    /// Whole rows wait for the watermark, so state grows with the lead of the fastest partition.
    pub holds_rows: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StageShape {
    pub partitioning: Partitioning,
    /// What the stage keeps between batches.
    pub state: Option<StateSignature>,
    /// What decides a row's shard, in a keyed stage that keeps no state. 0.1.0 did not journal it.
    pub shuffled_by: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Partitioning {
    /// Lanes are sets of tasks.
    Ranges,
    /// Any number of lanes divide the shards among them.
    Keyed,
    /// One lane owns every shard.
    Single,
}

/// The meaning of a stage's state, in words fit to show to a user.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StateSignature {
    /// Such as `aggregate` or `distinct on`.
    pub operator: String,
    /// Such as `tumble(ts, 1m)`.
    pub window: Option<String>,
    /// Each with its type, sorted, so that reordering a query changes nothing.
    pub keys: Vec<String>,
    /// The aggregates or kept columns, likewise.
    pub values: Vec<String>,
}

impl QueryShape {
    pub fn stage(&self, stage: StageId) -> &StageShape {
        &self.stages[stage.index()]
    }

    /// Absent if the query has no such output.
    pub fn part(&self, output: OutputId) -> Option<QueryPart> {
        let whole = || QueryPart { shape: self.clone(), stages: self.topology.stages().collect() };
        let has_it = self.topology.results().any(|(own, _)| own == output);
        has_it.then(|| self.parts.get(&output).cloned().unwrap_or_else(whole))
    }

    /// The parts of the outputs that `stored` has too: each output, as it was and as it is.
    pub fn parts_beside(&self, stored: &Self) -> Vec<(OutputId, QueryPart, QueryPart)> {
        self.topology.results().filter_map(|(id, _)| Some((id, stored.part(id)?, self.part(id)?))).collect()
    }

    pub fn is_stateful(&self) -> bool {
        self.stages.iter().any(|stage| stage.state.is_some())
    }

    /// Whether the state stands for rows that the sink holds, and may take them back.
    pub fn takes_rows_back(&self) -> bool {
        let mut windows = self.stages.iter().filter_map(|stage| stage.state.as_ref()?.window.as_ref());
        windows.any(|window| window.contains(crate::change::EDITION))
    }

    /// Whether `output` is a changelog, whose state stands for rows that its sink holds.
    pub fn takes_rows_back_from(&self, output: OutputId) -> bool {
        let is_result = self.topology.results().any(|(own, _)| own == output);
        is_result && self.parts.get(&output).map_or(self, |part| &part.shape).takes_rows_back()
    }

    /// Whether each row goes to the lanes that it went to under `planned`, so that this query can run some lanes of a
    /// batch whose others that one has committed.
    pub fn routes_like(&self, planned: &Self, is_same_sql: bool) -> bool {
        let is_alike = |(now, was): (&StageShape, &StageShape)| {
            let has_same_keys = now.shuffled_by == was.shuffled_by || (was.shuffled_by.is_none() && is_same_sql);
            (now.partitioning, &now.state) == (was.partitioning, &was.state) && has_same_keys
        };
        self.topology == planned.topology && self.stages.iter().zip(&planned.stages).all(is_alike)
    }

    /// How the state that `stored` wrote differs from what this query needs, stage by stage. Empty if it fits as it is.
    pub fn state_differences(&self, stored: &Self) -> Vec<String> {
        let signature = |shape: &'_ Self, stage: usize| shape.stages.get(stage).and_then(|stage| stage.state.clone());
        let mut differences = Vec::new();
        for stage in 0..self.stages.len().max(stored.stages.len()) {
            match (signature(stored, stage), signature(self, stage)) {
                (None, None) => {}
                (Some(was), None) => differences.push(format!("the {} is gone", was.operator)),
                (None, Some(now)) => differences.push(format!("the {} is new", now.operator)),
                (Some(was), Some(now)) => differences.extend(now.differences(&was)),
            }
        }
        differences
    }
}

impl fmt::Display for StateSignature {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listed = |before: &str, items: &[String]| match items {
            [] => String::new(),
            _ => format!("{before}[{}]", items.join(", ")),
        };
        let (values, keys) = (listed(" ", &self.values), listed(" by ", &self.keys));
        let window = self.window.as_ref().map(|window| format!(", {window}")).unwrap_or_default();
        write!(out, "{}{values}{keys}{window}", self.operator)
    }
}

impl StateSignature {
    fn differences(&self, was: &Self) -> Vec<String> {
        let window = |signature: &Self| signature.window.clone().unwrap_or_else(|| "none".to_owned());
        [
            ("operator", was.operator.clone(), self.operator.clone()),
            ("window", window(was), window(self)),
            ("keys", was.keys.join(", "), self.keys.join(", ")),
            ("values", was.values.join(", "), self.values.join(", ")),
        ]
        .into_iter()
        .filter(|(_, stored, wanted)| stored != wanted)
        .map(|(part, stored, wanted)| format!("{part}: the checkpoint has [{stored}] and the query has [{wanted}]"))
        .collect()
    }
}
