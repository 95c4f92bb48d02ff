//! An open state file. It holds the index, and reads blocks when asked.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::{Buf, Bytes};
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tranche_columnar::ipc;
use tranche_common::store::Location;
use tranche_common::{Error, MemoryBudget, Reservation, Result, StateFile};
use tranche_query::{BlockInfo, BlockReader};

use super::file::{Extent, Index, MAGIC, TRAILER_BYTES, VERSION};
use super::local_copy::{LocalCopy, PAGE_BYTES};
use crate::remedies::{DAMAGED_STATE, SHARE_THE_CHECKPOINT};

/// A file up to this size is read with one request, and stays in memory.
const TAIL_BYTES: u64 = 64 << 10;
const REQUESTS_AT_ONCE: usize = 16;
/// About what a block takes in an index that is in memory.
const ENTRY_BYTES: usize = 160;

/// Where state files are read from.
#[derive(Clone)]
pub struct StateSource {
    pub store: Arc<dyn ObjectStore>,
    /// The store is a bucket, where a request takes longer than its bytes.
    pub is_remote: bool,
    /// Where to keep the blocks that come from a bucket, if they will be asked for again.
    pub local_folder: Option<Arc<std::path::Path>>,
    pub memory: MemoryBudget,
}

impl StateSource {
    /// For files that are read once.
    pub fn new(checkpoint: &Location, memory: &MemoryBudget) -> Result<Self> {
        let is_remote = matches!(checkpoint, Location::Remote(_));
        Ok(Self { store: checkpoint.open()?, is_remote, local_folder: None, memory: memory.clone() })
    }
}

pub struct StateReader {
    store: Arc<dyn ObjectStore>,
    is_remote: bool,
    path: Path,
    length: u64,
    /// The file's last bytes.
    tail: Bytes,
    blocks: Vec<BlockInfo>,
    /// For each block, its rows and its filter.
    extents: Vec<[Extent; 2]>,
    local_copy: Option<LocalCopy>,
    reservation: Reservation,
}

impl StateReader {
    pub async fn open(source: &StateSource, file: &StateFile) -> Result<Self> {
        let length = file.bytes;
        let mut reader = Self {
            store: source.store.clone(),
            is_remote: source.is_remote,
            path: Path::from(file.path.as_str()),
            length,
            tail: Bytes::new(),
            blocks: Vec::new(),
            extents: Vec::new(),
            local_copy: source.local_folder.clone().filter(|_| source.is_remote).map(LocalCopy::new),
            reservation: source.memory.reserve("the index of a state file"),
        };
        let index_end = length.checked_sub(TRAILER_BYTES as u64).ok_or_else(|| reader.damaged("it is too short"))?;
        reader.tail = reader.fetch_one(length.saturating_sub(TAIL_BYTES)..length).await?;

        let mut trailer = reader.fetch_one(index_end..length).await?;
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
        let index = reader.fetch_checked(&[Extent(index_start, index_length.into(), checksum)]).await?;
        let Index { blocks } = serde_json::from_slice(&index[0]).map_err(|error| reader.damaged(error))?;
        reader.blocks = blocks.iter().map(|block| block.info()).collect();
        reader.extents = blocks.iter().map(|block| [block.rows(), block.filter.unwrap_or_default()]).collect();
        if length > TAIL_BYTES {
            reader.tail = Bytes::new();
        }
        reader.reservation.insist((reader.tail.len() + blocks.len() * ENTRY_BYTES) as u64);
        Ok(reader)
    }

    /// `part` is a place in an entry of `extents`.
    async fn read(&self, places: &[usize], part: usize) -> Result<Vec<Bytes>> {
        let extents = Vec::from_iter(places.iter().map(|&place| self.extents[place][part]));
        let Some(copy) = self.local_copy.as_ref().filter(|_| self.tail.is_empty()) else {
            return self.fetch_checked(&extents).await;
        };
        for pages in copy.lacks(&extents).chunks(REQUESTS_AT_ONCE) {
            let runs = Vec::from_iter(pages.chunk_by(|one, next| one + 1 == *next));
            let bytes_of =
                |run: &&[u64]| run[0] * PAGE_BYTES..self.length.min((run[0] + run.len() as u64) * PAGE_BYTES);
            let fetched = self.fetch(runs.iter().map(bytes_of).collect()).await?;
            copy.add(runs.iter().map(|run| run[0]).zip(fetched).collect()).await;
        }
        let held = copy.read(&extents).await;
        let missing = Vec::from_iter(extents.iter().zip(&held).filter(|(_, held)| held.is_none()).map(|(of, _)| *of));
        let mut fetched = self.fetch_checked(&missing).await?.into_iter();
        Ok(held.into_iter().filter_map(|held| held.or_else(|| fetched.next())).collect())
    }

    async fn fetch_checked(&self, extents: &[Extent]) -> Result<Vec<Bytes>> {
        let runs = Vec::from_iter(extents.chunk_by(|one, next| one.range().end == next.range().start));
        let ranges = Vec::from_iter(runs.iter().map(|run| run[0].range().start..run[run.len() - 1].range().end));
        let mut pieces = Vec::new();
        for (run, mut bytes) in runs.into_iter().zip(self.fetch(ranges).await?) {
            for extent in run {
                let piece = bytes.split_to(extent.1 as usize);
                if !extent.holds(&piece) {
                    return Err(self.damaged("a checksum does not match"));
                }
                pieces.push(piece);
            }
        }
        Ok(pieces)
    }

    async fn fetch_one(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.fetch(vec![range]).await?.remove(0))
    }

    async fn fetch(&self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        let tail_start = self.length - self.tail.len() as u64;
        if ranges.iter().all(|range| tail_start <= range.start && range.end <= self.length) {
            let in_tail = |range: &Range<u64>| (range.start - tail_start) as usize..(range.end - tail_start) as usize;
            return Ok(ranges.iter().map(|range| self.tail.slice(in_tail(range))).collect());
        }
        // A bucket's `get_ranges` would also fetch all that lies between ranges which are near each other.
        let fetched = if self.is_remote {
            let requests = Vec::from_iter(ranges.iter().map(|range| self.store.get_range(&self.path, range.clone())));
            futures::stream::iter(requests).buffered(REQUESTS_AT_ONCE).try_collect().await
        } else {
            self.store.get_ranges(&self.path, &ranges).await
        };
        match fetched {
            Ok(all) if all.iter().zip(&ranges).all(|(bytes, range)| bytes.len() as u64 == range.end - range.start) => {
                Ok(all)
            }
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

impl BlockReader for StateReader {
    fn blocks(&self) -> &[BlockInfo] {
        &self.blocks
    }

    fn read_rows<'a>(&'a self, places: &'a [usize]) -> BoxFuture<'a, Result<Vec<RecordBatch>>> {
        Box::pin(async move {
            let mut batches = Vec::new();
            for block in self.read(places, 0).await? {
                batches.extend(ipc::decode(block).map_err(|error| self.damaged(error))?);
            }
            Ok(batches)
        })
    }

    fn read_filters<'a>(&'a self, places: &'a [usize]) -> BoxFuture<'a, Result<Vec<Bytes>>> {
        Box::pin(self.read(places, 1))
    }
}
