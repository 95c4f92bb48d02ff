//! Each partition's batches, from the first record until the broker has them.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use tranche_common::Result;

use super::batch::{BatchEncoder, OpenBatch, ProducerIdentity, halves};
use crate::TopicPartition;
use crate::produce::options::ProducerOptions;
use crate::produce::records::Records;

/// One small record beside a large one says little of a topic's limit.
const LEAST_LOWERED_BYTES: usize = 4 << 10;

pub(super) struct RecordAccumulator {
    pub queues: Vec<PartitionQueue>,
    /// For each topic, by partition, the place in `queues`.
    places: HashMap<Arc<str>, Vec<Option<usize>>>,
    encoder: BatchEncoder,
    batch_bytes: usize,
    max_open_bytes: usize,
    open_bytes: usize,
}

pub(super) struct PartitionQueue {
    pub partition: TopicPartition,
    open: OpenBatch,
    next_sequence: i32,
    /// Sealed and not yet acknowledged, oldest first.
    pub sealed: VecDeque<Bytes>,
    /// How many at the front of `sealed` are on the wire.
    pub sent: usize,
    /// Whether this transaction has records for the partition.
    pub is_written: bool,
    /// Whether the coordinator has the partition in this transaction, or is being told.
    pub is_added: bool,
    /// Whether the leader has acknowledged a batch since the transaction began, or since the last failure.
    pub has_had_ack: bool,
}

impl RecordAccumulator {
    pub fn new(identity: ProducerIdentity, is_transactional: bool, options: &ProducerOptions) -> Self {
        Self {
            queues: Vec::new(),
            places: HashMap::new(),
            encoder: BatchEncoder::new(identity, is_transactional, options.codec, options.compression_level),
            batch_bytes: options.batch_bytes,
            max_open_bytes: options.buffer_bytes / 2,
            open_bytes: 0,
        }
    }

    pub fn identity(&self) -> ProducerIdentity {
        self.encoder.identity
    }

    pub fn push(&mut self, records: &Records) -> Result<()> {
        for run in records.records.chunk_by(|one, other| one.topic == other.topic) {
            let topic = &records.topics[run[0].topic];
            let limit = self.batch_bytes.min(topic.max_batch_bytes);
            let places = self.places.entry(topic.name.clone()).or_default();
            places.resize(places.len().max(topic.partitions as usize), None);
            for record in run {
                let place = *places[record.partition as usize].get_or_insert_with(|| {
                    self.queues.push(PartitionQueue::new(TopicPartition::new(topic.name.clone(), record.partition)));
                    self.queues.len() - 1
                });
                let queue = &mut self.queues[place];
                if queue.open.size() + record.size() > limit {
                    self.open_bytes -= queue.seal(&mut self.encoder)?;
                }
                let before = queue.open.size();
                queue.open.push(records, record);
                queue.is_written = true;
                self.open_bytes += queue.open.size() - before;
            }
        }
        if self.open_bytes > self.max_open_bytes { self.seal_all() } else { Ok(()) }
    }

    pub fn seal_all(&mut self) -> Result<()> {
        for queue in &mut self.queues {
            self.open_bytes -= queue.seal(&mut self.encoder)?;
        }
        Ok(())
    }

    /// Halves the oldest batch of a queue, which its topic has refused, and keeps later batches as small.
    pub fn split_oldest(&mut self, place: usize) -> Result<()> {
        let sealed = &mut self.queues[place].sealed;
        let Some(whole) = sealed.pop_front() else { return Ok(()) };
        for (half, sequence) in halves(whole)?.into_iter().rev() {
            self.batch_bytes = self.batch_bytes.min(half.size().max(LEAST_LOWERED_BYTES));
            sealed.push_front(self.encoder.seal(half, sequence)?);
        }
        Ok(())
    }

    pub fn has_unsent(&self) -> bool {
        self.queues.iter().any(|queue| queue.sent < queue.sealed.len())
    }

    /// The partitions that have records and that the coordinator has yet to hear of. They count as added from now on.
    pub fn take_partitions_to_add(&mut self) -> Vec<TopicPartition> {
        let to_add = self.queues.iter_mut().filter(|queue| queue.is_written && !queue.is_added);
        let take = |queue: &mut PartitionQueue| {
            queue.is_added = true;
            queue.partition.clone()
        };
        to_add.map(take).collect()
    }
}

impl PartitionQueue {
    fn new(partition: TopicPartition) -> Self {
        Self {
            partition,
            open: OpenBatch::default(),
            next_sequence: 0,
            sealed: VecDeque::new(),
            sent: 0,
            is_written: false,
            is_added: false,
            has_had_ack: false,
        }
    }

    /// Returns how many open bytes that freed.
    fn seal(&mut self, encoder: &mut BatchEncoder) -> Result<usize> {
        let batch = std::mem::take(&mut self.open);
        let (size, count) = (batch.size(), batch.count());
        if count > 0 {
            self.sealed.push_back(encoder.seal(batch, self.next_sequence)?);
            // After the largest sequence comes zero.
            self.next_sequence = self.next_sequence.wrapping_add(count) & i32::MAX;
        }
        Ok(size)
    }
}
