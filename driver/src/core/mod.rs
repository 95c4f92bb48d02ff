//! The driver's logic, with no I/O: events and time go in, and commands come out.
//!
//! It keeps these rules, whatever the order of events:
//!
//! - No lane is sent out before its plan is durable, and a plan runs only as written.
//! - One batch is pending at a time. It ends by a commit, or by being settled, once the one before it is published.
//! - No lane is sent out before this driver has fenced the job's earlier writers and checked their markers.
//! - Files are published, and deleted, only after the journal entry that decides it is durable.
//!
//! Electing a driver, the journal's storage, a first start's positions and the group's mirror are the shell's.

// A seed must repeat a run exactly: see clippy.toml.
#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod checkpoint;
mod closing;
mod commit;
mod compaction;
mod cycle;
mod definition;
mod describe;
mod event;
mod garbage;
mod inputs;
mod journal;
mod layout;
mod letters;
mod looks;
mod lost_input;
mod markers;
mod membership;
mod outbox;
mod planning;
mod policy;
mod position;
mod progress;
mod roster;
mod run;
mod settings;
mod settle;
mod sinks;
mod status;
mod tables;
mod throttle;
mod vanished;
mod warnings;
mod watermark;

use std::sync::Arc;
use std::time::Duration;

pub use checkpoint::{Checkpoint, Holder, LetteredRows, Pending, SinkRecord, StageState};
pub use definition::{Definition, SinkIdentity};
pub use event::{
    Command, Event, ExecutorEvent, ExecutorInfo, LogOffsets, Look, Now, PartitionView, SinkReply, SinkRequest,
    SinkRole, Site,
};
pub use position::{Loss, LossCause, Position, Span};
pub use progress::{AttemptEnd, LaneProgress, Nearness, ProgressRecord, TaskProgress};
pub(crate) use roster::MOST_SLOTS;
pub use settings::{Goal, Settings, Setup, SourceSettings};
pub use status::{
    BadRecordStatus, ExecutorStatus, Fault, Health, PartitionStatus, StageStatus, Standing, Status, Totals,
};
use tranche_common::{Epoch, Error, Result};
pub(crate) use vanished::vanished_error;
pub(crate) use warnings::is_ahead_of_clock;

/// A driver that wakes this long after its deadline was itself held up.
const OVERSLEPT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// Fencing the sinks and checking them against the journal.
    Opening,
    /// Nothing is pending.
    Between,
    Running,
    Settling(settle::Settlement),
    Closing,
    Stopped,
}

/// One driver's reign. After `new`, `handle` or `handle_timeout`, drain `poll_command` and ask `poll_deadline` again.
#[derive(Debug)]
pub struct Core {
    settings: Settings,
    epoch: Epoch,
    goal: Goal,
    min_executors: usize,
    reset_state: bool,
    /// What the job file says now. The checkpoint adopts it once nothing is pending.
    definition: Arc<Definition>,
    assigns_earlier_sql: bool,

    phase: Phase,
    is_ready: bool,
    /// The next journal entry. It is valid between any two steps.
    working: Checkpoint,
    /// The pending batch, while the phase is `Running` or `Settling`.
    run: Option<run::Run>,
    /// The job that the executors are assigned can run the pending batch.
    can_run_pending: bool,
    /// The pending batch was not sized by this driver.
    is_resuming: bool,
    /// How long the pending batch waited for executors and for new writers.
    spent_opening: Duration,
    /// Batches in a row that a lane ended for lost input. It stops a loop where no look shows the loss.
    unexplained_losses: u32,
    has_new_look: bool,
    may_have_losers: bool,

    out: outbox::Outbox,
    journal: journal::Journal,
    sinks: sinks::Sinks,
    roster: roster::Roster,
    looks: looks::Looks,
    inputs: inputs::Inputs,
    pace: planning::Pace,
    throttle: throttle::Throttle,
    layout: layout::Layout,
    tables: tables::Tables,
    compactor: compaction::Compactor,
    garbage: garbage::Garbage,
    stopping: closing::Stopping,
}

