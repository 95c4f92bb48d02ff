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
const GUESSED_RECORD_BYTES: f64 = 1e6;
/// The share of a slot that is set aside for fetches.
const LEAST_MEMORY_BYTES: u64 = 16 << 20;
/// A size is half forgotten after about this many bytes of smaller records.
const REMEMBERED_BYTES: f64 = 64e6;
/// A broker sends one record batch however little is asked for.
const BOUNDS: (u64, u64) = (1000, 4 << 20);

pub(super) struct FetchLimit {
    memory: u64,
    /// The user's `fetch.max.bytes`.
    chosen: Option<u64>,
    /// The largest mean of a recent chunk.
    record_bytes: Option<f64>,
    /// The least to ask for, until a record comes.
    floor: u64,
    /// The consumer's limit. It cannot be changed, so another takes a new consumer.
    in_force: u64,
}

impl FetchLimit {
    pub fn new(settings: &KafkaSettings, memory: u64) -> Self {
        let chosen = number(settings, &["fetch.max.bytes"]).map(|bytes| (bytes as u64).max(BOUNDS.0));
        Self { memory: memory.max(LEAST_MEMORY_BYTES), chosen, record_bytes: None, floor: BOUNDS.0, in_force: 0 }
    }

    /// The limit for a new consumer.
    pub fn renew(&mut self) -> u64 {
        self.in_force = self.wanted();
        self.in_force
    }

    pub fn learn(&mut self, chunk: &Chunk) {
        if !chunk.records.is_empty() {
            let bytes = chunk.data.len() as f64;
            let earlier = self.record_bytes.unwrap_or(0.0) * 0.5_f64.powf(bytes / REMEMBERED_BYTES);
            (self.record_bytes, self.floor) = (Some(earlier.max(bytes / chunk.records.len() as f64)), BOUNDS.0);
        }
    }

    /// Fetches are bringing no record, as in a long transaction that was aborted.
    pub fn widen(&mut self) {
        self.floor = (self.in_force * 64).min(BOUNDS.1);
    }

    pub fn is_stale(&self) -> bool {
        !(self.in_force / 2..=self.in_force * 2).contains(&self.wanted())
    }

    fn wanted(&self) -> u64 {
        let records = self.memory / (self.record_bytes.unwrap_or(GUESSED_RECORD_BYTES) as u64 + MESSAGE_BYTES);
        self.chosen.unwrap_or((records * LEAST_WIRE_BYTES).clamp(self.floor, BOUNDS.1))
    }
}
