//! A lane's side: one staged file for each partition that has rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tracing::debug;
use tranche_common::store::Upload;
use tranche_common::{Error, JobId, LaneAttempt, Marker, Result, StagedFile};
use xxhash_rust::xxh3::xxh3_64;

use super::file::FileEncoder;
use super::folder::{Folder, parse_path};
use super::held::HeldRows;
use super::layout::FileLayout;
use super::names;
use super::partitions::{Partition, Partitions};
use crate::sink::contract::{LaneWriter, Origin, RejectedRow};

/// Files that are to be smaller than this get their rows a few at a time, so that they do not overshoot.
const SMALL_FILE: (u64, usize) = (32 << 20, 256);
/// Partitions with less than this on disk are written side by side, since their time goes on waiting for the store.
const SMALL_PARTITION_BYTES: usize = 1 << 20;
const SMALL_PARTITIONS_AT_ONCE: usize = 16;
/// The first partition met is often the only one, so its rows go straight to its file.
const STREAMED: usize = 0;

pub(crate) struct StagedWriter {
    folder: Arc<Folder>,
    layout: Arc<FileLayout>,
    job_id: JobId,
    open_attempt: Option<OpenAttempt>,
}

struct OpenAttempt {
    attempt: AttemptContext,
    partitions: Partitions,
    streamed: PartitionFiles,
    held: HeldRows,
}

/// What all of an attempt's files share.
struct AttemptContext {
    folder: Arc<Folder>,
    layout: Arc<FileLayout>,
    job_id: JobId,
    id: LaneAttempt,
    files_begun: AtomicU32,
}

#[derive(Default)]
struct PartitionFiles {
    open: Option<OpenFile>,
    closed: Vec<StagedFile>,
}

struct OpenFile {
    number: u32,
    encoder: FileEncoder,
    upload: Upload,
}

impl StagedWriter {
    pub fn new(folder: Arc<Folder>, layout: Arc<FileLayout>, job_id: JobId) -> Self {
        Self { folder, layout, job_id, open_attempt: None }
    }

    fn open_attempt(&mut self) -> Result<&mut OpenAttempt> {
        self.open_attempt.as_mut().ok_or_else(|| Error::bug("a lane wrote to a staged sink before it began"))
    }
}

#[async_trait]
impl LaneWriter for StagedWriter {
    fn marker(&self) -> Option<&Marker> {
        None
    }

    async fn begin(&mut self, id: LaneAttempt) -> Result<()> {
        let (folder, layout) = (self.folder.clone(), self.layout.clone());
        let mut partitions = Partitions::default();
        if layout.partition_by.is_empty() {
            partitions.all.push(Partition::default());
        }
        let attempt = AttemptContext { folder, layout, job_id: self.job_id, id, files_begun: AtomicU32::new(0) };
        self.open_attempt =
            Some(OpenAttempt { attempt, partitions, streamed: PartitionFiles::default(), held: HeldRows::default() });
        Ok(())
    }

    async fn write(&mut self, rows: &RecordBatch, _origin: Origin<'_>) -> Result<Vec<RejectedRow>> {
        let OpenAttempt { attempt, partitions, streamed, held } = self.open_attempt()?;
        let layout = &attempt.layout;
        let mut rows = match layout.convert(rows)? {
            Ok(rows) => rows,
            Err(rejected) => return Ok(rejected),
        };
        if !layout.partition_by.is_empty() {
            let numbers = match partitions.sort(&rows, layout)? {
                Ok(numbers) => numbers,
                Err(rejected) => return Ok(rejected),
            };
            rows = rows.project(&layout.data_columns).map_err(Error::bug)?;
            let is_streamed = BooleanBuffer::collect_bool(numbers.len(), |row| numbers[row] == STREAMED);
            if is_streamed.count_set_bits() < numbers.len() {
                held.hold(&rows, &numbers, STREAMED)?;
                rows = filter_record_batch(&rows, &BooleanArray::new(is_streamed, None)).map_err(Error::bug)?;
            }
        }
        if rows.num_rows() > 0 {
            streamed.write(&rows, &partitions.all[STREAMED], attempt).await?;
        }
        Ok(Vec::new())
    }

    async fn confirm(&mut self) -> Result<()> {
        Ok(())
    }

