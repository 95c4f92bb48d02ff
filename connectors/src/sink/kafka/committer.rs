//! The driver's side of a Kafka sink whose guarantee is exactly once.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use tranche_common::{Error, JobId, Marker, Result, TransactionalCommitter, Verify, WriterId};

use super::markers::KafkaMarkers;
use super::target::KafkaTarget;
use super::writer::KafkaWriter;
use crate::sink::contract::LaneWriter;

const CONCURRENT_FENCES: usize = 16;

pub(super) struct KafkaCommitter {
    pub target: Arc<KafkaTarget>,
    pub markers: Arc<KafkaMarkers>,
}

#[async_trait]
impl Verify for KafkaCommitter {
    async fn verify(&self) -> Result<()> {
        self.target.verify().await
    }
}

#[async_trait]
impl TransactionalCommitter for KafkaCommitter {
    async fn prepare(&self, _job_id: JobId, writers: u32) -> Result<()> {
        let markers = &self.markers;
        let sink = self.target.default_topic().await?;
        let prepared = markers.topic.prepare(writers.cast_signed(), sink.as_deref()).await;
        prepared.map_err(|error| error.context(format!("preparing the marker topic {}", markers.topic.name())))
    }

    async fn fence(&self, _job_id: JobId, writers: &[WriterId]) -> Result<BTreeMap<WriterId, Marker>> {
        let markers = &self.markers;
        let partitions = markers.topic.partitions().await?.cast_unsigned();
        let fence = |writer: WriterId| async move {
            self.target.producer(writer).await?;
            let marker = if writer.0 < partitions { markers.read(writer).await? } else { None };
            Ok::<_, Error>(marker.map(|marker| (writer, marker)))
        };
        let fenced = stream::iter(writers.to_vec()).map(fence).buffer_unordered(CONCURRENT_FENCES);
        Ok(fenced.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    async fn void(&self, writer: WriterId, void: &Marker) -> Result<Marker> {
        let mut writer = KafkaWriter::open(self.target.clone(), writer).await?;
        let standing = void.voiding(writer.marker());
        if writer.marker() != Some(&standing) {
            writer.commit_alone(&standing).await?;
        }
        Ok(standing)
    }

    async fn earlier_job(&self) -> Result<Option<JobId>> {
        self.markers.any_job().await
    }
}
