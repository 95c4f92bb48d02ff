//! A sink's `path`, and what a job keeps there under `_tranche/`. No name in it ends like a data file's.

use std::fmt;
use std::io::ErrorKind as IoErrorKind;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use tranche_common::store::Location;
use tranche_common::{BatchId, Epoch, Error, JobId, Result, Sweep};

use super::names::staging_folder;

pub(super) const OWN_FOLDER: &str = "_tranche";
/// A folder that has this one in it is a Delta table.
pub(crate) const DELTA_LOG_FOLDER: &str = "_delta_log";

pub(crate) struct Folder {
    location: Location,
    store: OnceLock<Arc<dyn ObjectStore>>,
}

impl Folder {
    pub fn new(location: Location) -> Self {
        Self { location, store: OnceLock::new() }
    }

    pub fn store(&self) -> Result<&Arc<dyn ObjectStore>> {
        if let Some(store) = self.store.get() {
            return Ok(store);
        }
        let store = self.location.open()?;
        Ok(self.store.get_or_init(|| store))
    }

    pub fn error(&self, error: object_store::Error) -> Error {
        if is_missing_bucket(&error) {
            return Error::fatal(format!("the bucket of {self} does not exist")).remedy("create it, or correct `path`");
        }
        Error::from(error).context(self)
    }

    /// A driver compares the folder with its journal when it starts, so a later batch is another driver's.
    pub fn overtaken(&self, found: BatchId, publishing: BatchId) -> Error {
        Error::replaced(format!(
            "{self} holds batch {found} of this job, which is to publish batch {publishing}: another driver has gone on"
        ))
        .remedy("if none has taken over, stop the one that runs from a copy of this checkpoint")
    }

    /// A file that is not there is `None`.
    pub fn found<T>(&self, outcome: object_store::Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            other => other.map(Some).map_err(|error| self.error(error)),
        }
    }

    /// False if the file is there already.
    pub async fn create(&self, path: &Path, content: Bytes) -> Result<bool> {
        match self.store()?.put_opts(path, content.into(), PutMode::Create.into()).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            Err(error) => Err(self.error(error)),
        }
    }

    pub async fn has_files_in(&self, folder: &str) -> Result<bool> {
        let first = self.store()?.list(Some(&folder.into())).try_next().await;
        first.map(|first| first.is_some()).map_err(|error| self.error(error))
    }

    pub async fn any_parquet_file(&self) -> Result<Option<Path>> {
        let files = self.store()?.list(None).map_ok(|file| file.location);
        let first = files.try_filter(|path| std::future::ready(path.extension() == Some("parquet"))).try_next().await;
        first.map_err(|error| self.error(error))
    }

    pub async fn has(&self, path: &Path) -> Result<bool> {
        Ok(self.found(self.store()?.head(path).await)?.is_some())
    }

    pub async fn delete_staged(&self, paths: &[String]) -> Result<()> {
        self.delete(paths.iter().map(|path| parse_path(path)).collect::<Result<_>>()?).await
    }

    pub async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let mut deletions = self.store()?.delete_stream(stream::iter(paths.into_iter().map(Ok)).boxed());
        while let Some(deleted) = deletions.next().await {
            self.found(deleted)?;
        }
        Ok(())
    }

    /// Deletes the losers under `_tranche/`.
    pub async fn sweep(&self, job_id: JobId, sweep: &Sweep) -> Result<()> {
        let sweep = sweep.clone();
        let has_lost = move |name: &str| {
            let mut numbers = name.split('-').map(|number| number.parse::<u64>().ok());
            let (epoch, batch) = (numbers.next().flatten(), numbers.next().flatten());
            epoch.zip(batch).is_some_and(|(epoch, batch)| sweep.takes(name, Epoch(epoch), BatchId(batch)))
        };
        let staging = staging_folder(job_id);
        if let Location::Local(root) = &self.location {
            // The store's listing hides the unfinished files that a killed process leaves.
            let staging = root.join(staging);
            let swept = tokio::task::spawn_blocking(move || delete_local_files(&staging, has_lost)).await;
            return swept.map_err(Error::retry)?.map_err(|error| Error::outage(error).context(self));
        }
        let listing = self.store()?.list(Some(&staging.into())).map_ok(|file| file.location);
        let mut losers: Vec<Path> = listing.try_collect().await.map_err(|error| self.error(error))?;
        losers.retain(|path| path.filename().is_some_and(&has_lost));
        self.delete(losers).await
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.location.fmt(out)
    }
}

/// `object_store` has no variant for a missing bucket and keeps S3's error code private, so only the text shows it.
fn is_missing_bucket(error: &object_store::Error) -> bool {
    error.to_string().contains("NoSuchBucket")
}

pub(crate) fn parse_path(path: &str) -> Result<Path> {
    Path::parse(path).map_err(Error::bug)
}

fn delete_local_files(folder: &std::path::Path, is_unwanted: impl Fn(&str) -> bool) -> std::io::Result<()> {
    let unless_gone = |error: std::io::Error| if error.kind() == IoErrorKind::NotFound { Ok(()) } else { Err(error) };
    let entries = match std::fs::read_dir(folder) {
        Ok(entries) => entries,
        Err(error) => return unless_gone(error),
    };
    for entry in entries {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(&is_unwanted) {
            std::fs::remove_file(entry.path()).or_else(unless_gone)?;
        }
    }
    Ok(())
}
