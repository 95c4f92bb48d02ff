//! The driver's side: moves a committed batch's files into sight.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use tracing::warn;
use tranche_common::{BatchId, Committer, Epoch, Error, JobId, Result, SinkKind, StagedFile};

use super::delta::{LOG_FOLDER, Table};
use super::folder::{Folder, Receipt};

const MOVES_AT_ONCE: usize = 16;

pub(super) struct Publisher {
    folder: Arc<Folder>,
    job_name: String,
    table: Option<Table>,
    /// The last batch that this process put on the receipt. It outlasts a folder that is emptied while the job runs.
    receipted: AtomicU64,
}

impl Publisher {
    pub fn new(folder: Arc<Folder>, job_name: String, table: Option<Table>) -> Self {
        Self { folder, job_name, table, receipted: AtomicU64::new(0) }
    }

    fn receipt(&self, job_id: JobId, batch: BatchId) -> Receipt {
        Receipt { job_id, name: self.job_name.clone(), batch }
    }

    /// Puts `batch` on the receipt before any of it can be seen. Returns the batch that was there.
    async fn begin_publishing(&self, job_id: JobId, batch: BatchId) -> Result<BatchId> {
        // A replaced driver stops here. One paused just after this read can lower the receipt until the next publish.
        let found = self.folder.receipt(job_id).await?.map(|receipt| receipt.batch).unwrap_or_default();
        if found > batch {
            return Err(self.folder.overtaken(found, batch));
        }
        if found < batch {
            self.folder.replace_receipt(&self.receipt(job_id, batch)).await?;
        }
        Ok(found.max(BatchId(self.receipted.swap(batch.0, Ordering::Relaxed))))
    }

    /// Whether the file is now under its final name, by this call or an earlier one.
    async fn move_into_sight(&self, file: &StagedFile) -> Result<bool> {
        let store = self.folder.store()?;
        let from = Path::parse(&file.staged_path).map_err(Error::bug)?;
        let to = Path::parse(&file.final_path).map_err(Error::bug)?;
        let Err(error) = store.rename(&from, &to).await else { return Ok(true) };
        // Not every S3 server answers 404 to a copy whose source is gone, so the source itself is asked for.
        if self.folder.found(store.head(&from).await)?.is_some() {
            return Err(self.folder.error(error));
        }
        Ok(self.folder.found(store.head(&to).await)?.is_some())
    }
}

#[async_trait]
impl Committer for Publisher {
    fn kind(&self) -> SinkKind {
        SinkKind::Staged
    }

    async fn verify(&self) -> Result<()> {
        // A listing takes a plain file for an empty folder, and a read does not.
        self.folder.receipt(JobId::default()).await?;
        match &self.table {
            Some(table) => table.verify().await,
            None if self.folder.has_files_in(LOG_FOLDER).await? => Err(Error::bad_job(format!(
                "{} is a Delta table, whose readers would not see plain files",
                self.folder
            ))
            .remedy("set type = \"delta\", or use another `path`")),
            None => Ok(()),
        }
    }

    async fn prepare(&self, job_id: JobId, _writers: u32) -> Result<()> {
        let first = self.receipt(job_id, BatchId(0));
        if self.folder.receipt(job_id).await?.is_none()
            && self.folder.create_receipt(&first).await?
            && self.table.is_some()
            && self.folder.create_receipt(&first).await?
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
        let mut receipts = self.folder.receipts().await?.into_iter();
        Ok(receipts.find(|found| found.name == self.job_name && found.batch > BatchId(0)).map(|found| found.job_id))
    }

    async fn publish(&self, job_id: JobId, batch: BatchId, files: &[StagedFile]) -> Result<()> {
        if let Some(table) = &self.table
            && table.holds(job_id, batch).await?
        {
            return Ok(());
        }
        let before = self.begin_publishing(job_id, batch).await?;
        let moves: Vec<_> = files.iter().map(|file| self.move_into_sight(file)).collect();
        let are_in_sight: Vec<bool> = stream::iter(moves).buffered(MOVES_AT_ONCE).try_collect().await?;
        let with = |wanted: bool| -> Vec<&StagedFile> {
            files.iter().zip(&are_in_sight).filter(|(_, is)| **is == wanted).map(|(file, _)| file).collect()
        };
        let (shown, gone) = (with(true), with(false));

        if let Some(example) = gone.first() {
            // Once publishing has begun, a reader may have taken the file; and a new receipt means an emptied folder.
            if before > BatchId(0) && before < batch {
                let rows: u64 = gone.iter().map(|file| file.rows).sum();
                return Err(Error::fatal(format!(
                    "{rows} rows of batch {batch} were deleted from {} before they were published, in {} among others",
                    self.folder, example.staged_path
                ))
                .remedy("put the files back, or `tranche seek` to before that batch; a restart goes on without them"));
            }
            if before < batch || self.table.is_some() {
                warn!(path = %self.folder, %batch, files = gone.len(), "files of the last batch are no longer there");
            }
        }
        match &self.table {
            Some(table) if !shown.is_empty() => table.commit(job_id, batch, &shown).await,
            _ => Ok(()),
        }
    }

    async fn published_batch(&self, job_id: JobId) -> Result<Option<BatchId>> {
        let receipted = self.folder.receipt(job_id).await?.map(|receipt| receipt.batch);
        let logged = match &self.table {
            Some(table) => table.last_batch(job_id).await?,
            None => None,
        };
        Ok(receipted.filter(|batch| *batch > BatchId(0)).max(logged))
    }

    async fn sweep(&self, job_id: JobId, epoch: Epoch, published: BatchId) -> Result<()> {
        self.folder.sweep(job_id, epoch, published).await
    }
}
