//! `--progress`: one line for each committed batch. Several drivers of a job may share the file.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;
use tranche_common::{Error, Result};

use crate::core::ProgressRecord;
use crate::journal::Tenure;

/// Lines beyond this are dropped, so that a pipe that nobody reads cannot fill memory.
const MAX_QUEUED: usize = 4096;

pub(crate) struct ProgressFile(Arc<File>);

pub(super) struct ProgressWriter {
    queue: mpsc::Sender<Arc<ProgressRecord>>,
    task: AbortOnDropHandle<()>,
    has_dropped: bool,
}

impl ProgressFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = OpenOptions::new().create(true).append(true).open(path).map_err(|error| {
            Error::bad_job(format!("cannot open {}: {error}", path.display()))
                .remedy("give --progress a file in a folder that exists and may be written")
        })?;
        Ok(Self(Arc::new(file)))
    }

    pub(super) fn start(self, tenure: Tenure) -> ProgressWriter {
        let (queue, mut queued) = mpsc::channel(MAX_QUEUED);
        let task = tokio::spawn(async move {
            let mut is_failing = false;
            let mut records: Vec<Arc<ProgressRecord>> = Vec::new();
            while queued.recv_many(&mut records, MAX_QUEUED).await > 0 && tenure.confirm_unless_recent().await.is_ok() {
                let (file, records) = (self.0.clone(), std::mem::take(&mut records));
                let append = move || records.iter().try_for_each(|record| append_line(&file, record));
                let failure = tokio::task::spawn_blocking(append).await.map_err(io::Error::from).flatten().err();
                if let (Some(error), false) = (&failure, is_failing) {
                    warn!(%error, "cannot write to the progress file; the job goes on without it");
                }
                is_failing = failure.is_some();
            }
        });
        ProgressWriter { queue, task: AbortOnDropHandle::new(task), has_dropped: false }
    }
}

impl ProgressWriter {
    pub fn record(&mut self, record: Arc<ProgressRecord>) {
        let is_full = matches!(self.queue.try_send(record), Err(mpsc::error::TrySendError::Full(_)));
        if is_full && !std::mem::replace(&mut self.has_dropped, true) {
            warn!("the progress file does not keep up, so some batches will be missing from it");
        }
    }

    pub async fn flush(self) {
        drop(self.queue);
        self.task.await.ok();
    }
}

/// One write, so that lines never mix. What a full disk cuts short is taken back.
fn append_line(mut file: &File, record: &ProgressRecord) -> io::Result<()> {
    let mut line = serde_json::to_vec(record)?;
    line.push(b'\n');
    let length = file.metadata()?.len();
    file.write_all(&line).inspect_err(|_| drop(file.set_len(length)))
}
