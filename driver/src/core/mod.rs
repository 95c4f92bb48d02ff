//! The driver's logic, with no I/O: events and time go in, and commands come out.
//!
//! It keeps these rules, whatever the order of events:
//!
//! - No lane may commit before its plan is durable, and a plan runs only as written.
//! - One batch is pending at a time. It ends by a commit, or by being settled, once the one before it is published.
//! - Only a job that needs no plan, having no state and only sinks that take any repeat, runs ahead of the journal.
//! - No lane is sent out before this driver has fenced the job's earlier writers and checked their markers.
//! - Files are published, and deleted, only after the journal entry that decides it is durable.
//!
//! [`Core`] only routes events and orders the steps. Each rule lives in one module, which imports only from lines
//! below its own:
//!
//! | module | owns |
//! |---|---|
//! | `status` | nothing: it reads all the others |
//! | `batch` | the pending batch: dispatch, outcomes, speculation, commit and settling |
//! | `plan` | when the next batch starts, and what is in it |
//! | `input`, `lifecycle` | what Kafka last said of each partition; starting and stopping |
//! | `store` | journal writes, state files and table versions |
//! | `cluster`, `sinks`, `job` | the executors; requests to the sinks, and their waiting files; which version of the job is in force |
//! | `outbox`, `event`, `settings`, `checkpoint`, `progress`, `trend`, `warnings` | the data that the others share |
//!
//! Electing a driver, the journal's storage, a first start's positions and the group's mirror are the shell's.

// A seed must repeat a run exactly: see clippy.toml.
#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod batch;
mod checkpoint;
mod cluster;
mod event;
mod input;
mod job;
mod lifecycle;
mod outbox;
mod plan;
mod progress;
mod settings;
mod sinks;
mod status;
mod store;
mod trend;
mod warnings;

use std::sync::Arc;
use std::time::Duration;

use tranche_common::{BatchId, BatchPlan, Epoch, Error, ErrorKind, ExecutorId, Result};

use self::batch::{Batch, EndedBatch, FinishedBy};
pub(crate) use self::checkpoint::NEVER_TAKEN_BACK;
use self::checkpoint::WorkingCheckpoint;
pub use self::checkpoint::{
    AheadInPartition, AheadRecord, Checkpoint, Definition, Loss, LossCause, OutputRecord, Pending, Position,
    RejectedRows, ShardHolder, SinkIdentity, Span, StageState,
};
pub(crate) use self::cluster::MOST_SLOTS;
pub use self::cluster::Standing;
use self::cluster::{Cluster, Departure};
pub use self::event::{
    Command, Event, ExecutorEvent, ExecutorInfo, LogOffsets, Now, PartitionView, PolledOffsets, SinkReply, SinkRequest,
    Site,
};
use self::input::InputTracker;
use self::job::ActiveJob;
use self::lifecycle::{Lifecycle, Phase};
use self::outbox::Outbox;
use self::plan::{BatchPlanner, Decision};
pub use self::progress::{AttemptEnd, LaneProgress, LocalityLevel, ProgressRecord, TaskProgress, Totals};
pub use self::settings::{Goal, OutputSettings, Settings, Setup, SourceSettings};
pub(crate) use self::sinks::vanished_error;
use self::sinks::{Haste, Sinks};
use self::status::StatusView;
pub use self::status::{
    BadRecordStatus, ExecutorStatus, FaultStatus, Health, OutputStatus, PartitionStatus, StageStatus, Status, Tone,
};
use self::store::CheckpointStore;
use self::trend::Trend;
pub(crate) use self::warnings::is_ahead_of_clock;

/// Between the journal's entries, while a job runs ahead of it. A crash repeats the rows of about this long.
const AHEAD_WRITE_PERIOD: Duration = Duration::from_millis(100);
/// How long after its last write a job runs ahead. This also stops a driver that has been replaced.
const LONGEST_AHEAD: Duration = Duration::from_secs(1);

