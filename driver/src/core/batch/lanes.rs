//! A plan, with the state of each of its lanes.

use std::ops::{Index, IndexMut};
use std::time::Duration;

use tranche_common::stored::JournaledPlan;
use tranche_common::{LaneId, LaneInput, LaneReport, PlanDigest, StageId};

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

#[derive(Debug)]
pub struct Lanes {
    plan: JournaledPlan,
    digest: PlanDigest,
    /// In step with `plan.stages`.
    stages: Vec<Vec<Lane>>,
    timeline: Timeline,
}

impl Lanes {
    pub fn new(pending: &Pending, now: Duration) -> Self {
        let plan = pending.plan.clone();
        let lanes_of = |(stage, plans): (StageId, &Vec<tranche_common::LanePlan>)| {
            let is_last = stage.0 as usize + 1 == plan.stages.len();
            let finished =
                |id| pending.finished.iter().find(|(lane, _)| is_last && *lane == id).map(|(_, report)| report.clone());
            plans.iter().map(|plan| Lane::new(stage, plan.lane, finished(plan.lane))).collect()
        };
        let stages = (0..).map(StageId).zip(&plan.stages).map(lanes_of).collect();
        Self { digest: plan.digest(), plan, stages, timeline: Timeline::new(now) }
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

    pub fn topology(&self) -> Chain {
        Chain(self.stages.len() as u32)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Lane> {
        self.stages.iter().flatten()
    }

    pub fn reports(&self) -> impl Iterator<Item = &LaneReport> {
        self.iter().filter_map(Lane::report)
    }

    pub fn of_stage(&self, stage: StageId) -> &[Lane] {
        &self.stages[stage.0 as usize]
    }

    pub fn of_stage_mut(&mut self, stage: StageId) -> &mut [Lane] {
        &mut self.stages[stage.0 as usize]
    }

    pub fn indices(&self, stage: StageId) -> impl Iterator<Item = LaneIndex> + use<> {
        (0..self.of_stage(stage).len()).map(move |place| LaneIndex { stage, place })
    }

    pub fn find(&self, stage: StageId, lane: LaneId) -> Option<LaneIndex> {
        let place = self.stages.get(stage.0 as usize)?.binary_search_by_key(&lane, Lane::id).ok()?;
        Some(LaneIndex { stage, place })
    }

    pub fn input(&self, index: LaneIndex) -> &LaneInput {
        &self.plan.stages[index.stage.0 as usize][index.place].input
    }

    pub fn with_inputs(&self, stage: StageId) -> impl Iterator<Item = (&Lane, &LaneInput)> {
        self.indices(stage).map(|index| (&self[index], self.input(index)))
    }

    /// The lanes that read Kafka.
    pub fn readers(&self) -> impl Iterator<Item = (&Lane, &LaneInput)> {
        let stages = self.topology().stages().filter(|&stage| self.topology().reads_kafka(stage));
        stages.flat_map(|stage| self.with_inputs(stage))
    }

    pub fn writes_results(&self, stage: StageId) -> bool {
        stage.0 as usize + 1 == self.stages.len()
    }

    /// The lanes that write the query's results.
    pub fn writing_results(&self) -> impl Iterator<Item = &Lane> {
        self.topology().stages().filter(|&stage| self.writes_results(stage)).flat_map(|stage| self.of_stage(stage))
    }

    /// What messages call a lane.
    pub fn name(&self, stage: StageId, lane: LaneId) -> String {
        if self.topology().has_shuffle() { format!("lane {lane} of stage {stage}") } else { format!("lane {lane}") }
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

/// Stages that each feed the next.
#[derive(Clone, Copy)]
pub struct Chain(u32);

impl Chain {
    pub fn stages(self) -> impl DoubleEndedIterator<Item = StageId> {
        (0..self.0).map(StageId)
    }

    pub fn inputs(self, stage: StageId) -> Option<StageId> {
        stage.0.checked_sub(1).map(StageId)
    }

    pub fn consumers(self, stage: StageId) -> impl Iterator<Item = StageId> {
        (stage.0 + 1 < self.0).then_some(StageId(stage.0 + 1)).into_iter()
    }

    pub fn reads_kafka(self, stage: StageId) -> bool {
        stage.0 == 0
    }

    pub fn has_shuffle(self) -> bool {
        self.0 > 1
    }
}
