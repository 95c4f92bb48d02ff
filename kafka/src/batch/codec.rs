//! Decompression into one reused buffer, up to a limit.

use std::io::{self, ErrorKind, Read};

use tranche_common::{Error, Result};
use zstd::zstd_safe::DCtx;

use super::damaged;
use super::header::BatchHeader;
use crate::Chunk;

/// Java's framing of snappy: this, two version numbers, then blocks that are each led by their length.
const JAVA_SNAPPY_MAGIC: &[u8] = b"\x82SNAPPY\0";
const JAVA_SNAPPY_HEADER_BYTES: usize = 16;
/// Snappy's best is 64 bytes from 3, so a block that claims more than this is refused before room is made for it.
const MAX_SNAPPY_RATIO: usize = 22;

pub(crate) struct Decompressor {
    limit: usize,
    plain: Vec<u8>,
    zstd: Option<DCtx<'static>>,
}

impl Decompressor {
    pub fn new(limit: usize) -> Self {
        Self { limit, plain: Vec::new(), zstd: None }
    }

    /// The records of the batch that was decompressed last.
    pub(super) fn plain(&self) -> &[u8] {
        &self.plain
    }

    /// Gives back the room that an unusually large batch took.
    pub fn shrink(&mut self) {
        self.plain.clear();
        self.plain.shrink_to(4 * Chunk::FULL_BYTES);
    }

    pub(super) fn decompress(&mut self, header: &BatchHeader, packed: &[u8]) -> Result<()> {
        self.plain.clear();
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

    fn drain(&mut self, decoder: impl Read) -> io::Result<()> {
        let size = decoder.take(self.limit as u64 + 1).read_to_end(&mut self.plain)?;
        if size > self.limit { Err(ErrorKind::FileTooLarge.into()) } else { Ok(()) }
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
        let (start, size) = (self.plain.len(), snap::raw::decompress_len(block)?);
        if size / MAX_SNAPPY_RATIO > block.len() {
            return Err(ErrorKind::InvalidData.into());
        }
        if size > self.limit - start {
            return Err(ErrorKind::FileTooLarge.into());
        }
        self.plain.resize(start + size, 0);
        snap::raw::Decoder::new().decompress(block, &mut self.plain[start..])?;
        Ok(())
    }
}