/// One driver, for one epoch. After `new`, `handle` or `handle_timeout`, drain `poll_command` and ask `poll_deadline`
/// again.
#[derive(Debug)]
pub struct Core {
    job: ActiveJob,
    lifecycle: Lifecycle,
    checkpoint: WorkingCheckpoint,
    store: CheckpointStore,
    sinks: Sinks,
    cluster: Cluster,
    input: InputTracker,
    planner: BatchPlanner,
    /// The checkpoint's pending batch, in the active phase.
    batch: Option<Batch>,
    trend: Trend,
    out: Outbox,
}

impl Core {
    /// Fails if the job does not fit its checkpoint.
    pub fn new(setup: Setup, now: Now) -> Result<Self> {
        let mut core = Self {
            job: ActiveJob::new(&setup)?,
            lifecycle: Lifecycle::default(),
            store: CheckpointStore::new(&setup),
            sinks: Sinks::new(&setup),
            cluster: Cluster::new(&setup),
            input: InputTracker::new(&setup, now),
            planner: BatchPlanner::new(&setup),
            batch: None,
            trend: Trend::new(&setup.settings, now.steady),
            out: Outbox::new(setup.checkpoint.job_id, setup.epoch, now),
            checkpoint: WorkingCheckpoint::new(setup.checkpoint),
        };
        core.job.adopt_sinks(&mut core.checkpoint, &mut core.out);
        core.sinks.open(&core.checkpoint);
        if !core.job.only_settles() {
            core.check_clock();
            core.store.refresh_tables(&mut core.out);
        }
        core.advance();
        Ok(core)
    }

    pub fn handle(&mut self, event: Event, now: Now) {
        if self.lifecycle.phase() == Phase::Stopped {
            return;
        }
        self.set_time(now);
        // These are most events, and change nothing that a step depends on.
        let is_routine =
            matches!(event, Event::Executor(_, ExecutorEvent::Heartbeat { .. } | ExecutorEvent::Started(_)));
        if let Err(error) = self.route(event) {
            self.close(Err(error));
        }
        if !is_routine || self.out.deadline().is_some_and(|deadline| deadline <= now.steady) {
            self.advance();
        }
    }

    pub fn handle_timeout(&mut self, now: Now) {
        self.set_time(now);
        self.advance();
    }

    pub fn poll_command(&mut self) -> Option<Command> {
        self.out.next_command()
    }

    /// When, on the steady clock, `handle_timeout` is next due.
    pub fn poll_deadline(&self) -> Option<Duration> {
        self.out.deadline()
    }

    /// The last entry known to be durable.
    pub fn checkpoint(&self) -> &Arc<Checkpoint> {
        self.store.journal().durable()
    }

    /// The record of a batch that has ended, until [`Command::Committed`] announces it.
    pub fn unannounced(&self, batch: BatchId) -> Option<&ProgressRecord> {
        self.store.journal().unannounced(batch)
    }

    /// The sinks are fenced and agree with the journal.
    pub fn is_ready(&self) -> bool {
        self.lifecycle.is_ready()
    }

    /// The cost of a status grows with the partitions, so ask on demand, not after every event.
    pub fn status(&self, now: Now) -> Status {
        let Self { job, lifecycle, checkpoint, store, sinks, cluster, input, planner, batch, trend, out } = self;
        StatusView {
            job,
            lifecycle,
            checkpoint,
            store,
            sinks,
            cluster,
            input,
            planner,
            batch: batch.as_ref(),
            trend,
            out,
        }
        .describe(now)
    }

    fn set_time(&mut self, now: Now) {
        self.out.set_time(now);
        self.cluster.excuse_silence_if_overslept(&self.out);
    }

