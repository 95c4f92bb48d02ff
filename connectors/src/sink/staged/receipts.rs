//! How far a job has come in a folder. A receipt shows up a checkpoint that was deleted or rolled back, and tells a
//! file that was published and taken away from one that never was.
//!
//! A driver writes the draft of a batch's receipt before any of the batch can be seen, and renames it over the receipt
//! once all can. Having written its draft, it deletes those of earlier batches and stops at a later one. So a replaced
//! driver, wherever it was paused, either sees its successor or has no draft left to lower the receipt with.

use std::collections::HashSet;
use std::sync::Arc;

use object_store::ObjectStoreExt;
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use tranche_common::{BatchId, Error, JobId, Result};
use uuid::Uuid;

use super::folder::{Folder, OWN_FOLDER};

const RECEIPT: &str = "receipt";
const DRAFT: &str = "draft";

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Receipt {
    pub job_id: JobId,
    pub name: String,
    /// The last batch that was published, or zero.
    pub batch: BatchId,
    /// Absent from a receipt of 0.1.0, which was written before its batch was published.
    #[serde(default)]
    pub is_whole: bool,
    /// Only in a draft that a driver leaves when it cannot finish: the staged paths of the files that it made visible.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    shown: Vec<String>,
}

pub(super) struct Receipts {
    folder: Arc<Folder>,
    job_name: String,
    /// Keeps another driver from writing a draft of this one's again, after a successor has deleted it.
    nonce: Uuid,
}

/// A batch whose publishing has begun.
pub(super) struct Draft {
    job_id: JobId,
    batch: BatchId,
    path: Path,
    /// The other drafts for the same batch.
    other_drafts: Vec<Path>,
    /// The receipt that this draft is to replace.
    pub standing: Option<Receipt>,
}

impl Receipts {
    pub fn new(folder: Arc<Folder>, job_name: String) -> Self {
        Self { folder, job_name, nonce: Uuid::new_v4() }
    }

    pub async fn read(&self, job_id: JobId) -> Result<Option<Receipt>> {
        self.read_at(&receipt_path(job_id)).await
    }

    /// False if the job has a receipt already.
    pub async fn create_first(&self, job_id: JobId) -> Result<bool> {
        self.folder.create(&receipt_path(job_id), self.content(job_id, BatchId(0), Vec::new())?.into()).await
    }

    /// A job of this name that has begun to publish here.
    pub async fn job_of_same_name(&self) -> Result<Option<JobId>> {
        for path in self.list().await?.iter().filter(|path| matches!(path.extension(), Some(RECEIPT | DRAFT))) {
            let found = self.read_at(path).await?;
            if let Some(found) = found.filter(|found| found.name == self.job_name && found.batch > BatchId(0)) {
                return Ok(Some(found.job_id));
            }
        }
        Ok(None)
    }

    /// The last batch of which something may be visible.
    pub async fn last_begun(&self, job_id: JobId) -> Result<Option<BatchId>> {
        let (drafts, standing) = self.read_drafts_and_receipt(job_id).await?;
        Ok(latest(&drafts, standing.as_ref()))
    }

    pub async fn begin(&self, job_id: JobId, batch: BatchId) -> Result<Draft> {
        let path = self.write_draft(job_id, batch, "whole", Vec::new()).await?;
        let (drafts, standing) = self.read_drafts_and_receipt(job_id).await?;
        if let Some(later) = latest(&drafts, standing.as_ref()).filter(|&found| found > batch) {
            self.folder.delete(vec![path]).await.ok();
            return Err(self.folder.overtaken(later, batch));
        }
        let (mut earlier, mut other_drafts) = (Vec::new(), Vec::new());
        for (of_batch, other) in drafts.into_iter().filter(|(_, other)| *other != path) {
            if of_batch < batch { earlier.push(other) } else { other_drafts.push(other) }
        }
        self.folder.delete(earlier).await?;
        Ok(Draft { job_id, batch, path, other_drafts, standing })
    }

