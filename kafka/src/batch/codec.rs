//! Decompression onto the end of a buffer, up to a limit.

use std::io::{self, ErrorKind, Read};

use tranche_common::{Error, Result};
use zstd::zstd_safe::{DCtx, InBuffer, OutBuffer, get_error_name};

use super::error::damaged;
use super::header::BatchHeader;
use super::lz4_frame::FrameDecoder;
use crate::Chunk;

/// Java's framing of snappy: this magic, two version numbers, then blocks that are each led by their length.
const JAVA_SNAPPY_MAGIC: &[u8] = b"\x82SNAPPY\0";
const JAVA_SNAPPY_HEADER_BYTES: usize = 16;
/// Snappy's best is 64 bytes from 3, so a block that claims more than this is refused before room is made for it.
const MAX_SNAPPY_RATIO: usize = 22;
/// Where a whole block fits, lz4 decompresses in place and not through a buffer of its own. Kafka's are of 64 KiB.
const LEAST_ROOM: usize = 128 << 10;

pub(crate) struct Decompressor {
    limit: usize,
    /// The records of the batch at hand, if they are not in a chunk or in the fetch. Where a batch fills several
    /// chunks, this carries it from one to the next.
    pub(super) plain: Vec<u8>,
    /// A context that failed is in the middle of a frame, so only one that succeeded is kept.
    lz4: Option<FrameDecoder>,
    zstd: Option<DCtx<'static>>,
}

impl Decompressor {
    pub fn new(limit: usize) -> Self {
        Self { limit, plain: Vec::new(), lz4: None, zstd: None }
    }

    /// Gives back the room that an unusually large batch took.
    pub fn shrink(&mut self) {
        self.plain.clear();
        self.plain.shrink_to(4 * Chunk::FULL_BYTES);
    }

    /// Replaces [`Self::plain`] with the batch's records.
    pub(super) fn decompress(&mut self, header: &BatchHeader, packed: &[u8]) -> Result<()> {
        let mut plain = std::mem::take(&mut self.plain);
        plain.clear();
        self.append(header, packed, &mut plain)?;
        self.plain = plain;
        Ok(())
    }

    pub(super) fn append(&mut self, header: &BatchHeader, packed: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let mut out = Output { most: out.len().saturating_add(self.limit), bytes: out };
        let outcome = match header.codec() {
            1 => out.gzip(packed),
            2 => out.snappy(packed),
            3 => out.lz4(packed, &mut self.lz4),
            4 => out.zstd(packed, &mut self.zstd),
            other => Err(io::Error::other(format!("codec {other} is unknown"))),
        };
        outcome.map_err(|error| match error.kind() {
            ErrorKind::FileTooLarge => {
                let (offset, limit) = (header.base_offset, self.limit);
                Error::fatal(format!(
                    "the record batch at offset {offset} decompresses to over the limit of {limit} bytes"
                ))
                .remedy("raise receive.message.max.bytes in [kafka], or produce smaller batches")
            }
            _ => damaged(header.base_offset, format_args!("it does not decompress ({error})")),
        })
    }
}

struct Output<'a> {
    bytes: &'a mut Vec<u8>,
    /// The length that `bytes` may not pass.
    most: usize,
}

impl Output<'_> {
    /// Calls `advance`, with spare capacity each time, until it gives true.
    fn fill(&mut self, mut advance: impl FnMut(&mut Vec<u8>) -> io::Result<bool>) -> io::Result<()> {
        loop {
            self.bytes.reserve(LEAST_ROOM);
            let is_done = advance(self.bytes)?;
            if self.bytes.len() > self.most {
                return Err(ErrorKind::FileTooLarge.into());
            } else if is_done {
                return Ok(());
            }
        }
    }

    fn gzip(&mut self, packed: &[u8]) -> io::Result<()> {
        let mut decoder = flate2::bufread::MultiGzDecoder::new(packed);
        self.fill(|bytes| Ok(decoder.by_ref().take(LEAST_ROOM as u64).read_to_end(bytes)? < LEAST_ROOM))
    }

    /// A frame that is cut short gives what it has, and is judged by its records.
    fn lz4(&mut self, mut packed: &[u8], kept: &mut Option<FrameDecoder>) -> io::Result<()> {
        let (mut decoder, mut has_ended) = (kept.take().map_or_else(FrameDecoder::new, Ok)?, false);
        self.fill(|bytes| {
            has_ended = decoder.advance(&mut packed, bytes)?;
            Ok(has_ended || (packed.is_empty() && bytes.len() < bytes.capacity()))
        })?;
        *kept = has_ended.then_some(decoder);
        Ok(())
    }

    fn zstd(&mut self, packed: &[u8], kept: &mut Option<DCtx<'static>>) -> io::Result<()> {
        let (mut context, mut input) = (kept.take().unwrap_or_default(), InBuffer::around(packed));
        self.fill(|bytes| {
            let filled = bytes.len();
            let wanted = context.decompress_stream(&mut OutBuffer::around_pos(bytes, filled), &mut input);
            match wanted.map_err(|code| io::Error::other(get_error_name(code)))? {
                _ if input.pos() < packed.len() => Ok(false),
                0 => Ok(true),
                _ if bytes.len() == bytes.capacity() => Ok(false),
                _ => Err(io::Error::other("incomplete frame")),
            }
        })?;
        *kept = Some(context);
        Ok(())
    }

    fn snappy(&mut self, mut packed: &[u8]) -> io::Result<()> {
        if !packed.starts_with(JAVA_SNAPPY_MAGIC) {
            return self.snappy_block(packed);
        }
        while !packed.is_empty() {
            if packed.starts_with(JAVA_SNAPPY_MAGIC) {
                packed = packed.get(JAVA_SNAPPY_HEADER_BYTES..).ok_or(ErrorKind::UnexpectedEof)?;
                continue;
            }
            let (length, rest) = packed.split_first_chunk().ok_or(ErrorKind::UnexpectedEof)?;
            let (block, rest) =
                rest.split_at_checked(u32::from_be_bytes(*length) as usize).ok_or(ErrorKind::UnexpectedEof)?;
            self.snappy_block(block)?;
            packed = rest;
        }
        Ok(())
    }

    fn snappy_block(&mut self, block: &[u8]) -> io::Result<()> {
        let size = snap::raw::decompress_len(block)?;
        if size / MAX_SNAPPY_RATIO > block.len() {
            return Err(ErrorKind::InvalidData.into());
        }
        let filled = self.bytes.len();
        if size > self.most - filled {
            return Err(ErrorKind::FileTooLarge.into());
        }
        self.bytes.resize(filled + size, 0);
        snap::raw::Decoder::new().decompress(block, &mut self.bytes[filled..])?;
        Ok(())
    }
}