    fn route(&mut self, event: Event) -> Result<()> {
        let out = &mut self.out;
        match event {
            Event::Joined(info) => {
                let replaced = self.cluster.on_joined(info, out);
                self.on_departures(replaced);
            }
            Event::Executor(id, event) => self.route_from_executor(&id, event),
            Event::OffsetsPolled(offsets) => {
                let observed = self.input.on_polled(offsets, &self.job.settings, &mut self.checkpoint, out);
                self.batch.iter_mut().for_each(|batch| batch.on_polled(&self.input));
                if self.input.last_answer().is_some() {
                    self.trend.on_polled(|| self.input.lag(&self.checkpoint), out.totals.offsets, out.now());
                }
                observed?;
            }
            Event::DataArrived(ends) => self.input.on_data_arrived(&ends, &self.checkpoint, out.now()),
            Event::Appended(result) => match self.store.on_appended(result, out) {
                // An entry that is to be written again may name files that the durable one does not.
                Ok(_) if self.store.journal().is_writing() => {}
                Ok(has_ended_a_batch) => {
                    self.batch.iter_mut().for_each(|batch| batch.release(out));
                    self.sinks.on_durable(self.store.journal().durable(), &self.checkpoint, has_ended_a_batch)
                }
                Err(error) => self.stop(Err(error)),
            },
            Event::SinkAnswered(output, result) => self.sinks.on_answer(output, result, &mut self.checkpoint, out)?,
            Event::TableLoaded { name, result } => self.store.on_table_loaded(&name, result, out)?,
            Event::FilesListed(result) => self.store.on_files_listed(result, &self.checkpoint, out),
            Event::StopRequested => self.lifecycle.request_stop(out.now()),
            Event::Failed(error) => return Err(error),
        }
        Ok(())
    }

    fn route_from_executor(&mut self, id: &ExecutorId, event: ExecutorEvent) {
        let Some(executor) = self.cluster.index_of(id) else { return };
        let departure = self.cluster.on_event(executor, &event, &mut self.out);
        self.on_departures(departure);
        match (event, &mut self.batch) {
            (ExecutorEvent::Compacted(outcome), _) => self.store.on_compacted(outcome, &mut self.out),
            (ExecutorEvent::FilesMerged(outcome), _) => {
                self.sinks.on_files_merged(*outcome, &mut self.checkpoint, &mut self.out)
            }
            (ExecutorEvent::Started(attempt), Some(batch)) => batch.on_started(attempt),
            (ExecutorEvent::Outcome(outcome), Some(batch)) => {
                batch.on_outcome(*outcome, &mut self.cluster, &mut self.out);
            }
            _ => {}
        }
    }

    fn on_departures(&mut self, departures: impl IntoIterator<Item = Departure>) {
        for departure in departures {
            self.store.on_executor_gone(departure.executor);
            self.sinks.on_executor_gone(departure.executor);
            self.batch.iter_mut().for_each(|batch| batch.on_executor_gone(departure, &self.out));
        }
    }

    /// Takes every step that can be taken, and works out the next deadline on the way.
    fn advance(&mut self) {
        self.out.clear_deadline();
        if self.lifecycle.phase() == Phase::Stopped {
            return;
        }
        let dismissed = self.cluster.dismiss_overdue(&mut self.out);
        self.on_departures(dismissed);
        self.store.retry_append(&mut self.out);
        self.lifecycle.stop_if_overdue(&mut self.out);
        if self.lifecycle.gives_up_on_batch(&mut self.out) {
            self.close(Ok(()));
        }
        while !self.store.journal().is_writing() || self.runs_ahead() {
            self.store.announce(&self.checkpoint, &mut self.out);
            let before = self.place_in_cycle();
            if let Err(error) = self.step() {
                self.close(Err(error));
            }
            if before == self.place_in_cycle() {
                break;
            }
        }
        if self.lifecycle.phase() == Phase::Stopped {
            return self.out.clear_deadline();
        }
        self.batch.iter_mut().for_each(|batch| batch.cancel_if_held_long(&mut self.out));
        self.store.announce(&self.checkpoint, &mut self.out);
        let is_journaled = !self.checkpoint.is_dirty() && !self.store.journal().is_writing();
        self.sinks.send_due(is_journaled, &mut self.out);
        self.store.report_slow_tables(&mut self.out);
        if !self.job.only_settles() && self.lifecycle.phase() != Phase::Closing {
            self.input.poller_mut().send_due(&mut self.out);
        }
    }

