//! The batch cycle: which step is next, given everything that has happened.

use std::sync::Arc;
use std::time::Duration;

use tranche_common::{Epoch, ErrorKind, Result};

use super::planning::Next;
use super::run::Run;
use super::{Command, Core, Definition, Goal, Phase, SinkRecord, SinkRole, warnings};

/// How long a commit waits for a look that is on its way, so as to share its journal write with the next plan.
const COMMIT_GRACE: Duration = Duration::from_millis(15);

impl Core {
    /// Takes every step that can be taken, and works out the next deadline on the way.
    pub(super) fn advance(&mut self) {
        self.out.deadline = None;
        if matches!(self.phase, Phase::Stopped) {
            return;
        }
        self.dismiss_executors();
        self.retry_append();
        self.enforce_stop_deadline();
        while !self.journal.is_writing() {
            self.announce();
            let before = (std::mem::discriminant(&self.phase), self.working.batch);
            if let Err(error) = self.step() {
                self.close(Err(error));
            }
            if before == (std::mem::discriminant(&self.phase), self.working.batch) {
                break;
            }
        }
        if matches!(self.phase, Phase::Stopped) {
            self.out.deadline = None;
            return;
        }
        self.announce();
        self.poll_sinks();
        self.tables.poll(&mut self.out);
        if self.goal != Goal::Settled && !matches!(self.phase, Phase::Closing) {
            self.looks.poll(&mut self.out);
        }
    }

    fn step(&mut self) -> Result<()> {
        match self.phase {
            // Nothing is sent for a plan, and nothing is voided, before the journal says so.
            Phase::Running | Phase::Settling(_) if self.journal.is_dirty => self.append(),
            Phase::Opening => self.step_opening(),
            Phase::Between => self.step_between()?,
            Phase::Running => self.step_running()?,
            Phase::Settling(settlement) => self.step_settling(settlement)?,
            Phase::Closing => self.step_closing(),
            Phase::Stopped => {}
        }
        Ok(())
    }

    /// The first steps of a reign, which need nothing but the checkpoint.
    pub(super) fn open(&mut self) {
        for role in SinkRole::BOTH {
            if self.working.definition.sink(role) != self.definition.sink(role) {
                // `check_fit` has seen that the earlier sink holds nothing unfinished.
                *self.working.sink_mut(role) = SinkRecord::default();
                self.journal.is_dirty = true;
            }
        }
        if self.journal.is_dirty {
            let (sink, dead_letter) = (self.definition.sink, self.definition.dead_letter);
            self.working.definition =
                Arc::new(Definition { sink, dead_letter, ..Definition::clone(&self.working.definition) });
        }
        self.sinks.open(&self.working);
        if self.goal != Goal::Settled {
            self.check_clock();
            self.tables.freshen(&mut self.out);
        }
    }

    fn check_clock(&mut self) {
        if let Some(warning) = warnings::of_clock(self.working.clock.time, self.out.now.wall) {
            self.out.warn(&warning);
        }
    }

    fn step_opening(&mut self) {
        if self.stopping.is_requested() {
            return self.close(Ok(()));
        }
        if self.sinks.is_opening() {
            return;
        }
        self.is_ready = true;
        self.may_have_losers = self.epoch > Epoch(1);
        self.publish();
        if self.epoch > Epoch(1) && self.goal != Goal::Settled {
            self.garbage.list(&mut self.out);
        }
        self.phase = Phase::Between;
        let Some(pending) = &self.working.pending else { return };

        let (was_settling, is_carried) = (pending.is_settling, pending.is_carried());
        let is_subscribed = pending.plan.tasks().all(|(_, task)| self.settings.source_of(&task.partition).is_some());
        self.can_run_pending &= self.assigns_earlier_sql || self.settings.has_sources_of(&pending.plan);
        self.is_resuming = true;
        self.start_pending();
        let offsets = self.run.as_ref().map_or(0, Run::offsets);
        if self.goal == Goal::Settled {
            self.settle("the job is being moved", false);
        } else if !self.can_run_pending {
            self.settle("the job that it began under can no longer be planned", false);
        } else if !is_subscribed && !is_carried {
            self.settle("it reads a partition that the job no longer does", false);
        } else if was_settling {
            self.settle("an earlier driver began to settle it", false);
        } else if !is_carried && self.settings.rate.max_batch_records.is_some_and(|most| offsets > most) {
            self.settle("it is larger than max_batch_records now allows", false);
        }
    }

