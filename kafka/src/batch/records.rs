//! The records inside one batch. This loop runs once a record, and copies each run of them in one piece.

use std::ops::Range;

use tranche_common::Offset;

use super::header::BatchHeader;
use crate::varint::VarintReader;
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

    /// Adds the records within `wanted` until `chunk` is full. Gives whether none is left, or `None` if one is damaged.
    pub fn fill(&mut self, body: &[u8], wanted: &Range<Offset>, chunk: &mut Chunk) -> Option<bool> {
        let header = self.header;
        let is_log_append_time = header.is_log_append_time();
        let (mut left, mut next_offset) = (self.left, self.next_offset);
        let mut input = VarintReader::new(&body[self.at..]);
        // What will be copied, to `base` in the chunk.
        let mut run = self.at..self.at;
        let base = chunk.data.len();
        while left > 0 && chunk.records.len() < Chunk::FULL_RECORDS && base + run.len() < Chunk::FULL_BYTES {
            left -= 1;
            let length = input.length()?;
            let mut fields = VarintReader::new(input.take(length)?);
            let end = body.len() - input.left();
            let _attributes = fields.take(1)?;
            let timestamp = header.base_timestamp.wrapping_add(fields.varint()?);
            let offset = header.base_offset.0.wrapping_add(fields.varint()?);
            if offset < next_offset || offset >= header.next_offset.0 {
                return None;
            }
            next_offset = offset + 1;
            if offset < wanted.start.0 {
                run = end..end;
                continue;
            }
            if offset >= wanted.end.0 {
                chunk.data.extend_from_slice(&body[run]);
                return Some(true);
            }
            run.end = end;
            let end_in_chunk = base + run.len();
            let key = span(&mut fields, end_in_chunk)?;
            let value = span(&mut fields, end_in_chunk)?;
            let headers = Span { start: (end_in_chunk - fields.left()) as u32, length: fields.left() as i32 };
            check_headers(fields)?;
            let timestamp_ms = if is_log_append_time { header.max_timestamp } else { timestamp };
            chunk.records.push(Record {
                offset: Offset(offset),
                timestamp_ms,
                is_log_append_time,
                key,
                value,
                headers,
            });
        }
        (self.at, self.left, self.next_offset) = (run.end, left, next_offset);
        chunk.data.extend_from_slice(&body[run]);
        (left > 0 || input.left() == 0).then_some(left == 0)
    }
}

/// Takes a byte string from the fields of a record that will end at `end` in its chunk.
#[inline(always)]
fn span(fields: &mut VarintReader, end: usize) -> Option<Span> {
    Some(match fields.nullable_bytes()? {
        Some(bytes) => Span { start: (end - fields.left() - bytes.len()) as u32, length: bytes.len() as i32 },
        None => Span::NULL,
    })
}

#[inline(always)]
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
