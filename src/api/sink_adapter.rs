//! Makes a transactional sink of the engine's out of a program's [`Sink`].

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::future::try_join_all;
use tranche_common::job::Sink as SinkConfig;
use tranche_common::{Committer, Error, JobId, LaneAttempt, Marker, Result, SinkKind, StagedFile, Task, WriterId};
use tranche_connectors::sink::{self as engine, LaneWriter, Origin, RejectedRow, Role, SinkContext};
use tranche_executor::SinkFactory;

use super::sink::{Commit, OffsetRange, Sink, SinkSetup, SinkWriter};

#[derive(Clone)]
struct Adapter {
    sink: Arc<dyn Sink>,
    writer_prefix: String,
}

struct Writer {
    inner: Box<dyn SinkWriter>,
    marker: Option<Marker>,
    ranges: Vec<OffsetRange>,
    is_aborted: bool,
}

pub fn factory<S: Sink>(make: impl Fn(&SinkSetup) -> Result<S> + Send + Sync + 'static) -> SinkFactory {
    Arc::new(move |context: SinkContext<'_>| {
        let SinkConfig::Custom { options, .. } = context.config else {
            return Err(Error::bug("a built-in sink was routed to a custom one"));
        };
        let options = options.iter().map(|(name, value)| (name.clone(), value.expose().to_owned())).collect();
        let sink = make(&SinkSetup { job_name: context.job.name.clone(), schema: context.schema, options })?;
        let role = if context.role == Role::Output { "output" } else { "dead-letter" };
        Ok(Arc::new(Adapter { sink: Arc::new(sink), writer_prefix: format!("{}/{role}/", context.job.name) }))
    })
}

impl Adapter {
    async fn writer(&self, writer: WriterId) -> Result<Writer> {
        let name = format!("{}{writer}", self.writer_prefix);
        let (inner, marker) = self.sink.open(&name).await?;
        let marker = marker.as_deref().map(serde_json::from_str).transpose().map_err(|error| {
            Error::fatal(format!("the sink returned a damaged marker for the writer {name}: {error}"))
                .remedy("Sink::open must return the text of the last Commit::marker unchanged")
        })?;
        Ok(Writer { inner, marker, ranges: Vec::new(), is_aborted: false })
    }
}

#[async_trait]
impl engine::Sink for Adapter {
    fn committer(&self) -> Arc<dyn Committer> {
        Arc::new(self.clone())
    }

    async fn open(&self, _: JobId, writer: WriterId) -> Result<Box<dyn LaneWriter>> {
        Ok(Box::new(self.writer(writer).await?))
    }
}

#[async_trait]
impl Committer for Adapter {
    fn kind(&self) -> SinkKind {
        SinkKind::Transactional
    }

    async fn verify(&self) -> Result<()> {
        self.sink.verify().await
    }

    async fn prepare(&self, _: JobId, _: u32) -> Result<()> {
        self.sink.prepare().await
    }

    async fn fence(&self, _: JobId, writers: &[WriterId]) -> Result<BTreeMap<WriterId, Marker>> {
        let opened = try_join_all(writers.iter().map(|&writer| self.writer(writer))).await?;
        Ok(writers.iter().zip(opened).filter_map(|(&id, writer)| Some((id, writer.marker?))).collect())
    }

    async fn void(&self, writer: WriterId, void: &Marker) -> Result<Marker> {
        let mut writer = self.writer(writer).await?;
        let standing = void.voiding(writer.marker.as_ref());
        if writer.marker.as_ref() != Some(&standing) {
            writer.commit(&standing).await?;
        }
        Ok(standing)
    }
}

#[async_trait]
impl LaneWriter for Writer {
    fn marker(&self) -> Option<&Marker> {
        self.marker.as_ref()
    }

    fn set_ranges(&mut self, tasks: &[Task]) {
        let range = |Task { partition, from, until, .. }: &Task| OffsetRange {
            source: partition.source.to_string(),
            topic: partition.topic.to_string(),
            partition: partition.index,
            from: from.0,
            until: until.0,
        };
        self.ranges = tasks.iter().map(range).collect();
    }

    async fn begin(&mut self, _: LaneAttempt) -> Result<()> {
        Ok(())
    }

    async fn write(&mut self, rows: &RecordBatch, _: Origin<'_>) -> Result<Vec<RejectedRow>> {
        self.inner.write(rows).await.map(|()| Vec::new())
    }

    async fn commit(&mut self, marker: &Marker) -> Result<Vec<StagedFile>> {
        let text = serde_json::to_string(marker).map_err(Error::bug)?;
        self.inner
            .commit(&Commit { batch: marker.batch.0, ranges: std::mem::take(&mut self.ranges), marker: text })
            .await?;
        self.marker = Some(marker.clone());
        Ok(Vec::new())
    }

    async fn abort(&mut self) {
        self.is_aborted = true;
    }

    fn is_reusable(&self) -> bool {
        !self.is_aborted
    }
}