    pub(super) fn start_pending(&mut self) {
        self.reserve_writers();
        let max_attempts = self.settings.schedule.max_attempts;
        let run = |pending| Run::new(pending, self.epoch, max_attempts, self.is_resuming, self.out.now.steady);
        self.run = self.working.pending.as_ref().map(run);
        self.spent_opening = Duration::ZERO;
        self.phase = Phase::Running;
    }

    /// Puts what the job file says now in force, in the checkpoint and on the executors.
    pub(super) fn adopt_job(&mut self) {
        if !Arc::ptr_eq(&self.working.definition, &self.definition) {
            self.journal.is_dirty |= self.working.definition != self.definition;
            self.working.adopt(self.definition.clone());
        }
        self.can_run_pending = true;
        if std::mem::take(&mut self.assigns_earlier_sql) {
            self.roster.revoke_leases();
            self.out.send(Command::AssignCurrentSql);
        }
    }

    fn step_between(&mut self) -> Result<()> {
        self.adopt_job();
        let is_stopping = self.stopping.is_requested() || self.goal == Goal::Settled;
        match if is_stopping { Next::Finished } else { self.plan_next()? } {
            Next::Finished => self.close(Ok(())),
            Next::Planned => {
                self.journal.is_dirty = true;
                self.check_clock();
                self.start_pending();
            }
            Next::Looking if self.journal.is_dirty && !self.out.is_due(self.pace.last_ended_at + COMMIT_GRACE) => {}
            Next::Looking | Next::Nothing if self.journal.is_dirty => self.append(),
            Next::Looking | Next::Nothing => {}
        }
        Ok(())
    }

    fn step_running(&mut self) -> Result<()> {
        if let Some(error) = self.run.as_mut().and_then(|run| run.failure.take()) {
            match error.kind {
                ErrorKind::LostInput if self.unexplained_losses + 1 < self.settings.schedule.max_attempts.max(2) => {
                    self.unexplained_losses += 1;
                    self.settle(&error.message, true);
                }
                // The job may have been edited precisely because this batch fails.
                ErrorKind::BadRecord | ErrorKind::BadJob | ErrorKind::Retry | ErrorKind::Fatal
                    if self.assigns_earlier_sql =>
                {
                    self.can_run_pending = false;
                    self.settle(
                        &format!("it fails under the SQL and settings that it began with: {}", error.message),
                        false,
                    );
                }
                _ => return Err(error),
            }
            return Ok(());
        }
        let is_published = self.is_published();
        if let Some(run) = self.run.take_if(|run| is_published && run.is_complete()) {
            self.commit(run);
            self.phase = Phase::Between;
            return Ok(());
        }
        if std::mem::take(&mut self.has_new_look)
            && self.run.as_ref().is_some_and(|run| self.is_blocked_by_a_partition(run))
        {
            self.settle("it waits for a partition that cannot be read", false);
            return Ok(());
        }
        self.send_orders();
        Ok(())
    }

    fn send_orders(&mut self) {
        let has_begun = self.run.as_ref().is_some_and(Run::has_begun);
        if !has_begun {
            self.sinks.open(&self.working);
        }
        if self.run.as_mut().is_some_and(|run| !run.is_complete() && run.take_desertion(&self.roster, &mut self.out)) {
            self.sinks.fence_all();
        }
        let may_send = (has_begun || self.has_enough_executors()) && !self.sinks.is_opening();
        let Some(run) = self.run.as_mut().filter(|run| !run.is_complete()) else { return };
        if may_send {
            if !has_begun {
                self.spent_opening = self.out.since(self.journal.durable_at.max(run.planned_at));
            }
            run.gather_if_cut_off(|| self.inputs.is_all_readable(), &self.roster, &mut self.out);
            run.dispatch(&self.working, &mut self.roster, &mut self.out);
            if self.settings.schedule.speculation {
                run.speculate(&self.working, &mut self.roster, &mut self.out);
            }
            if !has_begun && !self.assigns_earlier_sql {
                self.compactor.order(&self.working, self.epoch, &self.roster, &mut self.out);
            }
        }
        if self.stopping.is_requested() && self.roster.staying() < self.min_executors.max(1) && run.has_unsent_lane() {
            self.close(Ok(()));
        }
    }
}
