//! `tranche seek`: moves a stopped job. A seek takes an epoch like any driver, settles a half-committed batch, and
//! writes one entry.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::warn;
use tranche_common::job::{self, JobSpec};
use tranche_common::{Error, Offset, Partition, Result, Timestamp};
use tranche_proto::transport::Security;

use super::open::{command_outages, not_started};
use crate::core::{Checkpoint, Goal, NEVER_TAKEN_BACK, Settings, Setup, is_ahead_of_clock};
use crate::shell::election::DriverProbe;
use crate::shell::event_loop::{EventLoop, MIRROR_FLUSH_TIMEOUT, SHUTDOWN_STEP_TIMEOUT};
use crate::shell::hosts::HostResolver;
use crate::shell::journal::{EpochOwner, JournalTail, JournalWriter};
use crate::shell::kafka::KafkaSource;
use crate::shell::services::Services;
use crate::shell::shared_core::SharedCore;
use crate::shell::startup::Startup;
use crate::stored::{StartedSource, Stored};
use crate::{Monitor, Planner, PreparedJob};

const SETTLING_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SeekTarget {
    Position(job::Position),
    /// Step over lost input only.
    Available,
}

#[derive(Clone, Debug)]
pub struct SeekOptions {
    pub to: SeekTarget,
    /// `None` moves every source.
    pub source: Option<String>,
    pub reset_state: bool,
    /// `false` only works the change out.
    pub apply: bool,
    /// The credentials for asking a driver whether it still runs.
    pub security: Security,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seek {
    /// One for each partition of the sources that move.
    pub moves: Vec<Move>,
    pub resets_state: bool,
    /// Batch time was ahead of the clock, and is set back to it.
    pub resets_time: bool,
    pub is_applied: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    pub partition: Partition,
    /// Absent for a partition that the job has not seen.
    pub from: Option<Offset>,
    /// Absent for a partition that no longer exists.
    pub to: Option<Offset>,
}

struct Seeker<'a> {
    startup: Startup<'a>,
    options: SeekOptions,
}

pub fn seek(spec: JobSpec, planner: &dyn Planner, options: SeekOptions) -> BoxFuture<'_, Result<Seek>> {
    Box::pin(async move {
        let seeker = Seeker { startup: Startup::new(spec, planner, command_outages())?, options };
        let Seeker { startup, options } = &seeker;
        if let Some(name) = options.source.as_ref().filter(|name| !startup.job().sources.contains_key(*name)) {
            let known = Vec::from_iter(startup.job().sources.keys().map(String::as_str)).join(", ");
            return Err(Error::bad_job(format!("the job has no source {name}"))
                .remedy(format!("give --source one of: {known}")));
        }
        let tail = startup.journal().read::<Stored>().await?.ok_or_else(|| not_started(startup.job()))?;
        let prepared = startup.plan_resumed(&tail.state.checkpoint).await?;
        tail.state.checkpoint.edit_to(&prepared.definition()).check(options.reset_state)?;
        seeker.check_stopped(&tail.owner).await?;
        startup.check_not_rolled_back(&tail.state.checkpoint).await?;
        let (_, preview) = seeker.moved(&tail.state).await?;
        if options.apply { seeker.apply(tail, prepared).await } else { Ok(preview) }
    })
}

