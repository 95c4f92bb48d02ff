//! How much librdkafka may fetch at once. It decompresses all of an answer before it hands over a record, and tells
//! nothing of how well that was compressed. So the limit is for the worst case, which follows from a record's size.

use tranche_common::job::KafkaSettings;

use crate::Chunk;
use crate::properties::number;

/// About the least that a record takes on the wire, however well it compresses.
const LEAST_WIRE_BYTES: u64 = 8;
/// What librdkafka keeps beside each record.
const MESSAGE_BYTES: u64 = 400;
/// Until a record has been seen.
const GUESSED_RECORD_BYTES: u64 = 1 << 20;
/// The share of a slot that is set aside for fetches.
const LEAST_MEMORY_BYTES: u64 = 16 << 20;
/// A broker sends one record batch however little is asked for.
const BOUNDS: (u64, u64) = (1000, 4 << 20);

pub(super) struct FetchLimit {
    memory: u64,
    /// The user's `fetch.max.bytes`.
    chosen: Option<u64>,
    /// The largest mean of a chunk.
    record_bytes: Option<u64>,
    /// The consumer's limit. It cannot be changed, so another takes a new consumer.
    in_force: u64,
}

impl FetchLimit {
    pub fn new(settings: &KafkaSettings, memory: u64) -> Self {
        let chosen = number(settings, &["fetch.max.bytes"]).map(|bytes| (bytes as u64).max(BOUNDS.0));
        Self { memory: memory.max(LEAST_MEMORY_BYTES), chosen, record_bytes: None, in_force: 0 }
    }

    /// The limit for a new consumer.
    pub fn renew(&mut self) -> u64 {
        self.in_force = self.wanted();
        self.in_force
    }

    pub fn learn(&mut self, chunk: &Chunk) {
        self.record_bytes = self.record_bytes.max((chunk.data.len() as u64).checked_div(chunk.records.len() as u64));
    }

    pub fn is_stale(&self) -> bool {
        !(self.in_force / 2..=self.in_force * 2).contains(&self.wanted())
    }

    fn wanted(&self) -> u64 {
        let records = self.memory / (self.record_bytes.unwrap_or(GUESSED_RECORD_BYTES) + MESSAGE_BYTES);
        self.chosen.unwrap_or((records * LEAST_WIRE_BYTES).clamp(BOUNDS.0, BOUNDS.1))
    }
}