    /// Whether batches may begin and end without waiting for the journal.
    fn runs_ahead(&self) -> bool {
        let journal = self.store.journal();
        self.job.needs_no_plan()
            && self.lifecycle.phase() == Phase::Active
            && !self.batch.as_ref().is_some_and(Batch::is_settling)
            && journal.knows_writers_of(&self.checkpoint)
            && self.out.since(journal.durable_at()) < LONGEST_AHEAD
    }

    /// A step that leaves this unchanged is waiting for an event or a deadline.
    fn place_in_cycle(&self) -> impl PartialEq + use<> {
        (self.lifecycle.phase(), self.batch.as_ref().map(Batch::is_settling), self.checkpoint.batch)
    }

    fn step(&mut self) -> Result<()> {
        self.step_periods(Haste::OnTime);
        match (self.lifecycle.phase(), &self.batch) {
            (Phase::Opening, _) => self.step_opening(),
            (Phase::Active, None) => self.step_between_batches()?,
            // Nothing is committed for a plan, and nothing is voided, before the journal says so.
            (Phase::Active, Some(_)) if self.checkpoint.is_dirty() && !self.runs_ahead() => self.journal_batch(),
            (Phase::Active, Some(batch)) if batch.is_settling() => self.step_settling()?,
            (Phase::Active, Some(_)) => self.step_running()?,
            (Phase::Closing, _) => {
                self.lifecycle.step_closing(&mut self.checkpoint, &mut self.store, &self.sinks, &mut self.out);
            }
            (Phase::Stopped, _) => {}
        }
        Ok(())
    }

    /// Publishes waiting files with `haste`, or with more if the job is stopping.
    fn step_periods(&mut self, haste: Haste) {
        if let Some(haste) = self.lifecycle.haste(haste, self.cluster.is_empty(), &mut self.out) {
            self.sinks.step_periods(haste, &mut self.checkpoint, &self.cluster, &mut self.out);
        }
    }

    /// Closes once the files that wait have been merged.
    fn finish(&mut self) {
        self.step_periods(Haste::Soon);
        if self.job.only_settles() || self.checkpoint.outputs.values().all(|output| output.waiting.is_empty()) {
            self.close(Ok(()));
        } else {
            self.append_changes();
        }
    }

    fn step_opening(&mut self) {
        if self.lifecycle.is_stop_requested() {
            return self.close(Ok(()));
        }
        if self.sinks.is_opening() {
            return;
        }
        self.lifecycle.activate();
        self.sinks.on_durable(self.store.journal().durable(), &self.checkpoint, true);
        if self.job.epoch > Epoch(1) && !self.job.only_settles() {
            self.store.list_files(&mut self.out);
        }
        self.start_pending(true);
        if self.batch.is_some() {
            self.sinks.expect_losers();
        }
        if let Some(why) = self.job.reason_to_settle(&self.checkpoint) {
            self.settle(why, false);
        }
    }

    fn step_between_batches(&mut self) -> Result<()> {
        self.adopt_job();
        if self.lifecycle.is_stop_requested() || self.job.only_settles() || self.checkpoint.is_drained {
            self.finish();
            return Ok(());
        }
        let (job, checkpoint, out) = (&self.job, &mut self.checkpoint, &mut self.out);
        let decision = match self.input.resolve_losses(checkpoint, out)? {
            true => self.planner.decide(job, checkpoint, &mut self.input, out),
            false => Decision::AwaitPoll,
        };
        match decision {
            Decision::Batch(_) if self.store.is_compaction_behind(checkpoint) || self.sinks.is_merging_behind() => {}
            Decision::Batch(draft) if self.cluster.has_enough_executors(out) && self.store.refresh_tables(out) => {
                let plan = self.planner.plan(draft, job, checkpoint, &mut self.input, &self.cluster, out);
                checkpoint.edit().pending = Some(Pending::new(BatchPlan { tables: self.store.pin_tables(), ..plan }));
                self.check_clock();
                self.start_pending(false);
                return Ok(());
            }
            Decision::Finished => {
                if job.goal == Goal::Drained {
                    checkpoint.edit().is_drained = true;
                }
                self.finish();
                return Ok(());
            }
            Decision::AwaitPoll if checkpoint.is_dirty() && self.planner.commit_waits_for_poll(out) => return Ok(()),
            Decision::Idle => {
                if job.settings.interval.is_zero() {
                    self.input.wait_for_data(checkpoint, out);
                }
                self.store.release_tables();
            }
            Decision::Batch(_) | Decision::AwaitPoll | Decision::AwaitTick => {}
        }
        self.append_changes();
        Ok(())
    }

