//! A plan, with the state of each of its lanes.

use std::ops::{Index, IndexMut};
use std::time::Duration;

use tranche_common::stored::JournaledPlan;
use tranche_common::{Content, LaneInput, LaneKey, LaneReport, OutputReport, PlanDigest, StageId, Topology};

use super::lane::{Lane, LiveAttempt};
use super::timeline::Timeline;
use crate::core::checkpoint::Pending;
use crate::core::event::Command;
use crate::core::outbox::Outbox;
use crate::core::progress::AttemptEnd;

/// A lane's stage, and its place among the lanes of that stage.
#[derive(Clone, Copy, Debug)]
pub struct LaneIndex {
    stage: StageId,
    place: usize,
}

impl LaneIndex {
    pub fn place(self) -> usize {
        self.place
    }
}

#[derive(Debug)]
pub struct Lanes {
    plan: JournaledPlan,
    digest: PlanDigest,
    topology: Topology,
    /// In step with `plan.stages`.
    stages: Vec<Vec<Lane>>,
    /// For each stage, how many lanes have no report. Every event asks, so they are not counted anew.
    unreported: Vec<usize>,
    timeline: Timeline,
}

impl Lanes {
    pub fn new(pending: &Pending, topology: Topology, now: Duration) -> Self {
        let plan = pending.plan.clone();
        let lane = |key: LaneKey| {
            let finished = pending.finished.iter().find(|(finished, _)| *finished == key);
            Lane::new(key, finished.map(|(_, report)| report.clone()))
        };
        let lanes_of =
            |stage| plan.lanes_of(stage).iter().map(|plan| lane(LaneKey { stage, lane: plan.lane })).collect();
        assert_eq!(plan.stages.len(), topology.stages().count(), "the plan is of another query");
        let stages: Vec<Vec<Lane>> = topology.stages().map(lanes_of).collect();
        let unreported =
            stages.iter().map(|lanes| lanes.iter().filter(|lane| lane.report().is_none()).count()).collect();
        Self { digest: plan.digest(), plan, topology, stages, unreported, timeline: Timeline::new(now) }
    }

    pub fn plan(&self) -> &JournaledPlan {
        &self.plan
    }

    pub fn digest(&self) -> PlanDigest {
        self.digest
    }

    pub fn planned_at(&self) -> Duration {
        self.timeline.planned_at()
    }

    pub fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    pub fn timeline_mut(&mut self) -> &mut Timeline {
        &mut self.timeline
    }

    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    pub fn iter(&self) -> impl Iterator<Item = &Lane> {
        self.stages.iter().flatten()
    }

    pub fn reports(&self) -> impl Iterator<Item = &LaneReport> {
        self.iter().filter_map(Lane::report)
    }

    pub fn unreported(&self, stage: StageId) -> usize {
        self.unreported[stage.index()]
    }

    /// Gives a lane the report of `attempt`, which has been taken from it, and cancels an attempt that raced it.
    pub fn on_success(&mut self, index: LaneIndex, attempt: LiveAttempt, report: LaneReport, out: &mut Outbox) {
        self.unreported[index.stage.index()] -= usize::from(self[index].report().is_none());
        if let Some(loser) = self[index].on_success(attempt, report, out) {
            self.cancel(loser, out);
        }
    }

    /// Replaces a report, as settling does with what the markers say.
    pub fn set_report(&mut self, index: LaneIndex, report: Option<LaneReport>) {
        self.unreported[index.stage.index()] += usize::from(report.is_none());
        self.unreported[index.stage.index()] -= usize::from(self[index].report().is_none());
        self[index].set_report(report);
    }

    pub fn of_stage(&self, stage: StageId) -> &[Lane] {
        &self.stages[stage.index()]
    }

    pub fn of_stage_mut(&mut self, stage: StageId) -> &mut [Lane] {
        &mut self.stages[stage.index()]
    }

    pub fn indices(&self, stage: StageId) -> impl Iterator<Item = LaneIndex> + use<> {
        (0..self.of_stage(stage).len()).map(move |place| LaneIndex { stage, place })
    }

    pub fn find(&self, LaneKey { stage, lane }: LaneKey) -> Option<LaneIndex> {
        let place = self.stages.get(stage.index())?.binary_search_by_key(&lane, |lane| lane.key().lane).ok()?;
        Some(LaneIndex { stage, place })
    }

    pub fn input(&self, index: LaneIndex) -> &LaneInput {
        &self.plan.lanes_of(index.stage)[index.place].input
    }

    pub fn with_inputs(&self, stage: StageId) -> impl Iterator<Item = (&Lane, &LaneInput)> {
        self.indices(stage).map(|index| (&self[index], self.input(index)))
    }

    /// The lanes that feed those of `stage`.
    pub fn upstream(&self, stage: StageId) -> impl Iterator<Item = &Lane> {
        self.topology.inputs(stage).iter().flat_map(|&input| self.of_stage(input))
    }

    pub fn upstream_count(&self, stage: StageId) -> usize {
        self.topology.inputs(stage).iter().map(|&input| self.of_stage(input).len()).sum()
    }

    /// The lanes that read Kafka.
    pub fn readers(&self) -> impl Iterator<Item = (&Lane, &LaneInput)> {
        let stages = self.topology.stages().filter(|&stage| self.topology.reads_kafka(stage));
        stages.flat_map(|stage| self.with_inputs(stage))
    }

    pub fn writes_results(&self, stage: StageId) -> bool {
        self.topology.outputs_of(stage, Content::Results).next().is_some()
    }

    /// The lanes that write the query's results.
    pub fn writing_results(&self) -> impl Iterator<Item = &Lane> {
        self.topology.stages().filter(|&stage| self.writes_results(stage)).flat_map(|stage| self.of_stage(stage))
    }

    /// What `report` says of the outputs of this content.
    pub fn written<'a>(&'a self, report: &'a LaneReport, content: Content) -> impl Iterator<Item = &'a OutputReport> {
        let outputs = self.topology.outputs().filter(move |(_, output)| output.content == content);
        outputs.map(|(id, _)| report.output(id))
    }

    pub fn rows(&self, report: &LaneReport, content: Content) -> u64 {
        self.written(report, content).map(|output| output.rows).sum()
    }

    /// What messages call a lane.
    pub fn name(&self, LaneKey { stage, lane }: LaneKey) -> String {
        if self.topology.has_shuffle() { format!("lane {lane} of stage {stage}") } else { format!("lane {lane}") }
    }

    /// `attempt` has been taken from its lane.
    pub fn cancel(&mut self, attempt: LiveAttempt, out: &mut Outbox) {
        out.send(Command::Cancel(attempt.executor_id.clone(), attempt.id));
        self.timeline.record(&attempt, AttemptEnd::Cancelled, out);
    }

    pub fn cancel_where(&mut self, is_unwanted: impl Fn(&LiveAttempt) -> bool, out: &mut Outbox) {
        let unwanted: Vec<_> = self.stages.iter_mut().flatten().flat_map(|lane| lane.take_live(&is_unwanted)).collect();
        unwanted.into_iter().for_each(|attempt| self.cancel(attempt, out));
    }
}

impl Index<LaneIndex> for Lanes {
    type Output = Lane;

    fn index(&self, index: LaneIndex) -> &Lane {
        &self.of_stage(index.stage)[index.place]
    }
}

impl IndexMut<LaneIndex> for Lanes {
    fn index_mut(&mut self, index: LaneIndex) -> &mut Lane {
        &mut self.of_stage_mut(index.stage)[index.place]
    }
}
