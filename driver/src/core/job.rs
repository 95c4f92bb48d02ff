//! The job that this driver was started with, and whether an earlier version of it is still in force.
//!
//! A pending batch ends under the definition that it was planned with, if that can still run. The checkpoint adopts the
//! job file's definition only between batches, or to finish a batch that the earlier one cannot.

use std::sync::Arc;

use tranche_common::{BatchPlan, Epoch, Error, ErrorKind, OutputId, Result};

use super::checkpoint::{Checkpoint, Definition, Pending, WorkingCheckpoint};
use super::outbox::Outbox;
use super::settings::{Goal, Settings, Setup};

#[derive(Debug)]
pub struct ActiveJob {
    pub settings: Settings,
    pub epoch: Epoch,
    pub goal: Goal,
    pub reset_state: bool,
    /// What the job file says now.
    definition: Arc<Definition>,
    assigns_earlier_sql: bool,
    can_run_pending: bool,
}

impl ActiveJob {
    /// Fails if the job does not fit its checkpoint.
    pub fn new(setup: &Setup) -> Result<Self> {
        let Setup {
            ref settings,
            ref checkpoint,
            ref definition,
            epoch,
            goal,
            reset_state,
            keep_state,
            assigns_earlier_sql,
            ..
        } = *setup;
        settings.check(&definition.shape)?;
        checkpoint.edit_to(definition).check(reset_state || keep_state)?;
        if checkpoint.is_drained && !matches!(goal, Goal::Drained | Goal::Settled) {
            return Err(Error::bad_job("this job was drained, which finished it for good").remedy(
                "start a new job with another checkpoint, or reopen this one with \
                 `tranche seek JOB.toml --to available --reset-state --yes`",
            ));
        }
        let can_run = |pending: &Pending| {
            definition.can_run(&pending.plan, &checkpoint.definition) && settings.has_sources_of(&pending.plan)
        };
        Ok(Self {
            settings: settings.clone(),
            epoch,
            goal,
            reset_state,
            definition: Arc::new(definition.clone()),
            assigns_earlier_sql,
            can_run_pending: assigns_earlier_sql || checkpoint.pending.as_ref().is_some_and(can_run),
        })
    }

    /// The output's section in the job file.
    pub fn name_of(&self, output: OutputId) -> OutputId {
        self.definition.name_of(output)
    }

    /// The driver runs for `seek`, so it plans nothing and needs neither Kafka nor executors.
    pub fn only_settles(&self) -> bool {
        self.goal == Goal::Settled
    }

    /// The job has no state, and its sinks take any repeat, so a plan that is lost can be made anew.
    pub fn needs_no_plan(&self) -> bool {
        !self.only_settles() && !self.assigns_earlier_sql && self.settings.needs_no_plan(&self.definition)
    }

    /// As in [`Setup::assigns_earlier_sql`], until [`Self::adopt`].
    pub fn assigns_earlier_sql(&self) -> bool {
        self.assigns_earlier_sql
    }

    /// The job that the executors are assigned can run the pending batch.
    pub fn can_run_pending(&self) -> bool {
        self.can_run_pending
    }

    /// Whether the job file's definition can run the lanes that `plan` has left.
    pub fn can_finish(&self, plan: &BatchPlan, checkpoint: &Checkpoint) -> bool {
        self.definition.can_finish(plan, &checkpoint.definition) && self.settings.has_sources_of(plan)
    }

    /// Why the batch that an earlier driver left cannot simply run.
    pub fn reason_to_settle(&self, checkpoint: &Checkpoint) -> Option<&'static str> {
        let (pending, is_carried) = (checkpoint.pending.as_ref()?, checkpoint.is_pending_carried());
        let is_subscribed = pending.plan.tasks().all(|(_, task)| self.settings.source_of(&task.partition).is_some());
        let offsets: u64 = pending.plan.tasks().map(|(_, task)| task.from.distance_to(task.until)).sum();
        if self.only_settles() {
            Some("the job is being moved")
        } else if !self.can_run_pending {
            Some("the job that it began under can no longer be planned")
        } else if !is_subscribed && !is_carried {
            Some("it reads a partition that the job no longer does")
        } else if pending.is_settling {
            Some("an earlier driver began to settle it")
        } else if !is_carried && self.settings.rate.max_batch_records.is_some_and(|most| offsets > most) {
            Some("it is larger than max_batch_records now allows")
        } else {
            None
        }
    }

    /// Whether the pending batch has failed under earlier SQL, which is then not tried again. The job may have been
    /// edited precisely because of this failure.
    pub fn gives_up_earlier_sql(&mut self, error: &Error) -> bool {
        use ErrorKind::{BadJob, BadRecord, Fatal, Retry};
        let gives_up = self.assigns_earlier_sql && matches!(error.kind, BadRecord | BadJob | Retry | Fatal);
        self.can_run_pending &= !gives_up;
        gives_up
    }

    /// Sinks are adopted at the start, even with a batch pending: `JobEdit::check` has seen that a sink which
    /// is replaced holds nothing unfinished.
    pub fn adopt_sinks(&self, checkpoint: &mut WorkingCheckpoint, out: &mut Outbox) {
        let (earlier, outputs) = (checkpoint.definition.clone(), self.definition.outputs.clone());
        if earlier.outputs == outputs {
            return;
        }
        checkpoint.edit_to(&self.definition).rows_given_up().iter().for_each(|warning| out.warn(warning));
        let checkpoint = checkpoint.edit();
        for (&output, record) in &mut checkpoint.outputs {
            if earlier.sink(output) != self.definition.sink(output) {
                record.forget_sink();
            }
        }
        checkpoint.definition = Arc::new(Definition { outputs, ..Definition::clone(&earlier) });
    }

    /// What the user should know of [`Self::adopt`].
    pub fn warnings_of_edit(&self, checkpoint: &Checkpoint) -> Vec<String> {
        let is_adopted = Arc::ptr_eq(&checkpoint.definition, &self.definition);
        if is_adopted { Vec::new() } else { checkpoint.edit_to(&self.definition).warnings(self.reset_state) }
    }

    /// Puts the job file's definition in force. True if executors have yet to be assigned its SQL.
    pub fn adopt(&mut self, checkpoint: &mut WorkingCheckpoint) -> bool {
        if !Arc::ptr_eq(&checkpoint.definition, &self.definition) {
            let has_changed = checkpoint.definition != self.definition;
            if has_changed { checkpoint.edit() } else { checkpoint.edit_lazily() }
                .adopt(self.definition.clone(), self.reset_state);
        }
        self.can_run_pending = true;
        std::mem::take(&mut self.assigns_earlier_sql)
    }
}
