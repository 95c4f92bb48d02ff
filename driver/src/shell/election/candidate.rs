//! Starts the job or finds it, waits until no other driver is active, and takes over.

use std::sync::Arc;

use tracing::{info, warn};
use tranche_common::Result;
use tranche_proto::transport::Security;

use super::probe::DriverProbe;
use crate::PreparedJob;
use crate::core::{Checkpoint, Health};
use crate::shell::executors::RpcServer;
use crate::shell::journal::{EpochOwner, JournalWriter};
use crate::shell::progress::Monitor;
use crate::shell::startup::Startup;
use crate::stored::Stored;

/// A driver that is not active yet.
pub(crate) struct Candidate<'a> {
    pub startup: &'a Startup<'a>,
    pub server: &'a RpcServer,
    pub monitor: &'a Monitor,
    pub advertise: String,
    pub security: Security,
    pub take_over: bool,
    pub new: bool,
    pub accepts_edit: bool,
}

/// What a driver holds once it has taken over.
pub(crate) struct Takeover {
    pub writer: JournalWriter,
    pub stored: Stored,
    pub prepared: PreparedJob,
    /// The job of an unfinished batch that began under other SQL or settings.
    pub earlier: Option<PreparedJob>,
    pub has_created_job: bool,
}

impl Candidate<'_> {
    pub async fn win(&self) -> Result<Takeover> {
        let (journal, job) = (self.startup.journal(), self.startup.job());
        // The checkpoint that the job was last planned for, and that plan.
        let mut planned: Option<(Arc<Checkpoint>, PreparedJob)> = None;
        let mut departed: Option<EpochOwner> = None;
        let mut has_created_job = false;
        let (mut writer, stored, prepared) = loop {
            let Some(tail) = journal.read::<Stored>().await? else {
                planned = self.start_job().await?;
                has_created_job = planned.is_some();
                continue;
            };
            let checkpoint = tail.state.checkpoint.clone();
            let prepared = self.plan_and_check(&checkpoint, planned.take()).await?;
            planned = Some((checkpoint.clone(), prepared.clone()));
            if !self.take_over && tail.owner.address.is_some() && departed.as_ref() != Some(&tail.owner) {
                self.stand_by(&tail.owner).await?;
                departed = Some(tail.owner);
                continue;
            }
            let owner = tail.owner.successor(Some(self.advertise.clone()));
            self.server.answer_probes_as(Some(&owner));
            match JournalWriter::claim(journal, tail, owner).await? {
                Some((writer, stored)) => {
                    let prepared = self.plan_and_check(&stored.checkpoint, planned).await?;
                    break (writer, stored, prepared);
                }
                None => self.server.answer_probes_as(None),
            }
        };
        let checkpoint = &stored.checkpoint;
        if job.shards != checkpoint.shards && prepared.shape.topology.has_shuffle() {
            warn!(kept = checkpoint.shards, "`shards` is fixed at a job's first start, so the job file's is ignored");
        }
        let leadership = writer.leadership().clone();
        let catch_up = async {
            if !checkpoint.positions.is_empty() && !has_created_job {
                self.startup.check_not_rolled_back(checkpoint).await?;
            }
            let updated = self.startup.with_current_sources(&stored).await?;
            if updated != stored {
                writer.append(&updated).await?;
            }
            Ok((self.startup.plan_earlier(checkpoint, &prepared).await?, updated))
        };
        let caught_up: Result<_> = tokio::select! {
            caught_up = catch_up => caught_up,
            error = leadership.ended() => Err(error),
        };
        if caught_up.is_err() {
            leadership.confirm().await?;
        }
        let (earlier, stored) = caught_up?;
        Ok(Takeover { writer, stored, prepared, earlier, has_created_job })
    }

    /// `None` if another driver has started the job meanwhile.
    async fn start_job(&self) -> Result<Option<(Arc<Checkpoint>, PreparedJob)>> {
        let (journal, job) = (self.startup.journal(), self.startup.job());
        let prepared = self.startup.plan_first().await?;
        let stored = match self.startup.first_entry(&prepared, self.new, None).await {
            Ok(stored) => stored,
            // What looked like another job's progress may be this job's.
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
    async fn plan_and_check(
        &self,
        checkpoint: &Checkpoint,
        planned: Option<(Arc<Checkpoint>, PreparedJob)>,
    ) -> Result<PreparedJob> {
        let still_holds = |(earlier, _): &(Arc<Checkpoint>, PreparedJob)| {
            earlier.job_id == checkpoint.job_id && earlier.definition == checkpoint.definition
        };
        let (prepared, is_verified) = match planned.filter(still_holds) {
            Some((_, prepared)) => (prepared, true),
            None => (self.startup.plan_resumed(checkpoint).await?, false),
        };
        checkpoint.edit_to(&prepared.definition()).check(self.accepts_edit)?;
        if !is_verified {
            self.startup.journal().check_create_if_absent().await?;
            self.startup.verify_sinks(&prepared).await?;
            self.startup.check_changelog_sinks(checkpoint, &prepared, self.accepts_edit).await?;
        }
        Ok(prepared)
    }

    async fn stand_by(&self, owner: &EpochOwner) -> Result<()> {
        let mut probe = DriverProbe::new(owner, &self.security, self.startup.job().schedule.executor_timeout);
        if !probe.is_alive().await? {
            return Ok(());
        }
        let address = owner.address.as_deref().unwrap_or_default();
        info!(active = address, epoch = %owner.epoch, "waiting until the active driver is gone; --take-over would replace it");
        self.monitor.update(|status| {
            (status.job_id, status.epoch, status.health) = (owner.job_id, owner.epoch, Health::Standby);
            status.summary = format!("Standing by: the driver at {address} is active.");
        });
        probe.wait_until_gone().await?;
        self.monitor.update(|status| (status.health, status.summary) = (Health::Starting, "Taking over.".to_owned()));
        Ok(())
    }
}
