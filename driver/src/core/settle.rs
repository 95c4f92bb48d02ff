//! Ends a journaled batch that cannot run as written.
//!
//! The intention is journaled, every lane's writer is voided, and the markers that then stand say which lanes had
//! committed. Without a shuffle, those lanes' ranges are booked and the rest is planned afresh. After a shuffle, a
//! committed lane holds rows of every range, so the plan is carried over to a new batch number without that lane.
//! If it fails under the job that it began with, an edited job that routes rows the same way finishes it. Only
//! `seek --reset-state` gives it up.

use std::time::Duration;

use tranche_common::{
    BatchId, BatchPlan, Error, LaneInput, LanePlan, LaneReport, Marker, Result, SinkKind, StageId, Task, Verdict,
};

use super::inputs::Sight;
use super::looks::Ticket;
use super::run::Run;
use super::sinks::writers_of;
use super::{Core, Goal, Loss, LossCause, Pending, Phase, SinkRequest, SinkRole, markers};

/// How long a partition without a leader may hold up the others. Most elections are over sooner.
const BLOCKED_FOR: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub(super) struct Settlement {
    has_voided: bool,
    /// The look that says what input is left, where some may be lost.
    look: Option<Ticket>,
}

impl Core {
    pub(super) fn settle(&mut self, why: &str, is_input_in_doubt: bool) {
        let (Some(run), Some(pending)) = (&mut self.run, &mut self.working.pending) else { return };
        self.out.fault(format!("batch {} is settled instead of run: {why}", run.plan.batch));
        run.cancel_all(&mut self.out);
        self.roster.revoke_leases();
        self.journal.is_dirty |= !std::mem::replace(&mut pending.is_settling, true);
        let look = is_input_in_doubt.then(|| self.looks.demand_thorough());
        self.phase = Phase::Settling(Settlement { has_voided: false, look });
    }

    /// Whether the running batch waits for a partition that has long been unreadable, while others have data.
    pub(super) fn is_blocked_by_a_partition(&self, run: &Run) -> bool {
        let looked_at = self.looks.answered.sent_at;
        let is_carried = self.working.pending.as_ref().is_some_and(Pending::is_carried);
        if is_carried || looked_at < run.planned_at + BLOCKED_FOR {
            return false;
        }
        let others_have_data =
            || self.inputs.active(&self.working).any(|(position, watch)| watch.readable(position) > 0);
        let blocks = |task: &Task| {
            let sight = self.working.index_of(&task.partition, 0).map(|index| &self.inputs.watches[index].sight);
            match sight {
                Ok(Sight::Unreadable { since, .. }) => looked_at >= *since + BLOCKED_FOR && others_have_data(),
                Ok(Sight::Unknown) => others_have_data(),
                Ok(Sight::Missing { since }) => looked_at >= *since + BLOCKED_FOR,
                _ => false,
            }
        };
        let unfinished = run.stages[0].iter().zip(&run.plan.stages[0]).filter(|(lane, _)| lane.report.is_none());
        unfinished.flat_map(|(_, plan)| plan.input.tasks()).any(blocks)
    }

    /// Runs once the intention is durable.
    pub(super) fn step_settling(&mut self, settlement: Settlement) -> Result<()> {
        let Some(run) = &self.run else { return Ok(()) };
        if !settlement.has_voided {
            self.sinks.open(&self.working);
            let marker =
                Marker { job_id: self.working.job_id, batch: run.plan.batch, digest: run.digest, report: None };
            for role in SinkRole::BOTH {
                if self.sinks.is_kind(role, SinkKind::Transactional) {
                    let writers = writers_of(&run.plan, role).map(|(writer, ..)| writer).collect();
                    self.sinks.request(role, SinkRequest::Void { writers, marker: Box::new(marker.clone()) });
                }
            }
            self.phase = Phase::Settling(Settlement { has_voided: true, ..settlement });
        }
        let has_look = settlement.look.is_none_or(|ticket| self.looks.has(ticket));
        if !(self.sinks.is_idle() && self.is_published() && has_look) {
            return Ok(());
        }
        let Some(mut run) = self.run.take() else { return Ok(()) };
        self.read_standing_markers(&mut run)?;
        self.is_resuming = false;
        self.phase = Phase::Between;
        if self.goal != Goal::Settled {
            self.pace.distrust_last_look(self.looks.demand_thorough());
        }

        let finished = run.output_lanes().iter().filter(|lane| lane.report.is_some()).count();
        let cannot_run = self.goal == Goal::Settled || !self.can_run_pending;
        // Letters that were made after a shuffle and not listed can be left out only by the same plan.
        if run.stages.len() == 1 || (finished == 0 && (run.lettered.is_empty() || cannot_run)) {
            let tasks = self.book_tasks(&run, false);
            self.end_batch(run, tasks, true);
            return Ok(());
        }
        // Lanes before the last leave nothing but state and staged dead letters.
        let needs_no_rerun = finished == run.output_lanes().len()
            && self.working.definition.shape.stages.iter().rev().skip(1).all(|stage| stage.state.is_none())
            && !self.sinks.is_kind(SinkRole::DeadLetter, SinkKind::Staged);
        if needs_no_rerun {
            self.book_whole(run);
            return Ok(());
        }
        if self.goal == Goal::Settled && self.reset_state {
            self.give_up(run);
            return Ok(());
        }
        let batch = run.plan.batch;
        let can_finish =
            self.definition.can_finish(&run.plan, &self.working.definition) && self.settings.has_sources_of(&run.plan);
        self.carry_over(run, settlement.look.is_some())?;
        if self.goal == Goal::Settled {
            return Err(half_committed(batch, "so it must be finished before the job is moved", "run the job first"));
        }
        match (self.can_run_pending, can_finish) {
            (true, _) => {}
            (false, true) => self.adopt_job(),
            (false, false) => {
                let why = "and the edited job has other keys, sources or tables than it needs to finish";
                return Err(half_committed(
                    batch,
                    why,
                    "undo that edit until the batch ends, or get past a bad row with on_bad_record",
                ));
            }
        }
        Ok(())
    }

