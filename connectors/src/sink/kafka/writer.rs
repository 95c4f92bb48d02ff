//! One lane's producer.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use tranche_common::{Error, LaneAttempt, Marker, Result, StagedFile, WriterId};
use tranche_kafka::produce::{Producer, Records};

use super::routing::{Keyless, REJECTION_MAX_AGE, TOPIC_MAX_AGE};
use super::target::KafkaTarget;
use crate::sink::contract::{LaneWriter, Origin, RejectedRow};

/// A buffer that one large write has grown past this is not kept.
const MAX_KEPT_BYTES: usize = 8 << 20;

pub(super) struct KafkaWriter {
    target: Arc<KafkaTarget>,
    writer: WriterId,
    producer: Box<dyn Producer>,
    marker: Option<Marker>,
    /// Whether this writer has committed, so that `marker` no longer rests on one read.
    has_committed: bool,
    records: Records,
    turn: u32,
}

impl KafkaWriter {
    pub async fn open(target: Arc<KafkaTarget>, writer: WriterId) -> Result<Self> {
        let producer = target.producer(writer).await?;
        let marker = target.read_marker(writer).await?;
        Ok(Self { target, writer, producer, marker, has_committed: false, records: Records::default(), turn: writer.0 })
    }

    pub async fn commit_alone(&mut self, marker: &Marker) -> Result<()> {
        self.producer.begin()?;
        self.commit(marker).await.map(drop)
    }

    /// A leader that was deposed while cut off from its cluster still answers reads, with an old marker. Only the real
    /// one can acknowledge a write, so the marker is read again from the broker that has just done so.
    async fn confirm_marker(&mut self, next: &Marker) -> Result<()> {
        let Some(markers) = &self.target.markers else { return Ok(()) };
        self.producer.flush().await?;
        match markers.peek(self.writer).await? {
            Some(found) if has_reached(&found, next) && Some(&found) != self.marker.as_ref() => {
                Err(Error::fenced(format!("writer {} has already committed batch {}", self.writer, found.batch)))
            }
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl LaneWriter for KafkaWriter {
    fn marker(&self) -> Option<&Marker> {
        self.marker.as_ref()
    }

    async fn begin(&mut self, _attempt: LaneAttempt) -> Result<()> {
        self.producer.begin()
    }

    async fn write(&mut self, rows: &RecordBatch, origin: Origin<'_>) -> Result<Vec<RejectedRow>> {
        if rows.num_rows() == 0 {
            return Ok(Vec::new());
        }
        let KafkaTarget { layout, router, keeps_order, .. } = &*self.target;
        self.turn = self.turn.wrapping_add(1);
        let keyless = if *keeps_order { Keyless::ByOrigin(origin, self.writer.0) } else { Keyless::Turn(self.turn) };
        let parts = layout.bind(rows)?;
        let mut rejected = router.route(&parts, rows.num_rows(), keyless, TOPIC_MAX_AGE, &mut self.records).await?;
        if !rejected.is_empty() {
            rejected = router.route(&parts, rows.num_rows(), keyless, REJECTION_MAX_AGE, &mut self.records).await?;
        }
        if rejected.is_empty() {
            self.producer.send(&self.records).await?;
        }
        Ok(rejected)
    }

    /// A broker tells a producer that it is fenced only when it writes. The marker of the commit follows this one.
    async fn confirm(&mut self) -> Result<()> {
        let Some(markers) = &self.target.markers else { return Ok(()) };
        let standing = self.marker.clone().unwrap_or_default();
        markers.encode(&self.target.router.topics, self.writer, &standing, &mut self.records).await?;
        self.producer.send(&self.records).await?;
        self.producer.flush().await
    }

    async fn commit(&mut self, marker: &Marker) -> Result<Vec<StagedFile>> {
        if let Some(markers) = &self.target.markers {
            markers.encode(&self.target.router.topics, self.writer, marker, &mut self.records).await?;
            self.producer.send(&self.records).await?;
        }
        if !self.has_committed {
            self.confirm_marker(marker).await?;
        }
        self.producer.commit().await?;
        self.has_committed = true;
        self.marker = self.target.markers.is_some().then(|| marker.clone());
        if self.records.data.capacity() > MAX_KEPT_BYTES {
            self.records = Records::default();
        }
        Ok(Vec::new())
    }

    async fn abort(&mut self) {
        self.producer.abort().await;
    }

    fn is_reusable(&self) -> bool {
        self.producer.is_reusable()
    }
}

/// Whether a writer has already committed the batch of `next`, or a later one.
fn has_reached(found: &Marker, next: &Marker) -> bool {
    found.job_id == next.job_id && found.batch >= next.batch
}
