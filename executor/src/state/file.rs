//! The format of deltas and snapshots.
//!
//! ```text
//! block ...   each an Arrow IPC stream, whose columns are named by meaning; after some blocks, their filters
//! index       JSON: each block's place and checksum, the shards that its rows can belong to, and its summary
//! trailer     the index's length (u32) and checksum (u64), the version (u32), all little-endian, and "TRNSTATE"
//! ```
//!
//! Summaries and filters only spare a reader some blocks. 0.1.0 wrote none, and ignores them. Checksums are XXH3.

use std::sync::Arc;

use bytes::BufMut;
use object_store::ObjectStore;
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use tranche_columnar::ipc;
use tranche_common::store::Upload;
use tranche_common::{Error, Result, ShardId, ShardSet};
use tranche_query::{Block, BlockInfo, BlockSummary};
use xxhash_rust::xxh3::xxh3_64;

pub(super) const MAGIC: &[u8; 8] = b"TRNSTATE";
pub(super) const VERSION: u32 = 1;
pub(super) const TRAILER_BYTES: usize = 24;
/// Filters are written together, so that one request brings many.
const FILTER_RUN_BYTES: usize = 1 << 20;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Index {
    pub blocks: Vec<IndexEntry>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct IndexEntry {
    offset: u64,
    length: u64,
    checksum: u64,
    /// Runs of shards, each from its first number until its second.
    shards: Vec<(u32, u32)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    log: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    times: Option<(i64, i64)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    hashes: Option<(u64, u64)>,
    /// Present with `hashes`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter: Option<Extent>,
}

/// An offset, a length and a checksum.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Extent(pub u64, pub u64, pub u64);

impl Extent {
    pub fn range(self) -> std::ops::Range<u64> {
        self.0..self.0 + self.1
    }

    pub fn holds(self, bytes: &[u8]) -> bool {
        xxh3_64(bytes) == self.2
    }
}

impl IndexEntry {
    pub fn rows(&self) -> Extent {
        Extent(self.offset, self.length, self.checksum)
    }

    pub fn info(&self) -> BlockInfo {
        let shards = self.shards.iter().flat_map(|&(from, until)| from..until).map(ShardId).collect();
        let summary = BlockSummary { hashes: self.hashes, log: self.log, times: self.times };
        BlockInfo { shards, bytes: self.length, summary }
    }
}

fn runs(shards: &ShardSet) -> Vec<(u32, u32)> {
    let numbers: Vec<u32> = shards.iter().map(|shard| shard.0).collect();
    numbers.chunk_by(|one, next| one + 1 == *next).map(|run| (run[0], run[run.len() - 1] + 1)).collect()
}

/// Nothing is visible at the path until [`Self::finish`].
pub struct StateWriter {
    upload: Upload,
    index: Index,
    /// Those that are still to be written, each with its block's place.
    filters: Vec<(usize, Vec<u8>)>,
}

impl StateWriter {
    pub fn new(store: Arc<dyn ObjectStore>, is_remote: bool, path: &str) -> Self {
        let upload = if is_remote { Upload::new } else { Upload::to_folder };
        Self { upload: upload(store, Path::from(path)), index: Index::default(), filters: Vec::new() }
    }

    /// Appends blocks whose rows all belong to `shards`.
    pub async fn add(&mut self, shards: &ShardSet, blocks: Vec<Block>) -> Result<()> {
        let shards = runs(shards);
        for Block { batches, summary: BlockSummary { hashes, log, times }, filter } in blocks {
            let Extent(offset, length, checksum) = self.append(ipc::encode(batches[0].schema_ref(), &batches)?).await?;
            self.filters.extend(hashes.map(|_| (self.index.blocks.len(), filter)));
            let shards = shards.clone();
            self.index.blocks.push(IndexEntry { offset, length, checksum, shards, log, times, hashes, filter: None });
        }
        if self.filters.iter().map(|(_, filter)| filter.len()).sum::<usize>() >= FILTER_RUN_BYTES {
            self.write_filters().await?;
        }
        Ok(())
    }

    async fn write_filters(&mut self) -> Result<()> {
        for (place, filter) in std::mem::take(&mut self.filters) {
            self.index.blocks[place].filter = Some(self.append(filter.into()).await?);
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.index.blocks.is_empty()
    }

    async fn append(&mut self, bytes: bytes::Bytes) -> Result<Extent> {
        let extent = Extent(self.upload.bytes(), bytes.len() as u64, xxh3_64(&bytes));
        self.upload.send(bytes).await?;
        Ok(extent)
    }

    /// Returns the file's size once it is durable.
    pub async fn finish(mut self) -> Result<u64> {
        self.write_filters().await?;
        let mut tail = serde_json::to_vec(&self.index).map_err(Error::bug)?;
        let (length, checksum) = (tail.len() as u32, xxh3_64(&tail));
        tail.put_u32_le(length);
        tail.put_u64_le(checksum);
        tail.put_u32_le(VERSION);
        tail.put_slice(MAGIC);
        self.upload.send(tail.into()).await?;
        let bytes = self.upload.bytes();
        self.upload.finish().await?;
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests;
