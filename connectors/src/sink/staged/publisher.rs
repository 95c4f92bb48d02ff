//! The driver's side: moves a committed batch's files to their final names.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use parking_lot::Mutex;
use tracing::warn;
use tranche_common::{BatchId, Error, JobId, Result, StagedCommitter, StagedFile, Sweep, Verify};

use super::folder::{DELTA_LOG_FOLDER, Folder, parse_path};
use super::footer;
use super::format::FileFormat;
use super::receipts::Receipts;
use super::table_log::TableLog;

const MOVES_AT_ONCE: usize = 16;

pub(super) struct Publisher {
    folder: Arc<Folder>,
    format: FileFormat,
    pub receipts: Receipts,
    pub table: Option<Box<dyn TableLog>>,
    /// The staged paths of the files of an unfinished batch that this process has made visible. A reader may take them
    /// away before the batch is tried again.
    shown: Mutex<HashSet<String>>,
}

impl Publisher {
    pub fn new(folder: Arc<Folder>, format: FileFormat, job_name: String, table: Option<Box<dyn TableLog>>) -> Self {
        Self { receipts: Receipts::new(folder.clone(), job_name), folder, format, table, shown: Mutex::default() }
    }

    /// Whether the file has come under its final name, by this call or an earlier one.
    async fn move_to_final_name(&self, file: &StagedFile) -> Result<bool> {
        if self.shown.lock().contains(&file.staged_path) {
            return Ok(true);
        }
        let (from, to) = paths_of(file)?;
        if let Err(error) = self.folder.store()?.rename(&from, &to).await {
            // Not every S3 server answers 404 to a copy whose source is gone, so the source itself is asked for.
            if self.folder.has(&from).await? {
                return Err(self.folder.error(error));
            }
            if !self.folder.has(&to).await? {
                return Ok(false);
            }
        }
        // A table's files are visible only once its log names them.
        if self.table.is_none() {
            self.shown.lock().insert(file.staged_path.clone());
        }
        Ok(true)
    }

    async fn exists(&self, file: &StagedFile) -> Result<bool> {
        let (from, to) = paths_of(file)?;
        Ok(self.folder.has(&from).await? || self.folder.has(&to).await?)
    }

    /// Those of `files` that `checks` do not find, unless their batch has been published and they were taken away
    /// since.
    async fn lost(
        &self,
        job_id: JobId,
        batch: BatchId,
        files: &[StagedFile],
        checks: Vec<impl Future<Output = Result<bool>>>,
    ) -> Result<Vec<StagedFile>> {
        let are_found: Vec<bool> = stream::iter(checks).buffered(MOVES_AT_ONCE).try_collect().await?;
        let mut gone: Vec<_> =
            files.iter().zip(are_found).filter(|(_, is)| !is).map(|(file, _)| file.clone()).collect();
        if !gone.is_empty() {
            let shown = self.receipts.shown(job_id, batch).await?;
            gone.retain(|file| !shown.contains(&file.staged_path));
        }
        let Some(example) = gone.first() else { return Ok(gone) };

        let receipt = self.receipts.read(job_id).await?;
        let was_published = match (&receipt, &self.table) {
            (Some(receipt), _) if receipt.covers(batch) => true,
            (_, Some(table)) => table.has_batch(job_id, batch).await?,
            (Some(receipt), None) if receipt.batch == batch => {
                warn!(
                    path = %self.folder, %batch, files = gone.len(), example = example.final_path,
                    "files of the last batch are gone, and count as published: a receipt of 0.1.0 cannot tell"
                );
                true
            }
            (_, None) => false,
        };
        Ok(if was_published { Vec::new() } else { gone })
    }
}

fn paths_of(file: &StagedFile) -> Result<(Path, Path)> {
    Ok((parse_path(&file.staged_path)?, parse_path(&file.final_path)?))
}

#[async_trait]
impl Verify for Publisher {
    async fn verify(&self) -> Result<()> {
        // A listing takes a plain file for an empty folder, and a read does not.
        self.receipts.read(JobId::default()).await?;
        match &self.table {
            Some(table) => table.verify().await,
            None if self.folder.has_files_in(DELTA_LOG_FOLDER).await? => Err(Error::bad_job(format!(
                "{} is a Delta table, whose readers would not see plain files",
                self.folder
            ))
            .remedy("set type = \"delta\", or use another `path`")),
            None => Ok(()),
        }
    }
}

#[async_trait]
impl StagedCommitter for Publisher {
    async fn prepare(&self, job_id: JobId) -> Result<()> {
        if self.receipts.read(job_id).await?.is_none()
            && self.receipts.create_first(job_id).await?
            && self.table.is_some()
            && self.receipts.create_first(job_id).await?
        {
            return Err(Error::fatal(format!("{} ignores create-if-absent, which a Delta log needs", self.folder))
                .remedy("use a store that honours If-None-Match, or type = \"files\""));
        }
        match &self.table {
            Some(table) => table.prepare(job_id).await,
            None => Ok(()),
        }
    }

    async fn earlier_job(&self) -> Result<Option<JobId>> {
        self.receipts.job_of_same_name().await
    }

    async fn publish(&self, job_id: JobId, batch: BatchId, files: &[StagedFile]) -> Result<Vec<StagedFile>> {
        let is_logged = match &self.table {
            Some(table) => table.holds(job_id, batch).await?,
            None => false,
        };
        let draft = self.receipts.begin(job_id, batch).await?;
        if !is_logged && !draft.standing.as_ref().is_some_and(|receipt| receipt.covers(batch)) {
            let moves = files.iter().map(|file| self.move_to_final_name(file)).collect();
            let lost = self.lost(job_id, batch, files, moves).await;
            if !lost.as_ref().is_ok_and(Vec::is_empty) {
                let shown = Vec::from_iter(self.shown.lock().iter().cloned());
                if !shown.is_empty() {
                    // Without the note, a later driver can only be too careful.
                    self.receipts.note_shown(&draft, shown).await.ok();
                }
                return lost;
            }
            if let Some(table) = self.table.as_ref().filter(|_| !files.is_empty()) {
                table.commit(job_id, batch, &footer::with_stats(&self.folder, self.format, files).await?).await?;
            }
        }
        self.receipts.finish(draft).await?;
        self.shown.lock().clear();
        Ok(Vec::new())
    }

    async fn vanished(&self, job_id: JobId, batch: BatchId, files: &[StagedFile]) -> Result<Vec<StagedFile>> {
        self.lost(job_id, batch, files, files.iter().map(|file| self.exists(file)).collect()).await
    }

    async fn published_batch(&self, job_id: JobId) -> Result<Option<BatchId>> {
        let begun = self.receipts.last_begun(job_id).await?;
        let logged = match &self.table {
            Some(table) => table.last_batch(job_id).await?,
            None => None,
        };
        Ok(begun.max(logged))
    }

    async fn sweep(&self, job_id: JobId, sweep: &Sweep) -> Result<()> {
        self.folder.sweep(job_id, sweep).await
    }

    async fn delete(&self, staged_paths: &[String]) -> Result<()> {
        self.folder.delete_staged(staged_paths).await
    }
}