    /// Makes the draft the receipt. Call it once the whole batch is visible.
    pub async fn finish(&self, draft: Draft) -> Result<()> {
        let Draft { job_id, batch, path, other_drafts, .. } = draft;
        let Err(error) = self.folder.store()?.rename(&path, &receipt_path(job_id)).await else {
            return self.folder.delete(other_drafts).await;
        };
        // Another driver may have deleted the draft.
        let (drafts, standing) = self.read_drafts_and_receipt(job_id).await?;
        match latest(&drafts, standing.as_ref()) {
            Some(later) if later > batch => Err(self.folder.overtaken(later, batch)),
            _ if standing.is_some_and(|receipt| receipt.covers(batch)) => Ok(()),
            _ => Err(self.folder.error(error)),
        }
    }

    /// Notes that part of the batch is visible, where a reader may take it away before the rest is published.
    pub async fn note_shown(&self, draft: &Draft, shown: Vec<String>) -> Result<()> {
        self.write_draft(draft.job_id, draft.batch, "part", shown).await.map(drop)
    }

    /// The staged paths that [`Self::note_shown`] has noted for the batch.
    pub async fn shown(&self, job_id: JobId, batch: BatchId) -> Result<HashSet<String>> {
        let mut shown = HashSet::new();
        for (_, path) in self.read_drafts_and_receipt(job_id).await?.0.iter().filter(|(of_batch, _)| *of_batch == batch)
        {
            shown.extend(self.read_at(path).await?.into_iter().flat_map(|draft| draft.shown));
        }
        Ok(shown)
    }

    async fn write_draft(&self, job_id: JobId, batch: BatchId, kind: &str, shown: Vec<String>) -> Result<Path> {
        let path = Path::from(format!("{OWN_FOLDER}/{job_id}.{batch}.{}-{kind}.{DRAFT}", self.nonce.simple()));
        let written = self.folder.store()?.put(&path, self.content(job_id, batch, shown)?.into()).await;
        written.map(|_| path).map_err(|error| self.folder.error(error))
    }

    /// The job's drafts, and then its receipt: in this order, a draft that is being renamed shows as one or the other.
    async fn read_drafts_and_receipt(&self, job_id: JobId) -> Result<(Vec<(BatchId, Path)>, Option<Receipt>)> {
        let prefix = format!("{job_id}.");
        let draft = |path: Path| {
            let name = path.filename().filter(|_| path.extension() == Some(DRAFT))?;
            let batch = name.strip_prefix(&prefix)?.split('.').next()?.parse().ok()?;
            Some((BatchId(batch), path))
        };
        let drafts = self.list().await?.into_iter().filter_map(draft).collect();
        Ok((drafts, self.read(job_id).await?))
    }

    async fn list(&self) -> Result<Vec<Path>> {
        let listing = self.folder.store()?.list_with_delimiter(Some(&OWN_FOLDER.into())).await;
        Ok(listing.map_err(|error| self.folder.error(error))?.objects.into_iter().map(|file| file.location).collect())
    }

    async fn read_at(&self, path: &Path) -> Result<Option<Receipt>> {
        let store = self.folder.store()?;
        let Some(bytes) = self.folder.found(async { store.get(path).await?.bytes().await }.await)? else {
            return Ok(None);
        };
        serde_json::from_slice(&bytes).map(Some).map_err(|error| {
            Error::fatal(format!("{path} in {} is damaged: {error}", self.folder))
                .remedy("delete that file, if you are sure that the job's checkpoint was not rolled back")
        })
    }

    fn content(&self, job_id: JobId, batch: BatchId, shown: Vec<String>) -> Result<Vec<u8>> {
        let receipt = Receipt { job_id, name: self.job_name.clone(), batch, is_whole: shown.is_empty(), shown };
        serde_json::to_vec(&receipt).map_err(Error::bug)
    }
}

impl Receipt {
    /// Whether all of `batch` has been visible.
    pub fn covers(&self, batch: BatchId) -> bool {
        self.batch > batch || (self.batch == batch && self.is_whole)
    }
}

fn latest(drafts: &[(BatchId, Path)], standing: Option<&Receipt>) -> Option<BatchId> {
    let batches = drafts.iter().map(|(batch, _)| *batch).chain(standing.map(|receipt| receipt.batch));
    batches.max().filter(|batch| *batch > BatchId(0))
}

fn receipt_path(job_id: JobId) -> Path {
    format!("{OWN_FOLDER}/{job_id}.{RECEIPT}").into()
}