    /// A fresh batch fetches and computes while its plan is being written.
    fn journal_batch(&mut self) {
        let may_go_early = self.store.journal().knows_writers_of(&self.checkpoint) && !self.sinks.is_opening();
        self.append_changes();
        if let Some(batch) = self.batch.as_mut().filter(|batch| may_go_early && batch.is_fresh()) {
            batch.hold(self.out.now());
            self.send_orders();
        }
    }

    fn step_running(&mut self) -> Result<()> {
        if let Some(error) = self.batch.as_mut().and_then(Batch::take_failure) {
            return self.on_batch_failed(error);
        }
        let may_end = self.store.journal().is_published(&self.checkpoint) || self.runs_ahead();
        if let Some(batch) = self.batch.take_if(|batch| may_end && batch.is_complete()) {
            let ended =
                batch.commit(&self.job, &mut self.checkpoint, &mut self.input, &mut self.cluster, &mut self.out);
            self.on_batch_ended(ended);
        } else if self.batch.as_mut().is_some_and(|batch| batch.is_newly_blocked(&self.checkpoint, &self.input)) {
            self.settle("it waits for a partition that cannot be read", false);
        } else {
            self.send_orders();
            self.append_changes();
        }
        Ok(())
    }

    fn on_batch_failed(&mut self, error: Error) -> Result<()> {
        if let Some(batch) = self.batch.as_ref().filter(|_| error.kind == ErrorKind::TooSlow) {
            self.planner.on_too_slow(batch.offsets(), self.out.since(batch.planned_at()), self.out.now());
            self.settle(&format!("{}; nothing is lost, and smaller batches follow", error.message), false);
        } else if error.kind == ErrorKind::LostInput
            && self.input.may_investigate_loss(self.job.settings.schedule.max_attempts)
        {
            self.settle(&error.message, true);
        } else if self.job.gives_up_earlier_sql(&error) {
            self.settle(&format!("it fails under the SQL and settings that it began with: {}", error.message), false);
        } else {
            return Err(error);
        }
        Ok(())
    }

    fn send_orders(&mut self) {
        let (Some(batch), out) = (&mut self.batch, &mut self.out) else { return };
        let has_begun = batch.has_begun();
        if !has_begun {
            self.sinks.open(&self.checkpoint);
        }
        if batch.take_need_to_fence(&self.cluster, out) {
            self.sinks.fence_all();
        }
        let may_send = (has_begun || self.cluster.has_enough_executors(out)) && !self.sinks.is_opening();
        if batch.is_complete() {
            return;
        }
        if may_send {
            batch.dispatch(self.store.journal().durable_at(), &self.checkpoint, &self.input, &mut self.cluster, out);
            if self.job.settings.schedule.speculation {
                batch.speculate(&self.checkpoint, &mut self.cluster, out);
            }
            if !has_begun && !self.job.assigns_earlier_sql() {
                self.store.order_compactions(&self.checkpoint, &self.cluster, out);
            }
        }
        if self.lifecycle.is_stop_requested() && self.cluster.shortfall().is_some() && batch.has_unsent_lane() {
            self.close(Ok(()));
        }
    }

