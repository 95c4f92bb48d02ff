//! Record batches of format 2, built in place.

use std::io::{self, Write};

use bytes::{Buf, BufMut, Bytes};
use lz4::{BlockMode, BlockSize, ContentChecksum};
use tranche_common::{Error, Offset, Result};

use crate::batch::{AFTER_CHECKSUM, AFTER_LENGTH, Decompressor, HEADER_BYTES, Segment};
use crate::produce::options::Codec;
use crate::produce::records::{Record, Records, field_size, varint_size};
use crate::{Chunk, varint};

const IS_TRANSACTIONAL: i16 = 0x10;

/// What a broker knows a producer by. A higher epoch shuts out the lower ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ProducerIdentity {
    pub id: i64,
    pub epoch: i16,
}

#[derive(Debug, Default)]
pub(super) struct OpenBatch {
    /// Room for the header, then the records. Empty while there are none.
    bytes: Vec<u8>,
    count: i32,
    first_timestamp: i64,
    max_timestamp: i64,
}

impl OpenBatch {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn count(&self) -> i32 {
        self.count
    }

    #[inline]
    pub fn push(&mut self, records: &Records, record: &Record) {
        let headers = if record.headers.is_empty() { &[0] } else { &records.data[record.headers.clone()] };
        self.push_fields(record.timestamp_ms, records.bytes(&record.key), records.bytes(&record.value), headers);
    }

    #[inline(always)]
    fn push_fields(&mut self, timestamp_ms: i64, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[u8]) {
        if self.count == 0 {
            self.bytes.resize(HEADER_BYTES, 0);
            (self.first_timestamp, self.max_timestamp) = (timestamp_ms, timestamp_ms);
        }
        let (time_delta, offset_delta) = (timestamp_ms - self.first_timestamp, i64::from(self.count));
        let length = 1
            + varint_size(time_delta)
            + varint_size(offset_delta)
            + field_size(key)
            + field_size(value)
            + headers.len();

        let out = &mut self.bytes;
        varint::put(out, length as i64);
        out.push(0);
        varint::put(out, time_delta);
        varint::put(out, offset_delta);
        varint::put_nullable_bytes(out, key);
        varint::put_nullable_bytes(out, value);
        out.extend_from_slice(headers);
        self.count += 1;
        self.max_timestamp = self.max_timestamp.max(timestamp_ms);
    }
}

/// `sealed` is a whole batch, whose header ends with its first sequence and this count.
pub(super) fn record_count(sealed: &[u8]) -> i32 {
    (&sealed[HEADER_BYTES - 4..]).get_i32()
}

/// The records of a sealed batch as two, each with its first sequence.
pub(super) fn halves(sealed: Bytes) -> Result<[(OpenBatch, i32); 2]> {
    let (sequence, count) = ((&sealed[HEADER_BYTES - 8..]).get_i32(), record_count(&sealed));
    let segment = Segment::new(sealed, Offset(0)..Offset(count.into()), Vec::new())?;
    let mut segment = segment.ok_or_else(|| Error::bug("a sealed batch has no records"))?;
    let mut halves = [0, count / 2].map(|first| (OpenBatch::default(), sequence.wrapping_add(first) & i32::MAX));
    let (mut decompressor, mut is_done) = (Decompressor::new(i32::MAX as usize), false);
    while !is_done {
        let mut chunk = Chunk::default();
        is_done = segment.fill(&mut chunk, &mut decompressor)?;
        for record in &chunk.records {
            let (half, _) = &mut halves[usize::from(record.offset.0 >= i64::from(count / 2))];
            let headers = chunk.bytes(record.headers).unwrap_or_default();
            half.push_fields(record.timestamp_ms, chunk.bytes(record.key), chunk.bytes(record.value), headers);
        }
    }
    Ok(halves)
}

/// Turns open batches into the bytes that a broker stores.
pub(super) struct BatchEncoder {
    pub identity: ProducerIdentity,
    is_transactional: bool,
    codec: Codec,
    level: Option<u32>,
    zstd: Option<zstd::bulk::Compressor<'static>>,
    scratch: Vec<u8>,
}

impl BatchEncoder {
    pub fn new(identity: ProducerIdentity, is_transactional: bool, codec: Codec, level: Option<u32>) -> Self {
        Self { identity, is_transactional, codec, level, zstd: None, scratch: Vec::new() }
    }

    /// A batch that compression does not shrink goes as it is, so its size before compression is a bound.
    pub fn seal(&mut self, batch: OpenBatch, sequence: i32) -> Result<Bytes> {
        let OpenBatch { mut bytes, count, first_timestamp, max_timestamp } = batch;
        let mut codec = Codec::None;
        if self.codec != Codec::None {
            self.compress(&bytes[HEADER_BYTES..]).map_err(|error| Error::bug(error).context("compressing"))?;
            if HEADER_BYTES + self.scratch.len() < bytes.len() {
                bytes = [&[0; HEADER_BYTES], &self.scratch[..]].concat();
                codec = self.codec;
            }
        }

        let mut header = &mut bytes[AFTER_CHECKSUM..];
        header.put_i16(codec as i16 | if self.is_transactional { IS_TRANSACTIONAL } else { 0 });
        header.put_i32(count - 1);
        header.put_i64(first_timestamp);
        header.put_i64(max_timestamp);
        header.put_i64(self.identity.id);
        header.put_i16(self.identity.epoch);
        header.put_i32(sequence);
        header.put_i32(count);

        let (length, crc) = (bytes.len() - AFTER_LENGTH, crc_fast::crc32_iscsi(&bytes[AFTER_CHECKSUM..]));
        let (base_offset, leader_epoch, format) = (0, -1, 2);
        let mut header = &mut bytes[..AFTER_CHECKSUM];
        header.put_i64(base_offset);
        header.put_i32(length as i32);
        header.put_i32(leader_epoch);
        header.put_u8(format);
        header.put_u32(crc);
        Ok(bytes.into())
    }

    fn compress(&mut self, records: &[u8]) -> io::Result<()> {
        let out = &mut self.scratch;
        out.clear();
        match self.codec {
            Codec::None => out.extend_from_slice(records),
            Codec::Gzip => {
                let level = self.level.map(|level| flate2::Compression::new(level.min(9))).unwrap_or_default();
                let mut encoder = flate2::write::GzEncoder::new(out, level);
                encoder.write_all(records)?;
                encoder.finish()?;
            }
            Codec::Snappy => {
                out.resize(snap::raw::max_compress_len(records.len()), 0);
                let length = snap::raw::Encoder::new().compress(records, out)?;
                out.truncate(length);
            }
            Codec::Lz4 => {
                // Java reads only independent blocks. The batch's CRC makes a second checksum needless.
                let mut encoder = lz4::EncoderBuilder::new()
                    .block_size(BlockSize::Max64KB)
                    .block_mode(BlockMode::Independent)
                    .block_checksum(lz4::liblz4::BlockChecksum::NoBlockChecksum)
                    .checksum(ContentChecksum::NoChecksum)
                    .auto_flush(true)
                    .level(self.level.unwrap_or(0))
                    .build(out)?;
                encoder.write_all(records)?;
                encoder.finish().1?;
            }
            Codec::Zstd => {
                let compressor = match &mut self.zstd {
                    Some(compressor) => compressor,
                    none => none.insert(zstd::bulk::Compressor::new(self.level.unwrap_or(0).cast_signed())?),
                };
                out.reserve(zstd::zstd_safe::compress_bound(records.len()));
                compressor.compress_to_buffer(records, out)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