impl Seeker<'_> {
    async fn check_stopped(&self, owner: &EpochOwner) -> Result<()> {
        let mut probe = DriverProbe::new(owner, &self.options.security, self.startup.job().schedule.executor_timeout);
        let stop_it = "stop every driver of the job, and try again";
        if probe.is_alive().await.map_err(|error| error.remedy(stop_it))? {
            let address = owner.address.as_deref().unwrap_or_default();
            return Err(Error::fatal(format!("the job is running: the driver at {address} is active")).remedy(stop_it));
        }
        Ok(())
    }

    async fn apply(&self, tail: JournalTail<Stored>, prepared: PreparedJob) -> Result<Seek> {
        let startup = &self.startup;
        startup.journal().check_create_if_absent().await?;
        startup.verify_sinks(&prepared).await?;
        let owner = tail.owner.successor(None);
        let (writer, stored) =
            JournalWriter::claim(startup.journal(), tail, owner.clone()).await?.ok_or_else(|| {
                Error::fatal("a driver has started meanwhile, so nothing was moved").remedy("stop it, and try again")
            })?;
        let core = SharedCore::new(Setup {
            settings: Settings::new(&prepared.job, &prepared.outline),
            epoch: owner.epoch,
            checkpoint: Checkpoint::clone(&stored.checkpoint),
            definition: prepared.definition(),
            assigns_earlier_sql: false,
            goal: Goal::Settled,
            min_executors: 0,
            reset_state: self.options.reset_state,
            keep_state: false,
            has_created_job: false,
        })?;
        let services = Services::new(startup, prepared, writer, &stored, HostResolver::default());
        let (monitor, never) = (Monitor::default(), CancellationToken::new());
        let settling = EventLoop::new(core.clone(), &services, None, None, monitor.clone()).run(&never);
        timeout(SETTLING_TIMEOUT, settling).await.map_err(|_| {
            Error::outage(format!("nothing was moved, because the sink did not settle. {}", monitor.status().summary))
        })??;

        let checkpoint = core.lock().checkpoint().clone();
        let (moved, seek) = self.moved(&Stored { checkpoint, ..stored }).await?;
        let mirror = services.mirror();
        let mut writer = services.into_writer();
        writer.append(&moved).await?;
        mirror.update(&moved.checkpoint);
        tokio::join!(mirror.flush(MIRROR_FLUSH_TIMEOUT), timeout(SHUTDOWN_STEP_TIMEOUT, writer.close())).1.ok();
        Ok(Seek { is_applied: true, ..seek })
    }

    async fn moved(&self, stored: &Stored) -> Result<(Stored, Seek)> {
        let SeekOptions { source: only_source, reset_state, to, .. } = &self.options;
        let (mut checkpoint, mut sources) = (Checkpoint::clone(&stored.checkpoint), BTreeMap::clone(&stored.sources));
        let mut moves = Vec::new();
        for source in self.startup.sources() {
            if only_source.as_ref().is_none_or(|name| **name == *source.name) {
                moves.extend(self.move_source(source, &mut checkpoint).await?);
                if *to != SeekTarget::Available {
                    // The move replaces the source's `start`, and its `end` is looked up again at the next run.
                    sources.insert(source.name.to_string(), StartedSource::default());
                }
            }
        }
        let changes_input = *to != SeekTarget::Available || checkpoint.positions != stored.checkpoint.positions;
        let is_stateful = checkpoint.definition.shape.is_stateful();
        if *reset_state {
            if checkpoint.definition.shape.takes_rows_back() {
                warn!("{NEVER_TAKEN_BACK}");
            }
            checkpoint.reset_state();
        } else if is_stateful && changes_input {
            let keep_state =
                if *to == SeekTarget::Available { ", or keep it by running with on_data_loss = \"skip\"" } else { "" };
            return Err(Error::bad_job("the job keeps state, which would not match its input after a move")
                .remedy(format!("pass --reset-state to clear the state and the watermark{keep_state}")));
        } else if checkpoint.is_drained && changes_input {
            return Err(Error::bad_job("the job has been drained").remedy("pass --reset-state to open it again"));
        }
        let resets_time = self.reset_time(&mut checkpoint);
        let moved = Stored { checkpoint: Arc::new(checkpoint), sources: Arc::new(sources), ..stored.clone() };
        Ok((moved, Seek { moves, resets_state: *reset_state, resets_time, is_applied: false }))
    }

    /// What a later batch time has closed or expired may still be in the state's files, and must not come back.
    fn reset_time(&self, checkpoint: &mut Checkpoint) -> bool {
        let now = Timestamp::now();
        if !is_ahead_of_clock(checkpoint.clock.time, now) {
            return false;
        }
        let state_follows_it = checkpoint.definition.shape.on_batch_time || self.startup.job().state_ttl.is_some();
        if state_follows_it && !checkpoint.state.is_empty() {
            warn!(time = %checkpoint.clock.time, "batch time stays ahead of the clock: setting it back needs --reset-state");
            return false;
        }
        checkpoint.clock.time = now;
        true
    }

    async fn move_source(&self, source: &KafkaSource, checkpoint: &mut Checkpoint) -> Result<Vec<Move>> {
        let lookup = self.startup.lookup(source);
        let (positions, losses) = match &self.options.to {
            SeekTarget::Available => lookup.available(&checkpoint.positions).await?,
            SeekTarget::Position(position) => {
                let partitions = source.partitions(self.startup.outages()).await?;
                (lookup.start_positions("--to", position, &partitions).await?, Vec::new())
            }
        };
        let read = checkpoint.positions.iter().filter(|position| source.reads(&position.partition));
        let mut offsets: BTreeMap<_, _> = read.map(|old| (old.partition.clone(), (Some(old.next), None))).collect();
        for new in &positions {
            offsets.entry(new.partition.clone()).or_default().1 = Some(new.next);
        }
        checkpoint.move_positions(|partition| source.reads(partition), positions);
        losses.into_iter().for_each(|loss| checkpoint.record_loss(loss));
        Ok(offsets.into_iter().map(|(partition, (from, to))| Move { partition, from, to }).collect())
    }
}
