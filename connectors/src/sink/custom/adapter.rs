//! Makes a transactional sink of the engine's out of a program's [`Sink`].

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::future::try_join_all;
use tranche_common::{
    Committer, Error, JobId, LaneAttempt, Marker, OutputId, Result, StagedFile, Task, TransactionalCommitter, Verify,
    WriterId,
};

use super::api::{Commit, OffsetRange, Sink, SinkSetup, SinkWriter};
use super::settings::CustomSettings;
use crate::sink::contract::{self, LaneWriter, Origin, RejectedRow};
use crate::sink::sink_type::{SinkContext, SinkFactory};

#[derive(Clone)]
struct CustomSink {
    sink: Arc<dyn Sink>,
    writer_prefix: String,
    destination: String,
}

struct CustomWriter {
    inner: Box<dyn SinkWriter>,
    marker: Option<Marker>,
    ranges: Vec<OffsetRange>,
    is_aborted: bool,
}

pub fn setup(context: &SinkContext<'_>) -> Result<SinkSetup> {
    let CustomSettings { options, .. } = context.settings()?;
    let options = options.iter().map(|(name, value)| (name.clone(), value.expose().to_owned())).collect();
    Ok(SinkSetup { job_name: context.job.name.clone(), schema: context.schema.clone(), options })
}

pub fn factory(make: impl Fn(&SinkSetup) -> Result<Arc<dyn Sink>> + Send + Sync + 'static) -> SinkFactory {
    Arc::new(move |context: SinkContext<'_>| {
        let (CustomSettings { name, .. }, job_name) = (context.settings()?, &context.job.name);
        let sink = make(&setup(&context)?)?;
        let output = match context.output {
            OutputId::Sink => "output",
            OutputId::DeadLetter => "dead-letter",
            named @ OutputId::Named(_) => &String::from(named),
        };
        let (writer_prefix, destination) = (format!("{job_name}/{output}/"), format!("custom {job_name} {name}"));
        Ok(Arc::new(CustomSink { sink, writer_prefix, destination }))
    })
}

impl CustomSink {
    async fn writer(&self, writer: WriterId) -> Result<CustomWriter> {
        let name = format!("{}{writer}", self.writer_prefix);
        let (inner, marker) = self.sink.open(&name).await?;
        let marker = marker.as_deref().map(serde_json::from_str).transpose().map_err(|error| {
            Error::fatal(format!("the sink returned a damaged marker for the writer {name}: {error}"))
                .remedy("Sink::open must return the text of the last Commit::marker unchanged")
        })?;
        Ok(CustomWriter { inner, marker, ranges: Vec::new(), is_aborted: false })
    }
}

#[async_trait]
impl contract::SinkConnector for CustomSink {
    fn committer(&self) -> Committer {
        Committer::Transactional(Arc::new(self.clone()))
    }

    fn destination(&self) -> String {
        self.destination.clone()
    }

    async fn open(&self, _: JobId, writer: WriterId) -> Result<Box<dyn LaneWriter>> {
        Ok(Box::new(self.writer(writer).await?))
    }
}

#[async_trait]
impl Verify for CustomSink {
    async fn verify(&self) -> Result<()> {
        self.sink.verify().await
    }
}

#[async_trait]
impl TransactionalCommitter for CustomSink {
    /// A program's sink shows a marker only by opening its writer, which would shut a running job out.
    async fn earlier_job(&self) -> Result<Option<JobId>> {
        Ok(None)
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
impl LaneWriter for CustomWriter {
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

    /// A program's sink tells a writer that it is shut out only at its commit.
    async fn confirm(&mut self) -> Result<()> {
        Ok(())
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
