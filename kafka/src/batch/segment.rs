//! What one fetch brought of one partition, turned into chunks.

use std::collections::HashSet;
use std::ops::Range;

use bytes::Bytes;
use tranche_common::{Offset, Result};

use super::codec::Decompressor;
use super::error::damaged;
use super::header::{BatchHeader, HEADER_BYTES};
use super::records::{RecordCursor, is_abort_marker};
use crate::Chunk;

/// A batch up to this size is decompressed straight into its chunk. Of a larger one, most would have to be moved out.
const MAX_PACKED_IN_PLACE: usize = Chunk::FULL_BYTES / 4;

#[derive(Clone, Copy, Debug)]
pub(crate) struct AbortedTransaction {
    pub producer_id: i64,
    pub first_offset: Offset,
}

/// What the batches' headers tell, which is enough to send the next fetch before any record is decoded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Extent {
    /// The fetch position after these batches. It may lie past the range.
    pub next_offset: Offset,
    /// The epoch of the last batch read. After a gap, that batch can be one past the range, whose epoch is then the
    /// only one known to reach as far as the position.
    pub leader_epoch: Option<i32>,
    pub bytes: usize,
    pub offsets: u64,
    pub largest_batch: usize,
}

pub(crate) struct Segment {
    /// Whole batches, of which the first is the one being read.
    batches: Bytes,
    wanted: Range<Offset>,
    extent: Extent,
    current: Option<RecordCursor>,
    /// Aborted transactions that have not begun yet, the earliest last.
    coming_aborts: Vec<AbortedTransaction>,
    /// Producers whose open transaction will be aborted.
    aborting: HashSet<i64>,
}

impl Segment {
    /// Keeps the whole batches up to the end of `wanted`, or gives `None` if they do not advance past its start.
    pub fn new(fetched: Bytes, wanted: Range<Offset>, mut aborted: Vec<AbortedTransaction>) -> Result<Option<Self>> {
        let mut extent = Extent::default();
        while extent.next_offset < wanted.end
            && let Some(header) = BatchHeader::read(&fetched[extent.bytes..])?
        {
            if header.base_offset < extent.next_offset {
                return Err(damaged(header.base_offset, "it starts before the end of the one before it"));
            }
            extent = Extent {
                next_offset: header.next_offset,
                leader_epoch: header.leader_epoch,
                bytes: extent.bytes + header.bytes,
                offsets: extent.offsets + header.base_offset.distance_to(header.next_offset),
                largest_batch: extent.largest_batch.max(header.bytes),
            };
        }
        aborted.sort_unstable_by_key(|transaction| std::cmp::Reverse(transaction.first_offset));
        Ok((extent.bytes > 0 && extent.next_offset > wanted.start).then(|| Self {
            batches: fetched.slice(..extent.bytes),
            wanted,
            extent,
            current: None,
            coming_aborts: aborted,
            aborting: HashSet::new(),
        }))
    }

    pub fn extent(&self) -> Extent {
        self.extent
    }

    /// Adds records until `chunk` is full, and gives whether the segment is used up. Until it is, `decompressor` may
    /// serve no other segment.
    pub fn fill(&mut self, chunk: &mut Chunk, decompressor: &mut Decompressor) -> Result<bool> {
        while !chunk.is_full() {
            let header = match &self.current {
                Some(records) => records.header,
                None => match BatchHeader::read(&self.batches)? {
                    Some(header) => header,
                    None => break,
                },
            };
            chunk.leader_epoch = header.leader_epoch;
            let is_done = if let Some(records) = &mut self.current {
                records.fill(body(&self.batches, &header, decompressor), &self.wanted, chunk)
            } else if self.open(&header, decompressor)? {
                self.begin(header, chunk, decompressor)?
            } else {
                Some(true)
            };
            if is_done.ok_or_else(|| damaged(header.base_offset, "a record is malformed"))? {
                self.current = None;
                bytes::Buf::advance(&mut self.batches, header.bytes);
            }
        }
        Ok(self.batches.is_empty())
    }

    /// Checks the next batch, and gives whether it has records to hand over.
    fn open(&mut self, header: &BatchHeader, decompressor: &mut Decompressor) -> Result<bool> {
        header.verify(&self.batches)?;
        while let Some(begun) = self.coming_aborts.pop_if(|transaction| transaction.first_offset < header.next_offset) {
            self.aborting.insert(begun.producer_id);
        }
        let is_aborted = header.is_transactional() && self.aborting.contains(&header.producer_id);
        let is_needed = if header.is_control() { is_aborted } else { !is_aborted };
        if !is_needed || header.count == 0 || header.base_offset >= self.wanted.end {
            return Ok(false);
        }
        if header.is_control() {
            if header.codec() != 0 {
                decompressor.decompress(header, &self.batches[HEADER_BYTES..header.bytes])?;
            }
            let is_abort = is_abort_marker(body(&self.batches, header, decompressor));
            if is_abort.ok_or_else(|| damaged(header.base_offset, "its transaction marker is malformed"))? {
                self.aborting.remove(&header.producer_id);
            }
        }
        Ok(!header.is_control())
    }

    /// Hands over the first of a batch's records, as [`RecordCursor::fill`] does.
    fn begin(
        &mut self,
        header: BatchHeader,
        chunk: &mut Chunk,
        decompressor: &mut Decompressor,
    ) -> Result<Option<bool>> {
        let (packed, base) = (&self.batches[HEADER_BYTES..header.bytes], chunk.data.len());
        if header.codec() != 0 && packed.len() > MAX_PACKED_IN_PLACE {
            decompressor.decompress(&header, packed)?;
        } else if header.codec() != 0 {
            decompressor.append(&header, packed, &mut chunk.data)?;
            if chunk.data.len() <= 4 * Chunk::FULL_BYTES {
                let records = self.current.insert(RecordCursor::new(header));
                return Ok(records.fill_in_place(base, &self.wanted, chunk, &mut decompressor.plain));
            }
            // A batch that has expanded this much changes buffers, since a copy would double its memory.
            decompressor.plain = std::mem::take(&mut chunk.data);
            chunk.data.extend(decompressor.plain.drain(..base));
        }
        let records = self.current.insert(RecordCursor::new(header));
        Ok(records.fill(body(&self.batches, &header, decompressor), &self.wanted, chunk))
    }
}

fn body<'a>(batches: &'a [u8], header: &BatchHeader, decompressor: &'a Decompressor) -> &'a [u8] {
    if header.codec() == 0 { &batches[HEADER_BYTES..header.bytes] } else { &decompressor.plain }
}