impl Core {
    /// Fails if the job does not fit its checkpoint.
    pub fn new(setup: Setup, now: Now) -> Result<Self> {
        let is_new_job = setup.has_created_job && setup.epoch == Epoch(1);
        let Setup {
            settings,
            epoch,
            checkpoint,
            definition,
            assigns_earlier_sql,
            goal,
            min_executors,
            reset_state,
            ..
        } = setup;
        settings.check(&definition.shape)?;
        checkpoint.check_fit(&definition, reset_state)?;
        if checkpoint.is_drained && !matches!(goal, Goal::Drained | Goal::Settled) {
            return Err(Error::bad_job("this job was drained, which finished it for good").remedy(
                "start a new job with another checkpoint, or reopen this one with \
                 `tranche seek JOB.toml --to available --reset-state --yes`",
            ));
        }
        let can_run = |pending: &Pending| definition.can_run(&pending.plan, &checkpoint.definition);
        let can_run_pending = assigns_earlier_sql || checkpoint.pending.as_ref().is_some_and(can_run);
        let mut core = Self {
            epoch,
            goal,
            min_executors,
            reset_state,
            assigns_earlier_sql,
            phase: Phase::Opening,
            is_ready: false,
            run: None,
            can_run_pending,
            is_resuming: false,
            spent_opening: Duration::ZERO,
            unexplained_losses: 0,
            has_new_look: false,
            may_have_losers: false,
            out: outbox::Outbox { now, ..Default::default() },
            journal: journal::Journal::new(checkpoint.clone()),
            sinks: sinks::Sinks::new(&definition, is_new_job),
            roster: roster::Roster::new(&checkpoint),
            looks: looks::Looks::new(settings.interval),
            inputs: inputs::Inputs::new(&checkpoint, &settings, goal != Goal::Stopped, now),
            pace: planning::Pace::default(),
            throttle: throttle::Throttle::new(&settings),
            layout: layout::Layout::new(&checkpoint),
            tables: tables::Tables::new(&settings, epoch),
            compactor: compaction::Compactor::default(),
            garbage: garbage::Garbage::default(),
            stopping: closing::Stopping::default(),
            definition: Arc::new(definition),
            working: checkpoint,
            settings,
        };
        core.open();
        core.advance();
        Ok(core)
    }

    pub fn handle(&mut self, event: Event, now: Now) {
        if matches!(self.phase, Phase::Stopped) {
            return;
        }
        self.set_time(now);
        // These are most events, and change nothing that a step depends on.
        let is_routine =
            matches!(event, Event::Executor(_, ExecutorEvent::Heartbeat { .. } | ExecutorEvent::Started(_)));
        match event {
            Event::Joined(info) => self.on_joined(info),
            Event::Executor(id, event) => self.on_executor(&id, event),
            Event::Looked(look) => self.on_looked(look),
            Event::DataArrived => self.looks.on_data_arrived(),
            Event::Appended(result) => self.on_appended(result),
            Event::SinkAnswered(role, result) => self.on_sink_answered(role, result),
            Event::TableLoaded { name, result } => match self.tables.on_loaded(&name, result, &mut self.out) {
                Ok(replaced) => self.garbage.replaced.extend(replaced),
                Err(error) => self.close(Err(error)),
            },
            Event::FilesListed(result) => self.on_files_listed(result),
            Event::StopRequested => self.stopping.request(now.steady),
            Event::Failed(error) => self.close(Err(error)),
        }
        if !is_routine || self.out.deadline.is_some_and(|deadline| deadline <= now.steady) {
            self.advance();
        }
    }

    pub fn handle_timeout(&mut self, now: Now) {
        self.set_time(now);
        self.advance();
    }

    pub fn poll_command(&mut self) -> Option<Command> {
        self.out.commands.pop_front()
    }

    /// When, on the steady clock, `handle_timeout` is next due.
    pub fn poll_deadline(&self) -> Option<Duration> {
        self.out.deadline
    }

    /// The last entry known to be durable.
    pub fn checkpoint(&self) -> &Arc<Checkpoint> {
        &self.journal.durable
    }

    /// The record of a batch that has ended, until [`Command::Committed`] announces it.
    pub fn unannounced(&self) -> Option<&ProgressRecord> {
        self.journal.unannounced.as_ref().map(|(record, _)| record)
    }

    /// The sinks are fenced and agree with the journal.
    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    fn set_time(&mut self, now: Now) {
        self.out.now = now;
        if self.out.deadline.is_some_and(|deadline| now.steady > deadline.saturating_add(OVERSLEPT)) {
            self.roster.excuse_silence_before(now.steady.saturating_sub(self.settings.schedule.executor_timeout / 2));
        }
    }

    fn on_looked(&mut self, look: Look) {
        self.looks.on_answer();
        self.has_new_look = true;
        let lasting = look.values().find_map(|answer| answer.as_ref().err().filter(|error| !error.kind.is_transient()));
        match lasting {
            Some(error) => self.close(Err(error.clone())),
            None => self.inputs.observe(look, &mut self.working, &self.settings, &mut self.out),
        }
        // Open windows may wait for a quiet partition, and the next batch may be some runs away.
        let has_windows = self.working.definition.shape.waits_for_watermark && !self.working.state.is_empty();
        self.journal.is_dirty |= self.inputs.date_quiet_spells(&mut self.working, self.out.now.wall) && has_windows;
        if let Some(run) = &mut self.run {
            run.saw_kafka_outage |= !self.inputs.is_all_readable();
        }
    }
}
