//! Records as a reader hands them over: spans into one reused buffer, with no allocation per record.

use std::ops::Range;

use tranche_common::Offset;

use crate::varint::{self, VarintReader};

/// Consecutive records of one task. There may be none, if the chunk only brings a leader epoch.
#[derive(Debug, Default)]
pub struct Chunk {
    /// The task's place in the list that the reader was given.
    pub task: usize,
    /// What the records' spans point into.
    pub data: Vec<u8>,
    pub records: Vec<Record>,
    /// The leader epoch of the last record batch that was read, even one that gave no records. The epoch of a task's
    /// last chunk belongs with the task's `until`. If it is `None`, an older epoch must not be kept in its place.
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
    /// A reader ends a chunk with the record that reaches either limit.
    pub const FULL_BYTES: usize = 1 << 20;
    pub const FULL_RECORDS: usize = 8192;

    pub fn bytes(&self, span: Span) -> Option<&[u8]> {
        span.range().map(|range| &self.data[range])
    }

    pub fn headers(&self, record: &Record) -> Headers<'_> {
        let mut input = VarintReader::new(self.bytes(record.headers).unwrap_or_default());
        let left = input.length().unwrap_or(0);
        Headers { input, left }
    }

    /// Copies a record in, with a timestamp set by its producer.
    pub fn push<'a>(
        &mut self,
        offset: Offset,
        timestamp_ms: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl ExactSizeIterator<Item = Header<'a>>,
    ) -> &mut Record {
        let (key, value) = (self.append(key), self.append(value));
        let start = self.data.len();
        varint::put(&mut self.data, headers.len() as i64);
        for (name, content) in headers {
            varint::put_nullable_bytes(&mut self.data, Some(name));
            varint::put_nullable_bytes(&mut self.data, content);
        }
        let headers = Span { start: start as u32, length: (self.data.len() - start) as i32 };
        self.records.push_mut(Record { offset, timestamp_ms, is_log_append_time: false, key, value, headers })
    }

    /// Empties the chunk for `task`, and keeps its buffers unless a huge record has grown them.
    pub fn reset(&mut self, task: usize) {
        self.task = task;
        self.data.clear();
        self.data.shrink_to(4 * Self::FULL_BYTES);
        self.records.clear();
        self.leader_epoch = None;
    }

    pub fn is_full(&self) -> bool {
        self.data.len() >= Self::FULL_BYTES || self.records.len() >= Self::FULL_RECORDS
    }

    fn append(&mut self, bytes: Option<&[u8]>) -> Span {
        let Some(bytes) = bytes else { return Span::NULL };
        let span = Span { start: self.data.len() as u32, length: bytes.len() as i32 };
        self.data.extend_from_slice(bytes);
        span
    }
}

/// A header's key and value. Kafka says that keys are UTF-8, but brokers do not check it.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// A record's headers, in order. A reader has already checked that they are well formed.
#[derive(Clone, Debug)]
pub struct Headers<'a> {
    input: VarintReader<'a>,
    left: usize,
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    fn next(&mut self) -> Option<Header<'a>> {
        self.left = self.left.checked_sub(1)?;
        Some((self.input.nullable_bytes()??, self.input.nullable_bytes()?))
    }
}
