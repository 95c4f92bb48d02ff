//! Decompression into one reused buffer, up to a limit.

use std::io::{self, ErrorKind, Read};

use tranche_common::{Error, Result};
use zstd::zstd_safe::DCtx;

use super::error::damaged;
use super::header::BatchHeader;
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
    /// Keeps its length from batch to batch, so that the bytes are not cleared again each time.
    buffer: Vec<u8>,
    filled: usize,
    zstd: Option<DCtx<'static>>,
}

impl Decompressor {
    pub fn new(limit: usize) -> Self {
        Self { limit, buffer: Vec::new(), filled: 0, zstd: None }
    }

    /// The records of the batch that was decompressed last.
    pub(super) fn plain(&self) -> &[u8] {
        &self.buffer[..self.filled]
    }

    /// Gives back the room that an unusually large batch took.
    pub fn shrink(&mut self) {
        self.filled = 0;
        self.buffer.truncate(4 * Chunk::FULL_BYTES);
        self.buffer.shrink_to(4 * Chunk::FULL_BYTES);
    }

    pub(super) fn decompress(&mut self, header: &BatchHeader, packed: &[u8]) -> Result<()> {
        self.filled = 0;
        let outcome = match header.codec() {
            1 => self.drain(flate2::bufread::MultiGzDecoder::new(packed)),
            2 => self.snappy(packed),
            3 => lz4::Decoder::new(packed).and_then(|decoder| self.drain(decoder)),
            4 => self.zstd(packed),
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

    /// At least `bytes` after what has been filled.
    fn room(&mut self, bytes: usize) -> &mut [u8] {
        self.buffer.resize(self.buffer.len().max(self.filled + bytes), 0);
        &mut self.buffer[self.filled..]
    }

    fn drain(&mut self, mut decoder: impl Read) -> io::Result<()> {
        while self.filled <= self.limit {
            match decoder.read(self.room(LEAST_ROOM))? {
                0 => return Ok(()),
                bytes => self.filled += bytes,
            }
        }
        Err(ErrorKind::FileTooLarge.into())
    }

    fn zstd(&mut self, packed: &[u8]) -> io::Result<()> {
        // A context that failed is in the middle of a frame, so only one that succeeded is kept.
        let mut context = self.zstd.take().unwrap_or_default();
        self.drain(zstd::stream::read::Decoder::with_context(packed, &mut context))?;
        self.zstd = Some(context);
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
        if size > self.limit - self.filled {
            return Err(ErrorKind::FileTooLarge.into());
        }
        self.filled += snap::raw::Decoder::new().decompress(block, self.room(size))?;
        Ok(())
    }
}
