//! A Delta table's log. `delta_kernel` reads it at the start and writes its checkpoints.
//!
//! A commit is a blind append, so it conflicts only with a change to the table's definition, or with this job's own
//! `txn`. It needs no snapshot: it reads just the commits that others made since the last one.

use std::sync::Arc;

use async_trait::async_trait;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use serde_json::Value;
use tokio::sync::Mutex;
use tranche_common::{BatchId, Error, JobId, Result, StagedFile};

use super::checkpoints::Checkpoints;
use super::definition::{self, TableDefinition};
use super::head::LogHead;
use super::kernel::TableSnapshot;
use super::{actions, kernel, zoneless};
use crate::sink::staged::folder::{DELTA_LOG_FOLDER, Folder};
use crate::sink::staged::layout::FileLayout;
use crate::sink::staged::table_log::TableLog;

/// After this many lost races the driver is told, so that it can say what it waits for.
const MAX_CONFLICTS: u32 = 100;

pub(super) struct DeltaLog {
    folder: Arc<Folder>,
    wanted: TableDefinition,
    /// Absent while a commit's outcome is in doubt.
    head: Mutex<Option<LogHead>>,
    checkpoints: Mutex<Checkpoints>,
}

impl DeltaLog {
    pub fn new(folder: Arc<Folder>, layout: &FileLayout) -> Result<Self> {
        Ok(Self { folder, wanted: TableDefinition::of(layout)?, head: Mutex::new(None), checkpoints: Mutex::default() })
    }

    fn is_done(&self, last: Option<BatchId>, batch: BatchId) -> Result<bool> {
        match last {
            Some(last) if last > batch => Err(self.folder.overtaken(last, batch)),
            _ => Ok(last == Some(batch)),
        }
    }

    /// Reads the commits after `known`.
    async fn catch_up(&self, known: Option<LogHead>, job_id: JobId) -> Result<LogHead> {
        let Some(mut head) = known else { return self.load(job_id).await };
        let store = self.folder.store()?;
        loop {
            let next = commit_path(head.version + 1);
            let Some(commit) = self.folder.found(async { store.get(&next).await?.bytes().await }.await)? else { break };
            match actions::read(&commit, job_id) {
                Some(summary) if !summary.redefines_table => head.batch = summary.batch.or(head.batch),
                _ => return self.load(job_id).await,
            }
            head.version += 1;
        }
        // Clean-up deletes the oldest commits first. If this one is gone, the next may be a hole that no reader looks
        // in.
        match self.folder.found(store.head(&commit_path(head.version)).await)? {
            Some(_) => Ok(head),
            None => self.load(job_id).await,
        }
    }

    /// The log's end, once the table has every column of the query.
    async fn with_all_columns(&self, known: Option<LogHead>, job_id: JobId) -> Result<LogHead> {
        let mut head = self.catch_up(known, job_id).await?;
        for _ in 0..MAX_CONFLICTS {
            if !head.lacks_columns {
                return Ok(head);
            }
            let found = kernel::load(self.folder.clone(), actions::application_id(job_id)).await?;
            if let Some(metadata) = self.check_fit(&found)? {
                self.folder.create(&commit_path(found.version + 1), actions::widening(&metadata)).await?;
            }
            head = self.load(job_id).await?;
        }
        Err(self.lost_races())
    }

    fn lost_races(&self) -> Error {
        Error::outage(format!("other writers keep winning the next version of {}", self.folder))
    }

    /// Returns the metadata with which the table would fit, if it lacks columns that may be added.
    fn check_fit(&self, found: &TableSnapshot) -> Result<Option<Value>> {
        let fitting = self.wanted.widened(&found.metadata).and_then(|widened| {
            self.wanted.check_fit(&found.protocol, widened.as_ref().unwrap_or(&found.metadata)).map(|()| widened)
        });
        fitting.map_err(|error| error.context(format!("the Delta table at {}", self.folder)))
    }

    async fn load(&self, job_id: JobId) -> Result<LogHead> {
        let found = kernel::load(self.folder.clone(), actions::application_id(job_id)).await?;
        Ok(LogHead {
            lacks_columns: self.check_fit(&found)?.is_some(),
            version: found.version,
            batch: found.transaction.map(|version| BatchId(version.max(0) as u64)),
            checkpointed: found.checkpointed,
            checkpoint_interval: definition::checkpoint_interval(&found.metadata),
        })
    }
}

#[async_trait]
impl TableLog for DeltaLog {
    async fn verify(&self) -> Result<()> {
        // In this order, since another job may be creating the table: its log comes before its first file.
        let stray = self.folder.any_parquet_file().await?;
        if self.folder.has_files_in(DELTA_LOG_FOLDER).await? {
            return self.load(JobId::default()).await.map(drop);
        }
        let Some(stray) = stray else { return Ok(()) };
        Err(Error::bad_job(format!(
            "{} is no Delta table but holds {stray}, which a new table would hide, and its VACUUM delete",
            self.folder
        ))
        .remedy("use an empty `path`, or first convert this one with CONVERT TO DELTA"))
    }

    async fn prepare(&self, job_id: JobId) -> Result<()> {
        let mut known = self.head.lock().await;
        if known.is_some_and(|head| !head.lacks_columns) {
            return Ok(());
        }
        if !self.folder.has_files_in(DELTA_LOG_FOLDER).await? {
            self.folder.create(&commit_path(0), actions::creation(&self.wanted)).await?;
        }
        let head = known.insert(self.with_all_columns(None, job_id).await?);
        // A job that always exits soon after its last commit would otherwise never finish one.
        if head.needs_checkpoint() && kernel::checkpoint(self.folder.clone()).await.is_ok() {
            head.checkpointed = head.version;
        }
        Ok(())
    }

    async fn fit(&self, layout: &Arc<FileLayout>) -> Result<Arc<FileLayout>> {
        if !zoneless::has_timestamp(layout.stored.fields()) {
            return Ok(layout.clone());
        }
        let found = kernel::load(self.folder.clone(), actions::application_id(JobId::default())).await?;
        let stored = zoneless::fit_fields(layout.stored.fields(), &definition::schema(&found.metadata)?);
        FileLayout::storing(&layout.given, stored, &layout.settings).map(Arc::new)
    }

    async fn has_batch(&self, job_id: JobId, batch: BatchId) -> Result<bool> {
        Ok(self.folder.has_files_in(DELTA_LOG_FOLDER).await? && self.last_batch(job_id).await? >= Some(batch))
    }

    async fn last_batch(&self, job_id: JobId) -> Result<Option<BatchId>> {
        let mut known = self.head.lock().await;
        let head = self.catch_up(known.take(), job_id).await?;
        Ok(known.insert(head).batch)
    }

    async fn holds(&self, job_id: JobId, batch: BatchId) -> Result<bool> {
        let known = self.head.lock().await.map(|head| head.batch);
        match known {
            Some(last) => self.is_done(last, batch),
            None => self.is_done(self.last_batch(job_id).await?, batch),
        }
    }

    async fn commit(&self, job_id: JobId, batch: BatchId, files: &[StagedFile]) -> Result<()> {
        let content = actions::append(job_id, batch, files);
        let mut known = self.head.lock().await;
        for _ in 0..MAX_CONFLICTS {
            let mut head = self.with_all_columns(known.take(), job_id).await?;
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
        Err(self.lost_races())
    }
}

fn commit_path(version: u64) -> Path {
    format!("{DELTA_LOG_FOLDER}/{version:020}.json").into()
}
