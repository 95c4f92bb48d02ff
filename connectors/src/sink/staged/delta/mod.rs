//! A Delta table's log. `delta_kernel` reads it at the start and writes its checkpoints.
//!
//! A commit is a blind append, so it conflicts only with a change to the table's definition, or with this job's own
//! `txn`. It needs no snapshot: it reads just the commits that others made since the last one.

mod actions;
mod checkpoints;
mod definition;
mod kernel;
mod stats;
mod zoneless;

use std::sync::Arc;

use object_store::ObjectStoreExt;
use object_store::path::Path;
use tokio::sync::Mutex;
use tranche_common::{BatchId, Error, JobId, Result, StagedFile};

pub(super) use self::actions::details;
use self::checkpoints::Checkpoints;
use self::definition::Definition;
use super::folder::Folder;
use super::layout::Layout;

pub(super) const LOG_FOLDER: &str = "_delta_log";
/// After this many lost races the driver is told, so that it can say what it waits for.
const MAX_CONFLICTS: u32 = 100;

pub(super) struct Table {
    folder: Arc<Folder>,
    wanted: Definition,
    /// Absent while a commit's outcome is in doubt.
    head: Mutex<Option<Head>>,
    checkpoints: Mutex<Checkpoints>,
}

/// The log as of one version, at which the table fits the query.
#[derive(Clone, Copy)]
struct Head {
    version: u64,
    /// From this job's `txn`.
    batch: Option<BatchId>,
    checkpointed: u64,
    checkpoint_interval: u64,
}

impl Head {
    fn needs_checkpoint(&self) -> bool {
        self.version - self.checkpointed >= self.checkpoint_interval
    }
}

impl Table {
    pub fn new(folder: Arc<Folder>, layout: &Layout) -> Result<Self> {
        Ok(Self { folder, wanted: Definition::of(layout)?, head: Mutex::new(None), checkpoints: Mutex::default() })
    }

    pub async fn verify(&self) -> Result<()> {
        // In this order, since another job may be creating the table: its log comes before its first file.
        let stray = self.folder.any_parquet_file().await?;
        if self.folder.has_files_in(LOG_FOLDER).await? {
            return self.load(JobId::default()).await.map(drop);
        }
        let Some(stray) = stray else { return Ok(()) };
        Err(Error::bad_job(format!(
            "{} is no Delta table but holds {stray}, which a new table would hide, and its VACUUM delete",
            self.folder
        ))
        .remedy("use an empty `path`, or first convert this one with CONVERT TO DELTA"))
    }

    pub async fn prepare(&self, job_id: JobId) -> Result<()> {
        let mut known = self.head.lock().await;
        if known.is_some() {
            return Ok(());
        }
        if !self.folder.has_files_in(LOG_FOLDER).await? {
            self.folder.create(&commit_path(0), actions::creation(&self.wanted)).await?;
        }
        let head = known.insert(self.load(job_id).await?);
        // A job that always exits soon after its last commit would otherwise never finish one.
        if head.needs_checkpoint() && kernel::checkpoint(self.folder.clone()).await.is_ok() {
            head.checkpointed = head.version;
        }
        Ok(())
    }

    /// How to write files for this table, which exists.
    pub async fn fit(&self, layout: &Arc<Layout>) -> Result<Arc<Layout>> {
        if !zoneless::has_timestamp(layout.stored.fields()) {
            return Ok(layout.clone());
        }
        let found = kernel::load(self.folder.clone(), actions::application_id(JobId::default())).await?;
        let stored = zoneless::fit_fields(layout.stored.fields(), &definition::schema(&found.metadata)?);
        Layout::storing(&layout.given, stored, layout.format, &self.wanted.partition_by).map(Arc::new)
    }

    /// Whether the log, as it is now, has this batch or a later one.
    pub async fn has_batch(&self, job_id: JobId, batch: BatchId) -> Result<bool> {
        Ok(self.folder.has_files_in(LOG_FOLDER).await? && self.last_batch(job_id).await? >= Some(batch))
    }

    pub async fn last_batch(&self, job_id: JobId) -> Result<Option<BatchId>> {
        let mut known = self.head.lock().await;
        let head = self.catch_up(known.take(), job_id).await?;
        Ok(known.insert(head).batch)
    }

    /// Whether the table is known to have this batch. If it is not, [`Self::commit`] finds out.
    pub async fn holds(&self, job_id: JobId, batch: BatchId) -> Result<bool> {
        let known = self.head.lock().await.map(|head| head.batch);
        match known {
            Some(last) => self.is_done(last, batch),
            None => self.is_done(self.last_batch(job_id).await?, batch),
        }
    }

    pub async fn commit(&self, job_id: JobId, batch: BatchId, files: &[StagedFile]) -> Result<()> {
        let content = actions::append(job_id, batch, files);
        let mut known = self.head.lock().await;
        for _ in 0..MAX_CONFLICTS {
            let mut head = self.catch_up(known.take(), job_id).await?;
            if !self.is_done(head.batch, batch)?
                && self.folder.create(&commit_path(head.version + 1), content.clone()).await?
            {
                (head.version, head.batch) = (head.version + 1, Some(batch));
                self.checkpoints.lock().await.after_commit(&mut head, &self.folder).await;
            }
            if known.insert(head).batch == Some(batch) {
                return Ok(());
            }
        }
        Err(Error::outage(format!("other writers keep winning the next version of {}", self.folder)))
    }

    fn is_done(&self, last: Option<BatchId>, batch: BatchId) -> Result<bool> {
        match last {
            Some(last) if last > batch => Err(self.folder.overtaken(last, batch)),
            _ => Ok(last == Some(batch)),
        }
    }

    /// Reads the commits after `known`.
    async fn catch_up(&self, known: Option<Head>, job_id: JobId) -> Result<Head> {
        let Some(mut head) = known else { return self.load(job_id).await };
        let store = self.folder.store()?;
        loop {
            let next = commit_path(head.version + 1);
            let Some(commit) = self.folder.found(async { store.get(&next).await?.bytes().await }.await)? else { break };
            match actions::read(&commit, job_id) {
                Some(news) if !news.redefines_table => head.batch = news.batch.or(head.batch),
                _ => return self.load(job_id).await,
            }
            head.version += 1;
        }
        // Clean-up deletes the oldest commits first. If this one is gone, the next may be a hole that no reader looks in.
        match self.folder.found(store.head(&commit_path(head.version)).await)? {
            Some(_) => Ok(head),
            None => self.load(job_id).await,
        }
    }

    async fn load(&self, job_id: JobId) -> Result<Head> {
        let found = kernel::load(self.folder.clone(), actions::application_id(job_id)).await?;
        self.wanted
            .check_fit(&found.protocol, &found.metadata)
            .map_err(|error| error.context(format!("the Delta table at {}", self.folder)))?;
        Ok(Head {
            version: found.version,
            batch: found.transaction.map(|version| BatchId(version.max(0) as u64)),
            checkpointed: found.checkpointed,
            checkpoint_interval: definition::checkpoint_interval(&found.metadata),
        })
    }
}

fn commit_path(version: u64) -> Path {
    format!("{LOG_FOLDER}/{version:020}.json").into()
}
