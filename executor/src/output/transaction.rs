//! An attempt's transaction on one output.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use tranche_common::{
    Error, JobId, LaneInput, LaneOrder, LaneReport, Marker, OutputId, Result, SinkKind, StagedFile, Verdict,
};
use tranche_connectors::sink::{LaneWriter, Origin, RejectedRow, SinkConnector};

use super::writer_cache::{Grant, WriterCache, WriterKey};
use crate::release::Releases;

/// After this long, the next attempt's `open` ends the transaction instead.
const ABORT_TIME: Duration = Duration::from_millis(2500);

/// Opens a writer once at most, so only a new order can shut another attempt out.
pub struct Transaction<'a> {
    sink: &'a Arc<dyn SinkConnector>,
    writers: &'a WriterCache,
    key: WriterKey,
    job_id: JobId,
    order: &'a LaneOrder,
    releases: &'a Releases,
    writer: Option<Box<dyn LaneWriter>>,
    /// When the writer last spoke to its sink.
    used_at: Instant,
    has_begun: bool,
    has_taken_over: bool,
}

impl<'a> Transaction<'a> {
    pub fn new(
        sink: &'a Arc<dyn SinkConnector>,
        writers: &'a WriterCache,
        key: WriterKey,
        job_id: JobId,
        order: &'a LaneOrder,
        releases: &'a Releases,
    ) -> Self {
        Self {
            sink,
            writers,
            key,
            job_id,
            order,
            releases,
            writer: None,
            used_at: Instant::now(),
            has_begun: false,
            has_taken_over: false,
        }
    }

    pub fn kind(&self) -> SinkKind {
        self.sink.committer().kind()
    }

    pub fn output(&self) -> OutputId {
        self.key.0
    }

    /// Returns the stored report if an earlier attempt has committed.
    pub async fn open(&mut self) -> Result<Option<LaneReport>> {
        let (id, digest) = (self.order.id, self.order.digest);
        let writer = match self.writers.take(self.key, self.grant()) {
            Some((writer, used_at)) => {
                self.used_at = used_at;
                writer
            }
            None => {
                // A driver that has been replaced must not shut out its successor's lanes.
                self.releases.wait(self.order).await;
                self.has_taken_over = self.kind() == SinkKind::Transactional;
                self.sink.open(self.job_id, self.key.1).await?
            }
        };
        let done = match Marker::verdict(writer.marker(), self.job_id, id.batch, digest) {
            Verdict::Write => None,
            Verdict::Done(report) => Some(report.clone()),
            Verdict::Void => {
                return Err(Error::fenced(format!("a driver has given up lane {} of batch {}", id.lane, id.batch)));
            }
            Verdict::Ahead(found) => {
                let plan = if found == id.batch { " under another plan" } else { "" };
                let message = format!(
                    "lane {} is to write batch {}, but the sink already holds its batch {found}{plan}: \
                     the checkpoint was rolled back, or this attempt is stale",
                    id.lane, id.batch
                );
                return Err(
                    Error::fatal(message).remedy("restore the newest checkpoint, or start a new job with --new")
                );
            }
        };
        self.writer = Some(writer);
        Ok(done)
    }

    pub fn is_open(&self) -> bool {
        self.writer.is_some()
    }

    /// Whether opening has shut out the writer's last holder. If this attempt was delayed, that may be a later one.
    pub fn has_taken_over(&self) -> bool {
        self.has_taken_over
    }

    /// Whether the attempt needs no transaction if it has nothing to write. A marker stops a retry from writing rows
    /// again, and here there are none. It also stops an earlier attempt that wakes late, so a rerun always commits one.
    /// So does a lane that reads Kafka, since a sink may store its offsets.
    pub fn is_needless_if_empty(&self) -> bool {
        let follows_shuffle = matches!(self.order.input, LaneInput::Shards(_));
        follows_shuffle
            && !self.order.is_rerun
            && self.kind() == SinkKind::Transactional
            && self.sink.may_skip_commits()
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    pub async fn begin(&mut self) -> Result<()> {
        self.has_begun = true;
        let (order, writer) = (self.order, self.writer()?);
        writer.set_ranges(order.input.tasks());
        writer.begin(order.id).await
    }

    pub async fn write(&mut self, rows: &RecordBatch, origin: Origin<'_>) -> Result<Vec<RejectedRow>> {
        // Only a transaction can be written to and then leave no trace.
        if self.kind() != SinkKind::Transactional {
            self.releases.wait(self.order).await;
        }
        self.writer()?.write(rows, origin).await
    }

    pub async fn confirm(&mut self) -> Result<()> {
        self.writer()?.confirm().await
    }

    pub async fn commit(&mut self, report: LaneReport) -> Result<Vec<StagedFile>> {
        let (job_id, batch, digest) = (self.job_id, self.order.id.batch, self.order.digest);
        self.releases.wait(self.order).await;
        let staged = self.writer()?.commit(&Marker { job_id, batch, digest, report: Some(report) }).await?;
        self.used_at = Instant::now();
        self.keep_warm();
        Ok(staged)
    }

    pub async fn abort(&mut self) {
        if let Some(mut writer) = self.writer.take()
            && self.has_begun
        {
            tokio::time::timeout(ABORT_TIME, writer.abort()).await.ok();
        }
    }

    /// Leaves the writer to the next batch.
    pub fn keep_warm(&mut self) {
        if let Some(writer) = self.writer.take().filter(|writer| writer.is_reusable()) {
            self.writers.put(self.key, self.grant(), writer, self.used_at);
        }
    }

    fn grant(&self) -> Grant {
        (self.order.id.epoch, self.order.lease)
    }

    fn writer(&mut self) -> Result<&mut Box<dyn LaneWriter>> {
        self.writer.as_mut().ok_or_else(|| Error::bug("a lane wrote to a sink that it has not opened"))
    }
}
