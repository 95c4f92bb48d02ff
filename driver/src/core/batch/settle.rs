//! Ends a journaled batch that cannot run as written.
//!
//! The intention is journaled, every lane's writers are voided, and the markers that then stand say what had committed.
//! If each range is in every output or in none, the former are booked and the rest is planned afresh. Otherwise, as after
//! a shuffle, where a lane holds rows of every range, the plan is carried over to a new batch number without what has
//! committed.
//! If the plan fails under the job that it began with, an edited job that routes rows the same way finishes it. Only
//! `seek --reset-state` gives it up.

use std::collections::BTreeMap;
use std::time::Duration;

use tranche_common::{
    BatchId, BatchPlan, Content, Error, LaneInput, LaneKey, LaneReport, Marker, OutputId, OutputReport, Result,
    SinkKind, StagedFile, Task, Verdict,
};

use super::commit::EndedBatch;
use super::lane::Lane;
use super::lanes::Lanes;
use crate::core::checkpoint::{Checkpoint, Loss, LossCause, Pending, WorkingCheckpoint};
use crate::core::input::{Availability, Gap, InputTracker};
use crate::core::job::ActiveJob;
use crate::core::outbox::Outbox;
use crate::core::sinks::{StandingMarkers, sink_is_ahead};

/// How long a partition without a leader may hold up the others. Most elections are over sooner.
const BLOCKED_FOR: Duration = Duration::from_secs(5);

