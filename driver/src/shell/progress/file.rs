//! `--progress`: one line for each committed batch. Several drivers of a job may share the file.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;
use tranche_common::{BatchId, Error, Result};

use crate::core::ProgressRecord;
use crate::shell::journal::Leadership;
use crate::stored::ProgressLine;

/// Lines beyond this are dropped, so that a pipe that nobody reads cannot fill memory.
const MAX_QUEUED: usize = 4096;

pub(crate) struct ProgressFile {
    file: File,
    path: PathBuf,
}

pub(crate) struct ProgressWriter {
    queue: mpsc::Sender<QueuedLine>,
    task: AbortOnDropHandle<()>,
    /// The line that the journal holds.
    journaled: Option<ProgressLine>,
    has_dropped: bool,
}

enum QueuedLine {
    Own(Arc<ProgressRecord>),
    /// An earlier driver's line, which may or may not be in the file.
    Inherited(ProgressLine),
}

impl ProgressFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = OpenOptions::new().create(true).append(true).open(path).map_err(|error| {
            Error::bad_job(format!("cannot open {}: {error}", path.display()))
                .remedy("give --progress a file in a folder that exists and may be written")
        })?;
        Ok(Self { file, path: path.to_owned() })
    }

    pub fn start(self, leadership: Leadership, journaled: Option<ProgressLine>) -> ProgressWriter {
        let (queue, mut queued) = mpsc::channel(MAX_QUEUED);
        let task = tokio::spawn(async move {
            let (file, mut lines, mut is_failing) = (Arc::new(self), Vec::new(), false);
            while queued.recv_many(&mut lines, MAX_QUEUED).await > 0 && leadership.confirm_unless_recent().await.is_ok()
            {
                let (file, lines) = (file.clone(), std::mem::take(&mut lines));
                let append = move || lines.into_iter().try_for_each(|line| file.append(line));
                let failure = tokio::task::spawn_blocking(append).await.map_err(io::Error::from).flatten().err();
                if let (Some(error), false) = (&failure, is_failing) {
                    warn!(%error, "cannot write to the progress file; the job goes on without it");
                }
                is_failing = failure.is_some();
            }
        });
        ProgressWriter { queue, task: AbortOnDropHandle::new(task), journaled, has_dropped: false }
    }

    /// One write, so that lines never mix. What a full disk cuts short is taken back.
    fn append(&self, line: QueuedLine) -> io::Result<()> {
        let mut text = match line {
            QueuedLine::Own(record) => serde_json::to_string(&record)?,
            QueuedLine::Inherited(line) if self.last_batch().map(BatchId::next) == Some(line.batch) => {
                line.json.to_string()
            }
            QueuedLine::Inherited(_) => return Ok(()),
        };
        text.push('\n');
        let length = self.file.metadata()?.len();
        (&self.file).write_all(text.as_bytes()).inspect_err(|_| drop(self.file.set_len(length)))
    }

    /// Zero for an empty file. `None` where the last line cannot be read, as from a pipe.
    fn last_batch(&self) -> Option<BatchId> {
        #[derive(Deserialize)]
        struct Numbered {
            batch: BatchId,
        }
        let length = self.file.metadata().ok().filter(|metadata| metadata.is_file())?.len();
        if length == 0 {
            return Some(BatchId(0));
        }
        let mut file = File::open(&self.path).ok()?;
        let mut spans = (14..28).map(|power| length.min(1 << power));
        loop {
            let (span, mut tail) = (spans.next()?, Vec::new());
            file.seek(SeekFrom::Start(length - span)).and_then(|_| file.read_to_end(&mut tail)).ok()?;
            let start = tail.trim_ascii_end().iter().rposition(|&byte| byte == b'\n');
            if let Some(start) = start.or((span == length).then_some(0)) {
                return serde_json::from_slice::<Numbered>(&tail[start..]).ok().map(|line| line.batch);
            }
        }
    }
}

impl ProgressWriter {
    /// The line to put in the next journal entry. `ended` is a batch that has ended and has no line yet.
    pub fn line_for_journal(&mut self, ended: Option<&ProgressRecord>) -> Option<ProgressLine> {
        if let Some(record) =
            ended.filter(|record| self.journaled.as_ref().is_none_or(|line| line.batch != record.batch))
        {
            let duration_ms = record.lanes.iter().map(|lane| lane.start_ms + lane.duration_ms).fold(0.0, f64::max);
            let brief = ProgressRecord { duration_ms, lanes: Vec::new(), ..record.clone() };
            let json = serde_json::to_string(&brief).expect("a progress record has only string keys");
            self.journaled = Some(ProgressLine { batch: record.batch, json: json.into() });
        }
        self.journaled.clone()
    }

    /// Writes the last driver's last line, if the file ends just before it.
    pub fn write_inherited_line(&mut self) {
        if let Some(line) = self.journaled.clone() {
            self.send(QueuedLine::Inherited(line));
        }
    }

    pub fn record(&mut self, record: Arc<ProgressRecord>) {
        self.send(QueuedLine::Own(record));
    }

    pub async fn flush(self) {
        drop(self.queue);
        self.task.await.ok();
    }

    fn send(&mut self, line: QueuedLine) {
        let is_full = matches!(self.queue.try_send(line), Err(mpsc::error::TrySendError::Full(_)));
        if is_full && !std::mem::replace(&mut self.has_dropped, true) {
            warn!("the progress file does not keep up, so some batches will be missing from it");
        }
    }
}
