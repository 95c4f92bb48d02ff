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

use super::file::FileEncoder;
use super::folder::{Folder, final_name, staged_path};
use super::held::HeldRows;
use super::layout::FileLayout;
use super::partitions::{Partition, Partitions};
use crate::sink::contract::{LaneWriter, Origin, RejectedRow};

/// A store must copy a file within one request's time-out.
const MAX_FILE_BYTES: u64 = 256 << 20;
/// Partitions with less than this on disk are written side by side, since their time goes on waiting for the store.
const SMALL_PARTITION_BYTES: usize = 1 << 20;
const SMALL_PARTITIONS_AT_ONCE: usize = 16;
/// The first partition met is often the only one, so its rows go straight to its file.
const STREAMED: usize = 0;

pub(super) struct StagedWriter {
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
        let paths = numbers.map(|number| staged_path(attempt.job_id, attempt.id, number)).collect();
        if let Err(error) = attempt.folder.delete(paths).await {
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

impl PartitionFiles {
    /// `rows` is not empty.
    async fn write(&mut self, rows: &RecordBatch, partition: &Partition, attempt: &AttemptContext) -> Result<()> {
        let AttemptContext { folder, layout, job_id, id, files_begun } = attempt;
        let file = match &mut self.open {
            Some(file) => file,
            None => {
                let number = files_begun.fetch_add(1, Ordering::Relaxed);
                let upload = Upload::new(folder.store()?.clone(), staged_path(*job_id, *id, number));
                self.open.insert(OpenFile { number, encoder: FileEncoder::new(layout)?, upload })
            }
        };
        let ready = file.encoder.encode(rows, layout)?;
        if !ready.is_empty() {
            file.upload.send(ready).await.map_err(|error| folder.error(error))?;
        }
        if file.upload.bytes() >= MAX_FILE_BYTES { self.close(partition, attempt).await } else { Ok(()) }
    }

    async fn close(&mut self, partition: &Partition, attempt: &AttemptContext) -> Result<()> {
        let AttemptContext { folder, layout, job_id, id, .. } = attempt;
        let Some(OpenFile { number, encoder, mut upload }) = self.open.take() else { return Ok(()) };
        let rows = encoder.rows();
        let (last_bytes, footer) = encoder.finish()?;
        upload.send(last_bytes).await.map_err(|error| folder.error(error))?;
        let bytes = upload.bytes();
        upload.finish().await.map_err(|error| folder.error(error))?;

        let details = match footer.zip(layout.format.details) {
            Some((footer, details)) => details(&partition.values, &layout.data_schema, &footer)?,
            None => Value::Null,
        };
        let final_path = partition.folder.clone() + &final_name(*job_id, *id, number, layout.format.extension);
        let staged_path = staged_path(*job_id, *id, number).into();
        self.closed.push(StagedFile { staged_path, final_path, rows, bytes, details });
        Ok(())
    }
}
