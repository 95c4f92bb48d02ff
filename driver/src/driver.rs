//! A driver's life: start the job or find it, wait until no other driver is active, take over, and reign.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};
use tranche_common::job::JobSpec;
use tranche_common::{Assignment, Result};
use tranche_proto::transport::Security;

use crate::admission::Admission;
use crate::core::{Checkpoint, Goal, Health, Settings, Setup};
use crate::election::Incumbent;
use crate::executors::{Offer, Roster, Server};
use crate::journal::{Reign, Writer};
use crate::shell::{Crew, PARTING_BOUND, ProgressFile, Services, SharedCore, Shell};
use crate::sites::Sites;
use crate::stored::Stored;
use crate::{Monitor, Planner, PreparedJob};

pub struct DriverOptions {
    pub spec: JobSpec,
    /// For executors and for waiting drivers.
    pub listener: TcpListener,
    /// Where waiting drivers reach `listener`.
    pub advertise: String,
    pub security: Security,
    /// The first batch waits for this many.
    pub min_executors: usize,
    pub until: RunUntil,
    /// Replace a live driver, instead of waiting until it is gone.
    pub take_over: bool,
    /// Allow a first start although the group or the sink carries another job's progress.
    pub new: bool,
    /// Accept a query whose state does not fit the checkpoint, and start with none.
    pub reset_state: bool,
    pub progress: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RunUntil {
    #[default]
    Stopped,
    /// All that exists at the start is committed.
    CaughtUp,
    /// The same, and then every window is closed, for good.
    Drained,
}

pub struct Driver {
    options: DriverOptions,
    planner: Arc<dyn Planner>,
    monitor: Monitor,
}

/// A driver that is not active yet.
struct Candidate<'a> {
    admission: &'a Admission<'a>,
    server: &'a Server,
    monitor: &'a Monitor,
    advertise: String,
    security: Security,
    take_over: bool,
    new: bool,
    reset_state: bool,
}

/// What a driver holds once it has taken over.
struct Mandate {
    writer: Writer,
    stored: Stored,
    prepared: PreparedJob,
    /// For an unfinished batch that began under other SQL or settings.
    earlier: Option<PreparedJob>,
    has_created_job: bool,
}

impl Driver {
    pub fn new(options: DriverOptions, planner: Arc<dyn Planner>) -> Self {
        Self { options, planner, monitor: Monitor::default() }
    }

    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// After `shutdown` it finishes the running batch and returns, within a bound whatever is down.
    pub async fn run(self, shutdown: CancellationToken) -> Result<()> {
        let Self { options, planner, monitor } = self;
        let DriverOptions {
            spec,
            listener,
            advertise,
            security,
            min_executors,
            until,
            take_over,
            new,
            reset_state,
            progress,
        } = options;
        let admission = Admission::new(spec, planner.as_ref(), monitor.waits.clone())?;
        monitor.update(|status| (status.name, status.summary) = (admission.job.name.clone(), "Starting.".to_owned()));
        let progress = progress.as_deref().map(ProgressFile::open).transpose()?;
        let sites = Sites::default();
        let server = Server::start(listener, &security, sites.clone());

        let candidate = Candidate {
            admission: &admission,
            server: &server,
            monitor: &monitor,
            advertise,
            security,
            take_over,
            new,
            reset_state,
        };
        let Some(mandate) = shutdown.run_until_cancelled(candidate.win()).await else { return Ok(()) };
        let Mandate { writer, stored, prepared, earlier, has_created_job } = mandate?;

        let Reign { job_id, epoch, .. } = *writer.tenure().reign();
        info!(job = admission.job.name, %epoch, batch = %stored.checkpoint.batch, "this driver is active");
        let core = SharedCore::new(Setup {
            settings: Settings::new(&prepared.job),
            epoch,
            checkpoint: Checkpoint::clone(&stored.checkpoint),
            definition: prepared.definition(),
            assigns_earlier_sql: earlier.is_some(),
            goal: match until {
                RunUntil::Stopped => Goal::Stopped,
                RunUntil::CaughtUp => Goal::CaughtUp,
                RunUntil::Drained => Goal::Drained,
            },
            min_executors,
            has_created_job,
            reset_state,
        })?;
        let offer = |PreparedJob { spec, shape, .. }: &PreparedJob| {
            let (spec, fingerprint, shards) = (spec.clone(), shape.fingerprint, stored.checkpoint.shards);
            Offer::new(&Assignment { job_id, epoch, spec, fingerprint, shards })
        };
        let executor_timeout = admission.job.schedule.executor_timeout;
        let crew = Crew {
            calls: server.open(executor_timeout),
            roster: Roster::new(offer(earlier.as_ref().unwrap_or(&prepared)), executor_timeout),
            current_offer: offer(&prepared),
        };
        let progress = progress.map(|file| file.start(writer.tenure().clone(), stored.last_progress.clone()));
        let services = Services::new(&admission, prepared, writer, &stored, sites);
        let result = Shell::new(core, &services, Some(crew), progress, monitor.clone()).run(&shutdown).await;
        monitor.note_stop();
        tokio::join!(server.close(), tokio::time::timeout(PARTING_BOUND, services.into_writer().close())).1.ok();
        result
    }
}