pub struct Settled {
    pub ended: EndedBatch,
    /// Present if the plan is pending again, under the next number. An error if this driver cannot finish it.
    pub carried_over: Option<Result<FinishedBy>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FinishedBy {
    AssignedJob,
    /// The job file's definition has to be adopted first.
    EditedJob,
}

/// Whether the batch waits for a partition that has long been unreadable, while others have data.
pub fn is_blocked_by_a_partition(lanes: &Lanes, checkpoint: &Checkpoint, input: &InputTracker) -> bool {
    let polled_at = input.poller().polled_at();
    if checkpoint.is_pending_carried() || polled_at < lanes.planned_at() + BLOCKED_FOR {
        return false;
    }
    let others_have_data = || input.active(checkpoint).any(|partition| partition.readable() > 0);
    let blocks = |task: &Task| match checkpoint
        .index_of(&task.partition, 0)
        .map(|index| input.partition(checkpoint, index).availability())
    {
        Ok(Availability::Unreadable { since, .. }) => polled_at >= *since + BLOCKED_FOR && others_have_data(),
        Ok(Availability::Unknown) => others_have_data(),
        Ok(Availability::Missing { since }) => polled_at >= *since + BLOCKED_FOR,
        _ => false,
    };
    lanes.readers().filter(|(lane, _)| lane.report().is_none()).flat_map(|(_, input)| input.tasks()).any(blocks)
}

/// What lanes that are not finished have committed.
#[derive(Default)]
pub struct LanesAhead {
    results: Vec<(OutputId, LaneKey)>,
    /// Lanes after a shuffle whose letters are committed with no list.
    unlisted: Vec<(OutputId, LaneKey)>,
    /// The letters that the markers of `results` name, which no later attempt makes again.
    pub staged_letters: Vec<StagedFile>,
}

/// Leaves a report only on those lanes that need not run again, and notes whose dead letters are committed.
pub fn read_markers(
    lanes: &mut Lanes,
    markers: &StandingMarkers,
    job: &ActiveJob,
    checkpoint: &mut Checkpoint,
    out: &mut Outbox,
) -> Result<LanesAhead> {
    let (plan, definition) = (lanes.plan().clone(), checkpoint.definition.clone());
    if lanes.topology().has_shuffle() {
        for stage in lanes.topology().stages().filter(|&stage| !definition.markers_finish(stage)) {
            lanes.indices(stage).for_each(|index| lanes.set_report(index, None));
        }
    }
    let earlier =
        checkpoint.outputs.iter().flat_map(|(&id, output)| output.ahead.lanes.iter().map(move |&key| (id, key)));
    let (unlisted, results) =
        earlier.partition(|&(output, _)| lanes.topology().output(output).content == Content::Rejects);
    let mut ahead = LanesAhead { results, unlisted, staged_letters: Vec::new() };
    let mut committed = BTreeMap::<LaneKey, Vec<(OutputId, LaneReport)>>::new();
    for (&output, standing) in markers.iter().filter(|(_, standing)| !standing.is_empty()) {
        for (writer, key) in definition.writers(&plan, output) {
            let report = match Marker::verdict(standing.get(&writer), checkpoint.job_id, plan.batch, lanes.digest()) {
                Verdict::Done(report) => Some(report),
                Verdict::Void => None,
                Verdict::Ahead(batch) => return Err(sink_is_ahead(checkpoint, output, batch)),
                Verdict::Write => return Err(Error::bug(format!("writer {writer} has no marker after a void"))),
            };
            checkpoint.output_mut(output).note_commit(writer, plan.batch);
            let Some((report, index)) = report.zip(lanes.find(key)) else { continue };
            let input = lanes.input(index);
            match (lanes.topology().output(output).content, report.output(output).rejections()) {
                (Content::Results, _) => {
                    committed.entry(key).or_default().push((output, report.clone()));
                    ahead.results.push((output, key));
                }
                (Content::Rejects, Some(listed)) => {
                    checkpoint.note_ahead(output, |ahead| ahead.note_listed(&plan, key.stage, input, listed));
                }
                // An edited job may reject other records, which would then be neither results nor dead letters.
                (Content::Rejects, None) if !job.can_run_pending() => out.fault(unlisted_warning(plan.batch)),
                (Content::Rejects, None) if lanes.topology().reads_kafka(key.stage) => {
                    checkpoint.note_ahead(output, |ahead| ahead.note_unlisted(input.tasks()));
                }
                (Content::Rejects, None) => ahead.unlisted.push((output, key)),
            }
        }
    }
    for (key, reports) in committed {
        let index = lanes.find(key).expect("the plan has this lane");
        let is_committed = |output| ahead.results.contains(&(output, key));
        if definition.markers_finish(key.stage)
            && lanes.topology().outputs_of(key.stage, Content::Results).all(is_committed)
        {
            lanes.set_report(index, LaneReport::of_markers(&reports));
        } else if lanes[index].report().is_none() {
            let letters = LaneReport::letters_in(&reports);
            if let Some(listed) = letters.rejections() {
                let input = lanes.input(index);
                checkpoint.note_ahead(OutputId::DeadLetter, |ahead| ahead.note_listed(&plan, key.stage, input, listed));
            } else if !letters.staged.is_empty() {
                out.fault(unlisted_warning(plan.batch));
            }
            ahead.staged_letters.extend(letters.staged);
        }
    }
    ahead.results.retain(|&(_, key)| lanes.find(key).is_some_and(|index| lanes[index].report().is_none()));
    Ok(ahead)
}

fn unlisted_warning(batch: BatchId) -> String {
    format!("dead letters of batch {batch} may be written again, because their marker does not list them")
}

/// A plan that is to run again under the next number, with what of it is committed already.
pub struct CarriedPlan {
    plan: BatchPlan,
    finished: Vec<(LaneKey, LaneReport)>,
    ahead: Vec<(OutputId, LaneKey)>,
}

impl CarriedPlan {
    pub fn new(lanes: &Lanes, ahead: LanesAhead) -> Self {
        let finished = lanes.writing_results().filter_map(carried_report).collect();
        Self { plan: BatchPlan::clone(lanes.plan()), finished, ahead: [ahead.results, ahead.unlisted].concat() }
    }

    /// Makes the plan pending, less any input that is lost and may be skipped. It is pending after an error too.
    pub fn make_pending(
        self,
        is_input_in_doubt: bool,
        job: &ActiveJob,
        checkpoint: &mut WorkingCheckpoint,
        input: &mut InputTracker,
        out: &mut Outbox,
    ) -> Result<FinishedBy> {
        let Self { mut plan, finished, ahead } = self;
        let finished_by = who_finishes(&plan, job, checkpoint);
        // A later, lighter poll proves no loss. If the plan still cannot run, it is settled again.
        let skipped = is_input_in_doubt.then(|| input.skip_proven_losses(checkpoint, out)).transpose();
        if let Ok(Some(gaps)) = &skipped {
            trim(&mut plan, gaps, checkpoint);
        }
        plan.batch = plan.batch.next();
        let checkpoint = checkpoint.edit();
        checkpoint.pending = Some(Pending { finished, ..Pending::new(plan) });
        ahead.into_iter().for_each(|(output, key)| checkpoint.output_mut(output).ahead.lanes.push(key));
        skipped.and(finished_by)
    }
}

/// What becomes of the lanes that have not committed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SettleAction {
    PlanAfresh,
    /// They have nothing left to commit.
    BookWhole,
    GiveUp,
    CarryOver,
}

