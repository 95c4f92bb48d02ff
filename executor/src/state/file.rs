//! The format of deltas and snapshots.
//!
//! ```text
//! block ...   each an Arrow IPC stream, whose columns are named by meaning
//! index       JSON: each block's place and checksum, and the shards that its rows can belong to
//! trailer     the index's length (u32) and checksum (u64), the version (u32), all little-endian, and "TRNSTATE"
//! ```
//!
//! A large snapshot is written a few shards at a time, so a lane that takes over some of its shards reads only their
//! blocks. Checksums are XXH3.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::{Buf, BufMut, Bytes};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use tranche_columnar::{batch_bytes, ipc};
use tranche_common::store::Upload;
use tranche_common::{Error, Result, ShardId, ShardSet, StateFile};
use xxhash_rust::xxh3::xxh3_64;

use crate::remedies::{DAMAGED_STATE, SHARE_THE_CHECKPOINT};

const MAGIC: &[u8; 8] = b"TRNSTATE";
const VERSION: u32 = 1;
const TRAILER_BYTES: usize = 24;
const BLOCK_BYTES: usize = 1 << 20;
/// A file up to this size is read with one request.
const TAIL_BYTES: u64 = 256 << 10;

#[derive(Default, Serialize, Deserialize)]
struct Index {
    blocks: Vec<Block>,
}

#[derive(Serialize, Deserialize)]
struct Block {
    offset: u64,
    length: u64,
    checksum: u64,
    /// Runs of shards, each from its first number until its second.
    shards: Vec<(u32, u32)>,
}

fn runs(shards: &ShardSet) -> Vec<(u32, u32)> {
    let numbers: Vec<u32> = shards.iter().map(|shard| shard.0).collect();
    numbers.chunk_by(|one, next| one + 1 == *next).map(|run| (run[0], run[run.len() - 1] + 1)).collect()
}

/// Nothing is visible at the path until [`Self::finish`].
pub struct StateWriter {
    upload: Upload,
    index: Index,
}

impl StateWriter {
    pub fn new(store: Arc<dyn ObjectStore>, path: &str) -> Self {
        Self { upload: Upload::new(store, Path::from(path)), index: Index::default() }
    }

    /// Appends batches whose rows all belong to `shards`. A block has one schema.
    pub async fn add(&mut self, shards: &ShardSet, batches: &[RecordBatch]) -> Result<()> {
        let (mut first, mut bytes) = (0, 0);
        for (last, batch) in batches.iter().enumerate() {
            bytes += batch_bytes(batch);
            if bytes >= BLOCK_BYTES || batches.get(last + 1).is_none_or(|next| next.schema_ref() != batch.schema_ref())
            {
                let block = ipc::encode(batch.schema_ref(), &batches[first..=last])?;
                let (offset, length, checksum) = (self.upload.bytes(), block.len() as u64, xxh3_64(&block));
                self.index.blocks.push(Block { offset, length, checksum, shards: runs(shards) });
                self.upload.send(block).await?;
                (first, bytes) = (last + 1, 0);
            }
        }
        Ok(())
    }

    /// Returns the file's size once it is durable.
    pub async fn finish(mut self) -> Result<u64> {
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

/// An open file. It holds the index, and reads a block when asked.
pub struct StateReader {
    store: Arc<dyn ObjectStore>,
    path: Path,
    length: u64,
    tail: Bytes,
    index: Index,
}

impl StateReader {
    pub async fn open(store: Arc<dyn ObjectStore>, file: &StateFile) -> Result<Self> {
        let (path, length) = (Path::from(file.path.as_str()), file.bytes);
        let mut reader = Self { store, path, length, tail: Bytes::new(), index: Index::default() };
        let index_end = length.checked_sub(TRAILER_BYTES as u64).ok_or_else(|| reader.damaged("it is too short"))?;
        reader.tail = reader.read(length.saturating_sub(TAIL_BYTES)..length).await?;

        let mut trailer = reader.read(index_end..length).await?;
        let (index_length, checksum, version) = (trailer.get_u32_le(), trailer.get_u64_le(), trailer.get_u32_le());
        if trailer != MAGIC[..] {
            return Err(reader.damaged("it does not end as a state file does"));
        }
        if version != VERSION {
            let message = format!("state file {} has format {version}, and this release reads {VERSION}", reader.path);
            return Err(Error::fatal(message).remedy("run the release that wrote the checkpoint, or a later one"));
        }
        let index_start =
            index_end.checked_sub(index_length.into()).ok_or_else(|| reader.damaged("it has no index"))?;
        let index = reader.read_checked(index_start..index_end, checksum).await?;
        reader.index = serde_json::from_slice(&index).map_err(|error| reader.damaged(error))?;
        Ok(reader)
    }

    /// Shows `visit`, in order, every batch that can hold rows of `shards`. A batch may hold other shards' rows too.
    pub async fn for_each(&self, shards: &ShardSet, mut visit: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        for block in &self.index.blocks {
            if block.shards.iter().any(|&(from, until)| (from..until).any(|shard| shards.contains(ShardId(shard)))) {
                let bytes = self.read_checked(block.offset..block.offset + block.length, block.checksum).await?;
                ipc::decode(bytes).map_err(|error| self.damaged(error))?.into_iter().try_for_each(&mut visit)?;
            }
        }
        Ok(())
    }

    async fn read_checked(&self, range: Range<u64>, checksum: u64) -> Result<Bytes> {
        let bytes = self.read(range).await?;
        if xxh3_64(&bytes) == checksum { Ok(bytes) } else { Err(self.damaged("a checksum does not match")) }
    }

    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let wanted = (range.end - range.start) as usize;
        if let Some(start) = range.start.checked_sub(self.length - self.tail.len() as u64)
            && range.end <= self.length
        {
            return Ok(self.tail.slice(start as usize..start as usize + wanted));
        }
        match self.store.get_range(&self.path, range).await {
            Ok(bytes) if bytes.len() == wanted => Ok(bytes),
            Ok(_) => Err(self.damaged("it is cut short")),
            // A stale order may name a file that a snapshot has replaced, so one missing file does not stop the job.
            Err(object_store::Error::NotFound { .. }) => {
                Err(Error::retry(format!("state file {} is missing", self.path))
                    .remedy(format!("{DAMAGED_STATE}. {SHARE_THE_CHECKPOINT}")))
            }
            // Stores refuse a range past the end as they would report an outage.
            Err(error) => match self.store.head(&self.path).await {
                Ok(found) if found.size != self.length => Err(self.damaged("it is cut short")),
                _ => Err(Error::from(error).context(format_args!("cannot read state file {}", self.path))),
            },
        }
    }

    fn damaged(&self, why: impl std::fmt::Display) -> Error {
        Error::fatal(format!("state file {} in the checkpoint is damaged: {why}", self.path)).remedy(DAMAGED_STATE)
    }
}

#[cfg(test)]
mod tests;
