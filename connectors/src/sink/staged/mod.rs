//! What `files`, `delta` and `iceberg` share: lanes write files that readers do not see, and the driver publishes the winners.
//!
//! A final name holds the batch and the job id. A job never uses a batch's number twice, so publishing again can only
//! put the same bytes under the same name.

mod file;
pub(super) mod folder;
pub(super) mod footer;
pub(super) mod format;
mod held;
pub(super) mod layout;
pub(super) mod merge;
pub(super) mod names;
mod partitions;
mod publisher;
mod receipts;
pub(super) mod settings;
pub(super) mod table_log;
mod types;
pub(super) mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OnceCell;
use tranche_common::store::Location;
use tranche_common::{Committer, Error, FileMerge, JobId, OutputId, Result, StagedFile, WriterId};

use self::folder::Folder;
use self::layout::FileLayout;
use self::publisher::Publisher;
use self::settings::StagedSettings;
use self::table_log::TableLog;
use self::writer::StagedWriter;
use super::contract::{LaneWriter, SinkConnector};
use super::sink_type::SinkContext;

pub(super) struct StagedSink {
    folder: Arc<Folder>,
    layout: Arc<FileLayout>,
    /// `layout`, in the types of the table as this process first finds it.
    fitted: OnceCell<Arc<FileLayout>>,
    publisher: Arc<Publisher>,
    destination: String,
}

impl StagedSink {
    /// `table_log` gives none for plain files.
    pub fn new(
        context: &SinkContext<'_>,
        table_log: impl FnOnce(&Arc<Folder>, &FileLayout) -> Result<Option<Box<dyn TableLog>>>,
    ) -> Result<Self> {
        let StagedSettings { path, files } = context.settings()?;
        require_own_folder(context, path)?;
        let layout = Arc::new(FileLayout::new(&context.schema, files)?);
        let folder = Arc::new(Folder::new(path.clone()));
        let table = table_log(&folder, &layout)?;
        let publisher = Arc::new(Publisher::new(folder.clone(), files.format, context.job.name.clone(), table));
        let place = match path {
            Location::Local(path) => path.strip_prefix(&context.job.folder).unwrap_or(path).display().to_string(),
            Location::Remote(url) => url.to_string(),
        };
        let destination = format!("{} {}", context.config.type_name, place.trim_end_matches('/'));
        Ok(Self { folder, layout, fitted: OnceCell::new(), publisher, destination })
    }
}

/// The job file's own check takes two URLs that differ in a last slash for two places.
fn require_own_folder(context: &SinkContext<'_>, path: &Location) -> Result<()> {
    let text = |path: &Location| path.to_string().trim_end_matches('/').to_owned() + "/";
    for (&output, sink) in context.job.outputs.range(..context.output) {
        let Some(other) = sink.own.get::<StagedSettings>().map(|other| &other.path) else { continue };
        let [earlier, own] = [output, context.output].map(|output| String::from(context.job.name_of(output)));
        // Readers of a folder, and Delta's VACUUM, take all that lies below it for its own.
        let is_nested = text(other).starts_with(&text(path)) || text(path).starts_with(&text(other));
        let are_results = ![output, context.output].contains(&OutputId::DeadLetter);
        if other == path || text(other) == text(path) || (is_nested && are_results) {
            return Err(Error::bad_job(format!(
                "[{earlier}] and [{own}] both write to {}",
                other.to_string().min(path.to_string())
            ))
            .remedy("give each a `path` of its own, outside the other's"));
        }
    }
    Ok(())
}

#[async_trait]
impl SinkConnector for StagedSink {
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

    async fn merge_files(&self, job_id: JobId, order: &FileMerge) -> Result<StagedFile> {
        merge::merge(&self.folder, self.layout.settings.format, job_id, order).await
    }
}
