//! Records as a reader hands them over: spans into one reused buffer, with no allocation per record.

use std::ops::Range;

use tranche_common::Offset;

/// Consecutive records of one task.
#[derive(Debug, Default)]
pub struct Chunk {
    /// The task's place in the list that the reader was given.
    pub task: usize,
    /// What the records' spans point into.
    pub data: Vec<u8>,
    pub records: Vec<Record>,
    /// The leader epoch of the last record batch that was read, even one that gave no records.
    pub leader_epoch: Option<i32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub offset: Offset,
    /// Milliseconds since 1970, or -1 if the record has none.
    pub timestamp_ms: i64,
    /// The broker set the timestamp, not the producer.
    pub is_log_append_time: bool,
    pub key: Span,
    pub value: Span,
    /// The headers as Kafka encodes them, count first. Read them with [`Chunk::headers`].
    pub headers: Span,
}

/// Some bytes of a chunk, or null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    /// Negative for null, as on the wire.
    pub length: i32,
}

impl Span {
    pub const NULL: Self = Self { start: 0, length: -1 };

    pub fn range(self) -> Option<Range<usize>> {
        let length = usize::try_from(self.length).ok()?;
        Some(self.start as usize..self.start as usize + length)
    }
}

impl Chunk {
    pub fn bytes(&self, span: Span) -> Option<&[u8]> {
        span.range().map(|range| &self.data[range])
    }
}
