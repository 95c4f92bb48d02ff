//! What becomes of stored state when a query is edited. State is matched by what it means, not by its stage's number.

use std::collections::{BTreeMap, BTreeSet};

use crate::{QueryShape, StageId, StateSignature};

/// Only this operator's values are independent of each other, so that some can start empty. In a graph, ` of ` and
/// its sources follow the name.
const AGGREGATE: &str = "aggregate";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StateEdit {
    pub kept: Vec<KeptState>,
    /// The stored operators that no stage goes on from.
    pub dropped: Vec<StateSignature>,
    /// The query's operators that have no stored state.
    pub started: Vec<StateSignature>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeptState {
    /// In the stored query.
    pub from: StageId,
    pub to: StageId,
    /// With only the values that are kept.
    pub signature: StateSignature,
    pub dropped_values: Vec<String>,
    pub started_values: Vec<String>,
}

impl StateEdit {
    /// Each output goes on from its own state. The state of outputs that are added or removed is not listed.
    pub fn between(stored: &QueryShape, wanted: &QueryShape) -> Self {
        let mut edit = Self::default();
        let mut sources = BTreeMap::<StageId, BTreeSet<Option<StageId>>>::new();
        for (_, was, now) in wanted.parts_beside(stored) {
            let own = Self::of_one_output(&was.shape, &now.shape);
            for (stage, _) in operators(&now.shape) {
                let from = own.kept.iter().find(|kept| kept.to == stage).map(|kept| was.stages[kept.from.index()]);
                sources.entry(now.stages[stage.index()]).or_default().insert(from);
            }
            for kept in own.kept {
                let (from, to) = (was.stages[kept.from.index()], now.stages[kept.to.index()]);
                if edit.kept.iter().all(|other| other.to != to) {
                    edit.kept.push(KeptState { from, to, ..kept });
                }
            }
            edit.dropped.extend(own.dropped);
            edit.started.extend(own.started);
        }
        // Outputs that come to share a stage, and had different state for it.
        let contested = edit.kept.extract_if(.., |kept| sources[&kept.to].len() > 1);
        edit.started.extend(contested.map(|kept| kept.signature));
        edit
    }

    fn of_one_output(stored: &QueryShape, wanted: &QueryShape) -> Self {
        if wanted.state_differences(stored).is_empty() {
            let whole = |(stage, signature): (StageId, &StateSignature)| KeptState {
                from: stage,
                to: stage,
                signature: signature.clone(),
                dropped_values: Vec::new(),
                started_values: Vec::new(),
            };
            return Self { kept: operators(wanted).map(whole).collect(), ..Self::default() };
        }
        let mut edit = Self::default();
        for (to, now) in operators(wanted) {
            let Some((from, was)) = edit.predecessor(stored, wanted, to, now) else {
                edit.started.push(now.clone());
                continue;
            };
            let (values, started_values) = now.values.iter().cloned().partition(|value| was.values.contains(value));
            let dropped_values = was.values.iter().filter(|value| !now.values.contains(value)).cloned().collect();
            let signature = StateSignature { values, ..now.clone() };
            edit.kept.push(KeptState { from, to, signature, dropped_values, started_values });
        }
        let unused = operators(stored).filter(|&(stage, _)| edit.kept.iter().all(|kept| kept.from != stage));
        edit.dropped = unused.map(|(_, was)| was.clone()).collect();
        edit
    }

    /// Whether the query has only lost aggregates, so that each result that is left stays as it would have been.
    pub fn only_drops_aggregates(&self) -> bool {
        self.dropped.is_empty() && self.started.is_empty() && self.kept.iter().all(|of| of.started_values.is_empty())
    }

    /// A sentence each for what is kept, dropped and started empty, if anything is.
    pub fn describe(&self) -> Vec<String> {
        let listed = |whole: &[StateSignature], values: fn(&KeptState) -> &Vec<String>| {
            let of_kept = |kept| Some(values(kept)).filter(|values| !values.is_empty()).map(|values| values.join(", "));
            whole.iter().map(ToString::to_string).chain(self.kept.iter().filter_map(of_kept)).collect::<Vec<_>>()
        };
        [
            ("kept", self.kept.iter().map(|kept| kept.signature.to_string()).collect()),
            ("dropped", listed(&self.dropped, |kept| &kept.dropped_values)),
            ("started empty", listed(&self.started, |kept| &kept.started_values)),
        ]
        .into_iter()
        .filter(|(_, states)| !states.is_empty())
        .map(|(fate, states)| format!("State {fate}: {}.", states.join("; ")))
        .collect()
    }

    /// The stored operator that `stage` goes on from. Where two could be meant, none is.
    fn predecessor<'a>(
        &self,
        stored: &'a QueryShape,
        wanted: &QueryShape,
        stage: StageId,
        now: &StateSignature,
    ) -> Option<(StageId, &'a StateSignature)> {
        let fitting = Vec::from_iter(operators(stored).filter(|(_, was)| fits(was, now)));
        let rivals = Vec::from_iter(operators(wanted).map(|(_, of)| of).filter(|of| fits(of, now)));
        let (from, was) = match (&fitting[..], rivals.len()) {
            (&[only], 1) => only,
            // Only their values tell these apart, so none of them may have changed.
            _ if fitting.len() == rivals.len() && fitting.iter().all(|(_, was)| rivals.contains(was)) => {
                *fitting.iter().find(|(_, was)| *was == now)?
            }
            _ => return None,
        };
        // The operators before one decide how far its time trails the watermark. Were that to grow, windows that have
        // come out would come out again.
        let mut before: Vec<Option<StageId>> = upstream(wanted, stage)
            .map(|earlier| self.kept.iter().find(|kept| kept.to == earlier).map(|kept| kept.from))
            .collect();
        before.sort();
        let has_same_time = now.window.is_none() || before.into_iter().eq(upstream(stored, from).map(Some));
        (has_same_time && self.kept.iter().all(|kept| kept.from != from)).then_some((from, was))
    }
}

fn fits(was: &StateSignature, now: &StateSignature) -> bool {
    (&was.operator, &was.window, &was.keys) == (&now.operator, &now.window, &now.keys)
        && (was.values == now.values || was.operator.split(" of ").next() == Some(AGGREGATE))
}

fn operators(shape: &QueryShape) -> impl Iterator<Item = (StageId, &StateSignature)> {
    shape.topology.stages().filter_map(|stage| Some((stage, shape.stage(stage).state.as_ref()?)))
}

/// The stages with state whose rows reach `stage`, in ascending order.
fn upstream(shape: &QueryShape, stage: StageId) -> impl Iterator<Item = StageId> {
    let (mut found, mut open) = (BTreeSet::new(), vec![stage]);
    while let Some(next) = open.pop() {
        open.extend(shape.topology.inputs(next).iter().filter(|&&input| found.insert(input)));
    }
    found.into_iter().filter(|&stage| shape.stage(stage).state.is_some())
}
