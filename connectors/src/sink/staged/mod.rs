//! The `files` and `delta` sinks: lanes write files out of readers' sight, and the driver publishes the winners.
//!
//! A final name holds the batch and the job id. A job never uses a batch's number twice, so publishing again can only
//! put the same bytes under the same name.

mod delta;
mod file;
mod folder;
mod held;
mod layout;
mod partitions;
mod publisher;
mod receipts;
mod types;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OnceCell;
use tranche_common::job::{self, FileFormat};
use tranche_common::store::Location;
use tranche_common::{Committer, Error, JobId, OutputId, Result, WriterId};

use self::folder::Folder;
use self::layout::{Format, Layout};
use self::publisher::Publisher;
use self::writer::StagedWriter;
use super::{LaneWriter, Sink, SinkContext};

pub(super) struct StagedSink {
    folder: Arc<Folder>,
    layout: Arc<Layout>,
    /// `layout`, in the types of the Delta table as this process first finds it.
    fitted: OnceCell<Arc<Layout>>,
    publisher: Arc<Publisher>,
    destination: String,
}

impl StagedSink {
    pub(super) fn files(context: &SinkContext, path: &Location, format: FileFormat, by: &[String]) -> Result<Self> {
        let format = match format {
            FileFormat::Parquet => Format::Parquet,
            FileFormat::Json => Format::Json,
            FileFormat::Csv => Format::Csv,
        };
        Self::new(context, path, format, by)
    }

    pub(super) fn delta(context: &SinkContext, path: &Location, partition_by: &[String]) -> Result<Self> {
        Self::new(context, path, Format::Delta, partition_by)
    }

    fn new(context: &SinkContext, path: &Location, format: Format, partition_by: &[String]) -> Result<Self> {
        if context.output == OutputId::DEAD_LETTER
            && let job::Sink::Files { path: output, .. } | job::Sink::Delta { path: output, .. } = &context.job.sink
            && (output == path || output.to_string().trim_end_matches('/') == path.to_string().trim_end_matches('/'))
        {
            return Err(Error::bad_job(format!("[sink] and [dead_letter] both write to {path}"))
                .remedy("give the dead letters a `path` of their own"));
        }
        let layout = Arc::new(Layout::new(&context.schema, format, partition_by)?);
        let folder = Arc::new(Folder::new(path.clone()));
        let table = (format == Format::Delta).then(|| delta::Table::new(folder.clone(), &layout)).transpose()?;
        let publisher = Arc::new(Publisher::new(folder.clone(), context.job.name.clone(), table));
        let place = match path {
            Location::Local(path) => path.strip_prefix(&context.job.folder).unwrap_or(path).display().to_string(),
            Location::Remote(url) => url.to_string(),
        };
        let kind = if format == Format::Delta { "delta" } else { "files" };
        let destination = format!("{kind} {}", place.trim_end_matches('/'));
        Ok(Self { folder, layout, fitted: OnceCell::new(), publisher, destination })
    }
}

#[async_trait]
impl Sink for StagedSink {
    fn committer(&self) -> Committer {
        Committer::Staged(self.publisher.clone())
    }

    fn destination(&self) -> String {
        self.destination.clone()
    }

    async fn open(&self, job_id: JobId, _writer: WriterId) -> Result<Box<dyn LaneWriter>> {
        // The driver publishes what this process writes, so they must share the folder.
        if self.publisher.receipts.read(job_id).await?.is_none() {
            return Err(Error::fatal(format!("this executor does not see what the driver wrote in {}", self.folder))
                .remedy("give every host the same storage at `path`; if the folder was deleted, start the job again"));
        }
        let layout = match &self.publisher.table {
            Some(table) => self.fitted.get_or_try_init(|| table.fit(&self.layout)).await?,
            None => &self.layout,
        };
        Ok(Box::new(StagedWriter::new(self.folder.clone(), layout.clone(), job_id)))
    }
}
