//! The records inside one batch. This loop runs once a record.

use std::ops::Range;

use tranche_common::Offset;

use super::header::BatchHeader;
use crate::varint::{self, VarintReader};
use crate::{Chunk, Record, Span};

/// How far one batch has been read. A large batch fills several chunks.
#[derive(Debug)]
pub(super) struct RecordCursor {
    pub header: BatchHeader,
    /// The next record's place in the batch's decompressed body.
    at: usize,
    left: u32,
    /// The lowest offset that the next record may have.
    next_offset: i64,
}

impl RecordCursor {
    pub fn new(header: BatchHeader) -> Self {
        Self { header, at: 0, left: header.count, next_offset: header.base_offset.0 }
    }

    /// Copies the records within `wanted` until `chunk` is full. Gives whether none is left, or `None` if one is
    /// damaged.
    pub fn fill(&mut self, body: &[u8], wanted: &Range<Offset>, chunk: &mut Chunk) -> Option<bool> {
        let (run, is_done) = self.walk(body, wanted, chunk.data.len(), &mut chunk.records)?;
        chunk.data.extend_from_slice(&body[run]);
        Some(is_done)
    }

    /// Like a first [`Self::fill`], for a body that lies in `chunk` from `base` on. What the chunk has no room for is
    /// moved to `rest`, which is the body from then on.
    pub fn fill_in_place(
        &mut self,
        base: usize,
        wanted: &Range<Offset>,
        chunk: &mut Chunk,
        rest: &mut Vec<u8>,
    ) -> Option<bool> {
        let (run, is_done) = self.walk(&chunk.data[base..], wanted, base, &mut chunk.records)?;
        if !is_done {
            rest.clear();
            rest.extend_from_slice(&chunk.data[base + run.end..]);
            self.at = 0;
        }
        chunk.data.truncate(base + run.end);
        chunk.data.drain(base..base + run.start);
        Some(is_done)
    }

    /// Gives the run of `body` that the new `records` expect at `base` in their chunk, and whether none is left.
    #[inline(never)]
    fn walk(
        &mut self,
        body: &[u8],
        wanted: &Range<Offset>,
        base: usize,
        records: &mut Vec<Record>,
    ) -> Option<(Range<usize>, bool)> {
        let header = self.header;
        let is_log_append_time = header.is_log_append_time();
        let (mut left, mut next_offset) = (self.left, self.next_offset);
        let mut run = self.at..self.at;
        while left > 0 && records.len() < Chunk::FULL_RECORDS && base + run.len() < Chunk::FULL_BYTES {
            left -= 1;
            let fields = Fields::read(body, run.end)?;
            let offset = header.base_offset.0.wrapping_add(fields.offset_delta);
            if offset < next_offset || offset >= header.next_offset.0 {
                return None;
            }
            next_offset = offset + 1;
            if offset < wanted.start.0 {
                run = fields.end..fields.end;
                continue;
            }
            if offset >= wanted.end.0 {
                return Some((run, true));
            }
            run.end = fields.end;
            let [key, value, headers] = fields.spans(body, base.wrapping_sub(run.start))?;
            let timestamp = header.base_timestamp.wrapping_add(fields.timestamp_delta);
            let timestamp_ms = if is_log_append_time { header.max_timestamp } else { timestamp };
            records.push(Record { offset: Offset(offset), timestamp_ms, is_log_append_time, key, value, headers });
        }
        (self.at, self.left, self.next_offset) = (run.end, left, next_offset);
        (left > 0 || run.end == body.len()).then_some((run, left == 0))
    }
}

/// The start of one record. Places are in its batch's body.
struct Fields {
    timestamp_delta: i64,
    offset_delta: i64,
    key: usize,
    end: usize,
}

impl Fields {
    #[inline(always)]
    fn read(body: &[u8], at: usize) -> Option<Self> {
        let (length, attributes) = varint::at(body, at)?;
        let end = attributes + usize::try_from(length).ok()?;
        let (timestamp_delta, next) = varint::at(body, attributes + 1)?;
        let (offset_delta, key) = varint::at(body, next)?;
        (key <= end && end <= body.len()).then_some(Self { timestamp_delta, offset_delta, key, end })
    }

    /// The key, the value and the headers, moved by `shift`. Places only rise, so if the headers start within the
    /// record, all lie within it.
    #[inline(always)]
    fn spans(&self, body: &[u8], shift: usize) -> Option<[Span; 3]> {
        let (key, next) = nullable_bytes(body, self.key, shift)?;
        let (value, next) = nullable_bytes(body, next, shift)?;
        let headers = body.get(next..self.end)?;
        if headers != [0] {
            check_headers(VarintReader::new(headers))?;
        }
        Some([key, value, span(next, headers.len(), shift)])
    }
}

/// A byte string, and the place after it.
#[inline(always)]
fn nullable_bytes(body: &[u8], at: usize, shift: usize) -> Option<(Span, usize)> {
    let (length, start) = varint::at(body, at)?;
    Some(usize::try_from(length).map_or((Span::NULL, start), |length| (span(start, length, shift), start + length)))
}

#[inline(always)]
fn span(start: usize, length: usize, shift: usize) -> Span {
    Span { start: start.wrapping_add(shift) as u32, length: length as i32 }
}

#[inline(never)]
fn check_headers(mut fields: VarintReader) -> Option<()> {
    for _ in 0..fields.length()? {
        let _key = fields.nullable_bytes()??;
        let _value = fields.nullable_bytes()?;
    }
    (fields.left() == 0).then_some(())
}

/// Whether the body of a control batch ends a transaction by aborting it.
pub(super) fn is_abort_marker(body: &[u8]) -> Option<bool> {
    let mut input = VarintReader::new(body);
    let (_length, _attributes, _timestamp, _offset) =
        (input.length()?, input.take(1)?, input.varint()?, input.varint()?);
    let version_and_type = input.nullable_bytes()??;
    Some(version_and_type.get(2..4)? == [0, 0])
}
