//! How a query's stages feed each other, and which of them write to which output.

use std::collections::BTreeMap;

use crate::{LaneKey, OutputId, StageId, WriterId};

/// A graph with no cycle: a stage's number is higher than those of its inputs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    /// For each stage, the stages that shuffle rows to it.
    inputs: Vec<Vec<StageId>>,
    outputs: BTreeMap<OutputId, OutputShape>,
}

/// What a query has for an output. The job may give it no sink, as when it has no `[dead_letter]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutputShape {
    pub content: Content,
    /// The stages whose lanes write to it, in ascending order.
    pub stages: Vec<StageId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// Rows of the query. Every lane of the output's stages commits a marker, with or without rows.
    Results,
    /// Dead letters. A lane commits them before its results, and only if it has any.
    Rejects,
}

impl Topology {
    /// `inputs` has the inputs of each stage. The stage `result` writes to the sink, and any stage may reject a row.
    pub fn new(inputs: Vec<Vec<StageId>>, result: StageId) -> Self {
        let stages: Vec<StageId> = (0..).map(StageId).take(inputs.len()).collect();
        let follows_its_inputs = |stage: &StageId| inputs[stage.index()].iter().all(|input| input < stage);
        assert!(stages.iter().all(follows_its_inputs) && stages.contains(&result), "stages are numbered inputs first");
        Self::with_outputs(inputs, vec![result], stages)
    }

    /// Each stage feeds the next, the last writes to the sink, and any may reject a row.
    pub fn chain(stages: usize) -> Self {
        let stages: Vec<StageId> = (0..).map(StageId).take(stages).collect();
        let inputs = (0..stages.len()).map(|index| Vec::from_iter(stages[..index].last().copied())).collect();
        Self::with_outputs(inputs, Vec::from_iter(stages.last().copied()), stages)
    }

    fn with_outputs(inputs: Vec<Vec<StageId>>, with_results: Vec<StageId>, with_rejects: Vec<StageId>) -> Self {
        let results = OutputShape { content: Content::Results, stages: with_results };
        let rejects = OutputShape { content: Content::Rejects, stages: with_rejects };
        Self { inputs, outputs: BTreeMap::from([(OutputId::SINK, results), (OutputId::DEAD_LETTER, rejects)]) }
    }

    /// Every stage, each after its inputs.
    pub fn stages(&self) -> impl DoubleEndedIterator<Item = StageId> + use<> {
        (0..self.inputs.len() as u32).map(StageId)
    }

    /// The stages that shuffle rows to `stage`.
    pub fn inputs(&self, stage: StageId) -> &[StageId] {
        &self.inputs[stage.index()]
    }

    /// The stages that `stage` shuffles rows to.
    pub fn consumers(&self, stage: StageId) -> impl Iterator<Item = StageId> {
        self.stages().filter(move |&other| self.inputs(other).contains(&stage))
    }

    pub fn reads_kafka(&self, stage: StageId) -> bool {
        self.inputs(stage).is_empty()
    }

    pub fn is_chain(&self) -> bool {
        *self == Self::chain(self.inputs.len())
    }

    pub fn has_shuffle(&self) -> bool {
        self.inputs.iter().any(|inputs| !inputs.is_empty())
    }

    pub fn outputs(&self) -> impl Iterator<Item = (OutputId, &OutputShape)> {
        self.outputs.iter().map(|(&id, output)| (id, output))
    }

    pub fn output(&self, output: OutputId) -> &OutputShape {
        &self.outputs[&output]
    }

    /// The outputs of this content that the lanes of `stage` write to.
    pub fn outputs_of(&self, stage: StageId, content: Content) -> impl Iterator<Item = OutputId> {
        let is_written = move |output: &OutputShape| output.content == content && output.stages.contains(&stage);
        self.outputs().filter(move |(_, output)| is_written(output)).map(|(id, _)| id)
    }
}

impl OutputShape {
    /// Absent if the lane's stage does not write here. Writers are numbered by lane and then by stage, so that a small
    /// cluster uses small numbers. Sinks store the numbers, so this rule must not change.
    pub fn writer(&self, key: LaneKey) -> Option<WriterId> {
        let place = self.stages.iter().position(|&stage| stage == key.stage)?;
        Some(WriterId(key.lane.0 * self.stages.len() as u32 + place as u32))
    }
}

#[cfg(test)]
mod tests;