    async fn commit(&mut self, _marker: &Marker) -> Result<Vec<StagedFile>> {
        let OpenAttempt { attempt, partitions, streamed, held } = self.open_attempt()?;
        if let Some(partition) = partitions.all.get(STREAMED) {
            streamed.close(partition, attempt).await?;
        }
        let mut staged = std::mem::take(&mut streamed.closed);

        let mut small = Vec::new();
        for (number, spilled_bytes) in held.partitions() {
            let writing = write_held(held, number, &partitions.all[number], attempt);
            if spilled_bytes < SMALL_PARTITION_BYTES { small.push(writing) } else { staged.extend(writing.await?) }
        }
        staged.extend(stream::iter(small).buffer_unordered(SMALL_PARTITIONS_AT_ONCE).try_concat().await?);
        // From here on the files may win, so only the driver may delete them.
        self.open_attempt = None;
        Ok(staged)
    }

    /// On a full disk, the next attempt needs the space.
    async fn abort(&mut self) {
        let Some(OpenAttempt { attempt, streamed, .. }) = self.open_attempt.take() else { return };
        drop(streamed);
        let numbers = 0..attempt.files_begun.load(Ordering::Relaxed);
        let paths = Vec::from_iter(numbers.map(|number| attempt.staged_path(number)));
        if let Err(error) = attempt.folder.delete_staged(&paths).await {
            debug!(%error, "staged files are left for the driver to sweep");
        }
    }
}

async fn write_held(
    held: &HeldRows,
    number: usize,
    partition: &Partition,
    to: &AttemptContext,
) -> Result<Vec<StagedFile>> {
    let mut files = PartitionFiles::default();
    for rows in held.rows_of(number) {
        files.write(&rows?, partition, to).await?;
    }
    files.close(partition, to).await?;
    Ok(files.closed)
}

impl AttemptContext {
    fn staged_path(&self, number: u32) -> String {
        names::staged_path(self.layout.settings.format, self.job_id, self.id, number)
    }
}

impl PartitionFiles {
    async fn write(&mut self, rows: &RecordBatch, partition: &Partition, attempt: &AttemptContext) -> Result<()> {
        let AttemptContext { folder, layout, files_begun, .. } = attempt;
        let step = if layout.settings.file_bytes < SMALL_FILE.0 { SMALL_FILE.1 } else { usize::MAX };
        for first in (0..rows.num_rows()).step_by(step) {
            let file = match &mut self.open {
                Some(file) => file,
                None => {
                    let number = files_begun.fetch_add(1, Ordering::Relaxed);
                    let upload = Upload::new(folder.store()?.clone(), parse_path(&attempt.staged_path(number))?);
                    self.open.insert(OpenFile { number, encoder: FileEncoder::new(layout)?, upload })
                }
            };
            let ready = file.encoder.encode(&rows.slice(first, step.min(rows.num_rows() - first)), layout)?;
            for piece in ready {
                file.upload.send(piece).await.map_err(|error| folder.error(error))?;
            }
            if file.upload.bytes() + file.encoder.held_bytes() >= layout.settings.file_bytes {
                self.close(partition, attempt).await?;
            }
        }
        Ok(())
    }

    async fn close(&mut self, partition: &Partition, attempt: &AttemptContext) -> Result<()> {
        let AttemptContext { folder, layout, job_id, id, .. } = attempt;
        let Some(OpenFile { number, encoder, mut upload }) = self.open.take() else { return Ok(()) };
        let rows = encoder.rows();
        let (last_bytes, footer) = encoder.finish()?;
        for piece in last_bytes {
            upload.send(piece).await.map_err(|error| folder.error(error))?;
        }
        let bytes = upload.bytes();
        upload.finish().await.map_err(|error| folder.error(error))?;

        let (format, may_wait) = (layout.settings.format, layout.settings.publishing.is_some());
        let mut details = layout.details.clone();
        if let Some((stats, footer)) = format.stats.zip(footer) {
            details.insert("partitionValues".to_owned(), partition.values.clone().into());
            // Each entry of the journal has the files that wait, so their statistics are read when they are published.
            if !may_wait {
                details.insert("stats".to_owned(), stats(&layout.data_schema, &footer)?);
            }
        } else if let Some(lines) = layout.lines.as_ref().filter(|lines| may_wait && !lines.header().is_empty()) {
            details.insert("header_bytes".to_owned(), lines.header().len().into());
        }
        let details = if details.is_empty() { Value::Null } else { details.into() };
        let group = || {
            xxh3_64(format!("{} {} {details} {:?}", format.extension, partition.folder, layout.data_schema).as_bytes())
        };
        self.closed.push(StagedFile {
            staged_path: attempt.staged_path(number),
            final_path: names::final_path(format, &partition.folder, *job_id, *id, number),
            rows,
            bytes,
            group: may_wait.then(group),
            details,
        });
        Ok(())
    }
}
