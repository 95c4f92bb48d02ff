//! How a query's stages feed each other, and which of them write to which output.

use std::collections::BTreeMap;

use crate::{LaneKey, OutputId, SinkKind, StageId, WriterId};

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
    /// Rows of the query. A lane commits a marker even with no rows, unless it is a first attempt after a shuffle.
    Results,
    /// Dead letters. A lane commits them before its results, and only if it has any.
    Rejects,
}

impl Topology {
    /// `inputs` has the inputs of each stage. The stage `result` writes to the sink.
    pub fn new(inputs: Vec<Vec<StageId>>, result: StageId) -> Self {
        Self::with_results(inputs, [(OutputId::Sink, result)])
    }

    /// One stage writes each output of results, and any stage may reject a row.
    pub fn with_results(inputs: Vec<Vec<StageId>>, results: impl IntoIterator<Item = (OutputId, StageId)>) -> Self {
        let stages: Vec<StageId> = (0..).map(StageId).take(inputs.len()).collect();
        let follows_its_inputs = |stage: &StageId| inputs[stage.index()].iter().all(|input| input < stage);
        assert!(stages.iter().all(follows_its_inputs), "stages are numbered inputs first");
        let written_by = |stage| OutputShape { content: Content::Results, stages: vec![stage] };
        let mut outputs = BTreeMap::from_iter(results.into_iter().map(|(output, stage)| (output, written_by(stage))));
        outputs.insert(OutputId::DeadLetter, OutputShape { content: Content::Rejects, stages });
        Self { inputs, outputs }
    }

    /// Each stage feeds the next, and the last writes to the sink.
    pub fn chain(stages: usize) -> Self {
        let inputs = (0..stages as u32).map(|stage| Vec::from_iter(stage.checked_sub(1).map(StageId))).collect();
        Self::new(inputs, StageId(stages.saturating_sub(1) as u32))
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
        self.inputs == Self::chain(self.inputs.len()).inputs
    }

    pub fn has_shuffle(&self) -> bool {
        self.inputs.iter().any(|inputs| !inputs.is_empty())
    }

    pub fn outputs(&self) -> impl Iterator<Item = (OutputId, &OutputShape)> {
        self.outputs.iter().map(|(&id, output)| (id, output))
    }

    /// An output that the query lacks has no stage.
    pub fn output(&self, output: OutputId) -> &OutputShape {
        static UNWRITTEN: OutputShape = OutputShape { content: Content::Results, stages: Vec::new() };
        self.outputs.get(&output).unwrap_or(&UNWRITTEN)
    }

    /// Each output of results, and the stage that writes it.
    pub fn results(&self) -> impl Iterator<Item = (OutputId, StageId)> {
        let results = self.outputs().filter(|(_, output)| output.content == Content::Results);
        results.map(|(id, output)| (id, output.stages[0]))
    }

    pub fn has_output(&self, output: OutputId) -> bool {
        self.outputs.contains_key(&output)
    }

    pub fn has_several_results(&self) -> bool {
        self.results().nth(1).is_some()
    }

    /// Whether a lane of `stage` that has committed the markers of all its results has nothing left to do. `kind_of`
    /// gives the kind of an output's sink.
    pub fn markers_finish(&self, stage: StageId, kind_of: impl Fn(OutputId) -> Option<SinkKind>) -> bool {
        let kinds = Vec::from_iter(self.outputs_of(stage, Content::Results).map(&kind_of));

        let all_have_markers = kinds.iter().all(|&kind| kind == Some(SinkKind::Transactional));
        !kinds.is_empty() && all_have_markers && self.consumers(stage).next().is_none()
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