impl Candidate<'_> {
    async fn win(&self) -> Result<Mandate> {
        let Admission { journal, job, .. } = self.admission;
        // The checkpoint that the job was last planned for, and that plan.
        let mut planned: Option<(Arc<Checkpoint>, PreparedJob)> = None;
        let mut departed: Option<Reign> = None;
        let mut has_created_job = false;
        let (mut writer, stored, prepared) = loop {
            let Some(tail) = journal.read::<Stored>().await? else {
                planned = self.start_job().await?;
                has_created_job = planned.is_some();
                continue;
            };
            let checkpoint = tail.state.checkpoint.clone();
            let prepared = self.fit(&checkpoint, planned.take()).await?;
            planned = Some((checkpoint.clone(), prepared.clone()));
            if !self.take_over && tail.reign.address.is_some() && departed.as_ref() != Some(&tail.reign) {
                self.stand_by(&tail.reign).await?;
                departed = Some(tail.reign);
                continue;
            }
            let reign = tail.reign.successor(Some(self.advertise.clone()));
            self.server.answer_as(Some(&reign));
            match journal.claim(tail, reign).await? {
                Some((writer, stored)) => {
                    let prepared = self.fit(&stored.checkpoint, planned).await?;
                    break (writer, stored, prepared);
                }
                None => self.server.answer_as(None),
            }
        };
        let checkpoint = &stored.checkpoint;
        if job.shards != checkpoint.shards && prepared.shape.stages.len() > 1 {
            warn!(kept = checkpoint.shards, "`shards` is fixed at a job's first start, so the job file's is ignored");
        }
        let tenure = writer.tenure().clone();
        let settle_in = async {
            if !checkpoint.positions.is_empty() && !has_created_job {
                self.admission.check_not_rolled_back(checkpoint).await?;
            }
            let updated = self.admission.with_current_sources(&stored).await?;
            if updated != stored {
                writer.append(&updated).await?;
            }
            Ok((self.admission.plan_earlier(checkpoint, &prepared).await?, updated))
        };
        let settled: Result<_> = tokio::select! {
            settled = settle_in => settled,
            error = tenure.ended() => Err(error),
        };
        if settled.is_err() {
            tenure.confirm().await?;
        }
        let (earlier, stored) = settled?;
        Ok(Mandate { writer, stored, prepared, earlier, has_created_job })
    }

    /// `None` if another driver has started the job meanwhile.
    async fn start_job(&self) -> Result<Option<(Arc<Checkpoint>, PreparedJob)>> {
        let Admission { journal, job, .. } = self.admission;
        let prepared = self.admission.plan_first().await?;
        let stored = match self.admission.first_entry(&prepared, self.new, None).await {
            Ok(stored) => stored,
            // What looked like another job's progress may be this one's.
            Err(_) if journal.read::<Stored>().await?.is_some() => return Ok(None),
            Err(error) => return Err(error),
        };
        if !journal.create(stored.checkpoint.job_id, &stored).await? {
            return Ok(None);
        }
        info!(job = job.name, id = %stored.checkpoint.job_id, checkpoint = %job.checkpoint, "started a new job");
        Ok(Some((stored.checkpoint, prepared)))
    }

    /// The job, planned for `checkpoint` and checked against it. A waiting driver does the slow part while it waits.
    async fn fit(
        &self,
        checkpoint: &Checkpoint,
        planned: Option<(Arc<Checkpoint>, PreparedJob)>,
    ) -> Result<PreparedJob> {
        let still_holds = |(earlier, _): &(Arc<Checkpoint>, PreparedJob)| {
            earlier.job_id == checkpoint.job_id
                && earlier.definition.pinned_schemas == checkpoint.definition.pinned_schemas
        };
        let (prepared, is_verified) = match planned.filter(still_holds) {
            Some((_, prepared)) => (prepared, true),
            None => (self.admission.plan_resumed(checkpoint).await?, false),
        };
        checkpoint.check_fit(&prepared.definition(), self.reset_state)?;
        if !is_verified {
            self.admission.journal.check_create_if_absent().await?;
            self.admission.verify_sinks(&prepared).await?;
        }
        Ok(prepared)
    }

    async fn stand_by(&self, reign: &Reign) -> Result<()> {
        let mut incumbent = Incumbent::new(reign, &self.security, self.admission.job.schedule.executor_timeout);
        if !incumbent.is_alive().await? {
            return Ok(());
        }
        let address = reign.address.as_deref().unwrap_or_default();
        info!(active = address, epoch = %reign.epoch, "waiting until the active driver is gone; --take-over would replace it");
        self.monitor.update(|status| {
            (status.job_id, status.epoch, status.health) = (reign.job_id, reign.epoch, Health::Standby);
            status.summary = format!("Standing by: the driver at {address} is active.");
        });
        incumbent.wait_until_gone().await?;
        self.monitor.update(|status| (status.health, status.summary) = (Health::Starting, "Taking over.".to_owned()));
        Ok(())
    }
}