    fn settle(&mut self, why: &str, is_input_in_doubt: bool) {
        let Some(batch) = &mut self.batch else { return };
        let poll = is_input_in_doubt.then(|| self.input.poller_mut().demand_thorough());
        batch.begin_settling(why, poll, &mut self.checkpoint, &mut self.out);
        self.cluster.leases_mut().revoke_all();
    }

    fn step_settling(&mut self) -> Result<()> {
        self.batch.iter_mut().for_each(|batch| batch.void_writers(&self.checkpoint, &mut self.sinks));
        let may_end = self.sinks.is_idle() && self.store.journal().is_published(&self.checkpoint);
        let Some(batch) = self.batch.take_if(|batch| may_end && !batch.awaits_poll(&self.input)) else { return Ok(()) };
        let (markers, out) = (self.sinks.take_standing_markers(), &mut self.out);
        let settled = batch.settle(&markers, &self.job, &mut self.checkpoint, &mut self.input, &self.cluster, out)?;
        if !self.job.only_settles() {
            self.planner.await_poll(self.input.poller_mut().demand_thorough());
        }
        self.on_batch_ended(settled.ended);
        if let Some(finished_by) = settled.carried_over {
            self.start_pending(true);
            if finished_by? == FinishedBy::EditedJob {
                self.adopt_job();
            }
        }
        Ok(())
    }

    /// `is_resumed` unless this driver has just sized the batch.
    fn start_pending(&mut self, is_resumed: bool) {
        self.checkpoint.edit_lazily().reserve_pending_writers();
        self.batch = Batch::of_pending(&self.checkpoint, &self.job, is_resumed, self.out.now());
    }

    fn on_batch_ended(&mut self, ended: EndedBatch) {
        self.planner.on_batch_ended(ended.timing, self.out.now());
        if let Some((record, planned_at)) = &ended.progress {
            self.trend.on_committed(record, *planned_at, self.out.totals.offsets, self.out.now());
        }
        if ended.may_have_losers {
            self.sinks.expect_losers();
        }
        let waits = !self.job.needs_no_plan();
        let progress = ended.progress.map(|(record, planned_at)| (record, waits.then_some(planned_at)));
        self.store.on_batch_ended(progress, &mut self.checkpoint);
        self.step_periods(Haste::OnTime);
        if !self.job.only_settles() && (!self.checkpoint.state.is_empty() || ended.joins_tables) {
            self.store.list_files_if_due(ended.may_have_losers, &mut self.out);
        }
    }

    /// Puts what the job file says now in force, in the checkpoint and on the executors.
    fn adopt_job(&mut self) {
        self.job.warnings_of_edit(&self.checkpoint).iter().for_each(|warning| self.out.warn(warning));
        if self.job.adopt(&mut self.checkpoint) {
            self.cluster.leases_mut().revoke_all();
            self.out.send(Command::AssignCurrentSql);
        }
    }

    /// Journals the checkpoint if it has changed. A job that runs ahead gathers the changes of many batches.
    fn append_changes(&mut self) {
        let journal = self.store.journal();
        if self.checkpoint.is_dirty()
            && !journal.is_writing()
            && (!self.runs_ahead() || self.out.is_due(journal.durable_at() + AHEAD_WRITE_PERIOD))
        {
            self.store.append(&mut self.checkpoint, &mut self.out);
        }
    }

    fn check_clock(&mut self) {
        if let Some(warning) = warnings::of_clock(self.checkpoint.clock.time, self.out.wall()) {
            self.out.warn(&warning);
        }
    }

    /// Gives up any running batch, which stays pending, and starts to tidy up.
    fn close(&mut self, result: Result<()>) {
        if result.as_ref().is_err_and(|error| error.kind == ErrorKind::Replaced) {
            return self.stop(result);
        }
        if let Some(batch) = self.batch.take().filter(Batch::has_begun) {
            batch.abandon(&mut self.out);
            self.sinks.fence_all();
        }
        self.lifecycle.close(result, &mut self.out);
    }

    fn stop(&mut self, result: Result<()>) {
        self.batch = None;
        self.lifecycle.stop(result, &mut self.out);
    }
}