impl SettleAction {
    pub fn choose(lanes: &Lanes, ahead: &LanesAhead, job: &ActiveJob, checkpoint: &Checkpoint) -> Self {
        let definition = &checkpoint.definition;
        let finished = lanes.writing_results().filter(|lane| lane.report().is_some()).count();
        let cannot_run = job.only_settles() || !job.can_run_pending();
        // Letters that were made after a shuffle and not listed can be left out only by the same plan.
        let is_untouched = finished == 0 && (ahead.unlisted.is_empty() || cannot_run);
        if ahead.results.is_empty() && (!lanes.topology().has_shuffle() || is_untouched) {
            return Self::PlanAfresh;
        }
        // Lanes that write no results leave nothing but state and staged dead letters.
        let mut feeders = lanes.topology().stages().filter(|&stage| !lanes.writes_results(stage));
        if finished == lanes.writing_results().count()
            && feeders.all(|stage| definition.shape.stage(stage).state.is_none())
            && !definition.sends(Content::Rejects, SinkKind::Staged)
        {
            Self::BookWhole
        } else if job.only_settles() && job.reset_state {
            Self::GiveUp
        } else {
            Self::CarryOver
        }
    }
}

pub fn record_as_lost(plan: &BatchPlan, checkpoint: &mut Checkpoint, out: &mut Outbox) {
    out.fault(format!("the unfinished lanes of batch {} are given up, and their output is lost", plan.batch));
    for (_, task) in plan.tasks() {
        let (partition, time) = (task.partition.clone(), out.wall());
        checkpoint.record_loss(Loss {
            time,
            partition,
            cause: LossCause::Abandoned,
            from: task.from,
            until: task.until,
        });
    }
}

/// Staged files are left out, because they are published with the batch that they were written for.
fn carried_report(lane: &Lane) -> Option<(LaneKey, LaneReport)> {
    let mut report = lane.report()?.clone();
    for (output, written) in std::mem::take(&mut report.outputs) {
        report.set_output(output, OutputReport { staged: Vec::new(), ..written });
    }
    Some((lane.key(), report))
}

/// Takes the input that was skipped out of a plan.
fn trim(plan: &mut BatchPlan, gaps: &[Gap], checkpoint: &Checkpoint) {
    let is_left = |task: &mut Task| {
        let Ok(index) = checkpoint.index_of(&task.partition, 0) else { return false };
        match gaps.iter().find(|gap| gap.index == index).map(|gap| gap.cause) {
            None => true,
            Some(LossCause::Expired) => {
                (task.from, task.leader_epoch) = (task.from.max(checkpoint.positions[index].next), None);
                task.from < task.until
            }
            Some(_) => false,
        }
    };
    for lanes in &mut plan.stages {
        lanes.retain_mut(|lane| {
            let LaneInput::Tasks(tasks) = &mut lane.input else { return true };
            tasks.retain_mut(is_left);
            !tasks.is_empty()
        });
    }
}

fn who_finishes(plan: &BatchPlan, job: &ActiveJob, checkpoint: &Checkpoint) -> Result<FinishedBy> {
    if job.only_settles() {
        Err(half_committed(plan.batch, "so it must be finished before the job is moved", "run the job first"))
    } else if job.can_run_pending() {
        Ok(FinishedBy::AssignedJob)
    } else if job.can_finish(plan, checkpoint) {
        Ok(FinishedBy::EditedJob)
    } else {
        Err(half_committed(
            plan.batch,
            "and the edited job has other keys, sources or tables than it needs to finish",
            "undo that edit until the batch ends, or get past a bad row with on_bad_record",
        ))
    }
}

fn half_committed(batch: BatchId, why: &str, remedy: &str) -> Error {
    Error::bad_job(format!("batch {batch} has committed part of its output, {why}")).remedy(format!(
        "{remedy}; or give up the rest of its output, and all state, with \
         `tranche seek JOB.toml --to available --reset-state --yes`"
    ))
}
