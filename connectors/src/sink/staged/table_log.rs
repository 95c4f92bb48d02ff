//! What a table format adds to a folder of files.

use std::sync::Arc;

use async_trait::async_trait;
use tranche_common::{BatchId, JobId, Result, StagedFile};

use super::layout::FileLayout;

/// A table's readers see a file only once the log names it.
#[async_trait]
pub(crate) trait TableLog: Send + Sync {
    /// Checks that the folder is a table that fits the query, or can become one. Writes nothing.
    async fn verify(&self) -> Result<()>;

    /// Creates the table if it is missing.
    async fn prepare(&self, job_id: JobId) -> Result<()>;

    /// How to write files for this table, which exists.
    async fn fit(&self, layout: &Arc<FileLayout>) -> Result<Arc<FileLayout>>;

    /// Whether the log, read afresh, has this batch or a later one.
    async fn has_batch(&self, job_id: JobId, batch: BatchId) -> Result<bool>;

    async fn last_batch(&self, job_id: JobId) -> Result<Option<BatchId>>;

    /// Whether the table is known to have this batch. If it is not, [`Self::commit`] finds out.
    async fn holds(&self, job_id: JobId, batch: BatchId) -> Result<bool>;

    /// Adds the batch's files, unless the log has the batch already.
    async fn commit(&self, job_id: JobId, batch: BatchId, files: &[StagedFile]) -> Result<()>;
}
