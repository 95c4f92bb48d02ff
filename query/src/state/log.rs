//! The files that hold a lane's committed state. Whoever has the checkpoint reads them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::future::BoxFuture;
use tranche_common::{Result, ShardSet};

use crate::emitted::BlockSummary;

pub trait StateLog: Sync {
    /// Oldest first. A state that is all in memory never asks.
    fn files(&self) -> BoxFuture<'_, Result<&[LogFile]>>;
}

impl StateLog for Vec<LogFile> {
    fn files(&self) -> BoxFuture<'_, Result<&[LogFile]>> {
        Box::pin(std::future::ready(Ok(&self[..])))
    }
}

#[derive(Clone)]
pub struct LogFile {
    /// The shards for which the file counts.
    pub shards: ShardSet,
    /// As in [`StateFile`](tranche_common::StateFile).
    pub edited: Vec<String>,
    pub reader: Arc<dyn BlockReader>,
}

/// An open file. Blocks are asked for by their places in [`Self::blocks`], in ascending order.
pub trait BlockReader: Send + Sync {
    fn blocks(&self) -> &[BlockInfo];

    fn read_rows<'a>(&'a self, places: &'a [usize]) -> BoxFuture<'a, Result<Vec<RecordBatch>>>;

    /// One for each place. These blocks have hashes in their summaries.
    fn read_filters<'a>(&'a self, places: &'a [usize]) -> BoxFuture<'a, Result<Vec<Bytes>>>;
}

#[derive(Clone, Debug)]
pub struct BlockInfo {
    /// The shards that its rows can belong to.
    pub shards: ShardSet,
    pub bytes: u64,
    pub summary: BlockSummary,
}

impl LogFile {
    /// The blocks that can hold rows that count for `shards`, with their places.
    pub(super) fn blocks_of(&self, shards: &ShardSet) -> impl Iterator<Item = (usize, &BlockInfo)> + use<'_> {
        let live = self.shards.intersection(shards);
        self.reader.blocks().iter().enumerate().filter(move |(_, block)| block.shards.overlaps(&live))
    }
}

/// About how much of `files` belongs to `shards`.
pub(super) fn bytes_of(files: &[LogFile], shards: &ShardSet) -> u64 {
    let of_file = |file: &LogFile| {
        let live = file.shards.intersection(shards);
        let part = |block: &BlockInfo| block.bytes * block.shards.shared_len(&live) as u64 / block.shards.len() as u64;
        file.blocks_of(shards).map(|(_, block)| part(block)).sum::<u64>()
    };
    files.iter().map(of_file).sum()
}