    /// Leaves a report only on those lanes whose output counts, and notes whose dead letters are committed.
    fn read_standing_markers(&mut self, run: &mut Run) -> Result<()> {
        let plan = run.plan.clone();
        let last = plan.stages.len() - 1;
        let is_transactional = self.sinks.is_kind(SinkRole::Output, SinkKind::Transactional);
        if last > 0 {
            let undone = if is_transactional { ..last } else { ..last + 1 };
            run.stages[undone].iter_mut().flatten().for_each(|lane| lane.report = None);
        }
        for role in SinkRole::BOTH {
            let standing = self.sinks.take_standing(role);
            for (writer, stage, place) in writers_of(&plan, role).filter(|_| !standing.is_empty()) {
                let report = match Marker::verdict(standing.get(&writer), self.working.job_id, plan.batch, run.digest) {
                    Verdict::Done(report) => Some(report),
                    Verdict::Void => None,
                    Verdict::Ahead(batch) => return Err(markers::sink_is_ahead(&self.working, role, batch)),
                    Verdict::Write => return Err(Error::bug(format!("writer {writer} has no marker after a void"))),
                };
                self.working.sink_mut(role).note_commit(writer, plan.batch);
                match (role, report) {
                    (_, None) => {}
                    (SinkRole::Output, Some(report)) => run.stages[stage][place].report = Some(report.clone()),
                    (SinkRole::DeadLetter, Some(report)) => self.note_letters(run, stage, place, report),
                }
            }
        }
        Ok(())
    }

    fn note_letters(&mut self, run: &mut Run, stage: usize, place: usize, report: &LaneReport) {
        let (id, LanePlan { lane, input }) = (StageId(stage as u32), &run.plan.stages[stage][place]);
        match &report.lettered {
            Some(lettered) => self.working.note_lettered(&run.plan, id, input, lettered),
            // An edited job may reject other records, which would then be neither output nor letters.
            None if !self.can_run_pending => self.out.fault(format!(
                "dead letters of batch {} may be written again, because their marker does not list them",
                run.plan.batch
            )),
            None if stage == 0 => self.working.note_lettered_ranges(input),
            None => run.lettered.push((id, *lane)),
        }
    }

    fn book_whole(&mut self, run: Run) {
        self.book_clock_and_state(&run);
        let tasks = self.book_tasks(&run, true);
        self.end_batch(run, tasks, true);
    }

    fn give_up(&mut self, run: Run) {
        self.out
            .fault(format!("the unfinished lanes of batch {} are given up, and their output is lost", run.plan.batch));
        for (_, task) in run.plan.tasks() {
            let (partition, time) = (task.partition.clone(), self.out.now.wall);
            let loss = Loss { time, partition, cause: LossCause::Abandoned, from: task.from, until: task.until };
            self.working.record_loss(loss);
        }
        self.book_whole(run);
    }

    /// Makes the same plan pending under the next number, less any input that is lost and may be skipped.
    fn carry_over(&mut self, run: Run, is_input_in_doubt: bool) -> Result<()> {
        let mut plan = BatchPlan { batch: run.plan.batch.next(), ..BatchPlan::clone(&run.plan) };
        // Their staged files are published under the number that they were written for.
        let finished = run.output_lanes().iter().filter_map(|lane| {
            let report = lane.report.clone()?;
            Some((lane.id, LaneReport { staged_dead_letters: Vec::new(), ..report }))
        });
        let (finished, lettered) = (finished.collect(), run.lettered.clone());
        self.end_batch(run, Vec::new(), true);

        let trimmed = if is_input_in_doubt { self.trim_to_what_is_left(&mut plan) } else { Ok(()) };
        self.working.pending = Some(Pending { finished, lettered, ..Pending::new(plan) });
        self.is_resuming = true;
        self.start_pending();
        trimmed
    }

    fn trim_to_what_is_left(&mut self, plan: &mut BatchPlan) -> Result<()> {
        // A later, lighter look proves no loss. If the plan still cannot run, it is settled again.
        let gaps = if self.looks.answered.is_thorough { self.gaps() } else { Vec::new() };
        self.step_over(&gaps)?;
        for lane in &mut plan.stages[0] {
            let LaneInput::Tasks(tasks) = &mut lane.input else { continue };
            tasks.retain_mut(|task| {
                let Ok(index) = self.working.index_of(&task.partition, 0) else { return false };
                match gaps.iter().find(|gap| gap.index == index).map(|gap| gap.cause) {
                    None => true,
                    Some(LossCause::Expired) => {
                        (task.from, task.leader_epoch) = (task.from.max(self.working.positions[index].next), None);
                        task.from < task.until
                    }
                    Some(_) => false,
                }
            });
        }
        plan.stages[0].retain(|lane| !lane.input.tasks().is_empty());
        Ok(())
    }
}

fn half_committed(batch: BatchId, why: &str, remedy: &str) -> Error {
    Error::bad_job(format!("batch {batch} has committed part of its output after a shuffle, {why}")).remedy(format!(
        "{remedy}; or give up the rest of its output, and all state, with \
         `tranche seek JOB.toml --to available --reset-state --yes`"
    ))
}
