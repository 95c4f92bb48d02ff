//! Each partition's batches, from the first record until the broker has them.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use tranche_common::Result;

use super::batch::{Identity, OpenBatch, Sealer};
use crate::TopicPartition;
use crate::produce::{ProducerOptions, Records};

pub(super) struct Outbox {
    pub queues: Vec<Queue>,
    /// For each topic, by partition, the place in `queues`.
    places: HashMap<Arc<str>, Vec<Option<usize>>>,
    sealer: Sealer,
    batch_bytes: usize,
    max_open_bytes: usize,
    open_bytes: usize,
}

pub(super) struct Queue {
    pub partition: TopicPartition,
    open: OpenBatch,
    next_sequence: i32,
    /// Sealed and not yet acknowledged, oldest first.
    pub sealed: VecDeque<Bytes>,
    /// How many at the front of `sealed` are on the wire.
    pub sent: usize,
    /// Whether this transaction has records for it.
    pub is_written: bool,
    /// Whether the coordinator has it in this transaction, or is being told.
    pub is_added: bool,
    /// Whether its leader has taken a batch since the transaction began, or since the last failure.
    pub is_flowing: bool,
}

impl Outbox {
    pub fn new(identity: Identity, is_transactional: bool, options: &ProducerOptions) -> Self {
        Self {
            queues: Vec::new(),
            places: HashMap::new(),
            sealer: Sealer::new(identity, is_transactional, options.codec, options.compression_level),
            batch_bytes: options.batch_bytes,
            max_open_bytes: options.buffer_bytes / 2,
            open_bytes: 0,
        }
    }

    pub fn identity(&self) -> Identity {
        self.sealer.identity
    }

    pub fn push(&mut self, records: &Records) -> Result<()> {
        for run in records.records.chunk_by(|one, other| one.topic == other.topic) {
            let topic = &records.topics[run[0].topic];
            let limit = self.batch_bytes.min(topic.max_batch_bytes);
            let places = self.places.entry(topic.name.clone()).or_default();
            places.resize(places.len().max(topic.partitions as usize), None);
            for record in run {
                let place = *places[record.partition as usize].get_or_insert_with(|| {
                    self.queues.push(Queue::new(TopicPartition::new(topic.name.clone(), record.partition)));
                    self.queues.len() - 1
                });
                let queue = &mut self.queues[place];
                if queue.open.size() + record.size() > limit {
                    self.open_bytes -= queue.seal(&mut self.sealer)?;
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
            self.open_bytes -= queue.seal(&mut self.sealer)?;
        }
        Ok(())
    }

    pub fn has_unsent(&self) -> bool {
        self.queues.iter().any(|queue| queue.sent < queue.sealed.len())
    }

    /// The partitions that have records and that the coordinator has yet to hear of. They count as added from now on.
    pub fn take_unadded(&mut self) -> Vec<TopicPartition> {
        let unadded = self.queues.iter_mut().filter(|queue| queue.is_written && !queue.is_added);
        let take = |queue: &mut Queue| {
            queue.is_added = true;
            queue.partition.clone()
        };
        unadded.map(take).collect()
    }
}

impl Queue {
    fn new(partition: TopicPartition) -> Self {
        Self {
            partition,
            open: OpenBatch::default(),
            next_sequence: 0,
            sealed: VecDeque::new(),
            sent: 0,
            is_written: false,
            is_added: false,
            is_flowing: false,
        }
    }

    /// Returns how many open bytes that freed.
    fn seal(&mut self, sealer: &mut Sealer) -> Result<usize> {
        let batch = std::mem::take(&mut self.open);
        let (size, count) = (batch.size(), batch.count());
        if count > 0 {
            self.sealed.push_back(sealer.seal(batch, self.next_sequence)?);
            // After the largest sequence comes zero.
            self.next_sequence = self.next_sequence.wrapping_add(count) & i32::MAX;
        }
        Ok(size)
    }
}
