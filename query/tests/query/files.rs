//! State files in memory.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::executor::block_on;
use futures::future::BoxFuture;
use tranche_columnar::ipc;
use tranche_common::{Result, ShardSet};
use tranche_query::{Block, BlockInfo, BlockReader, LogFile};

struct MemoryFile {
    infos: Vec<BlockInfo>,
    /// Each block's rows and filter.
    stored: Vec<(Bytes, Bytes)>,
}

impl BlockReader for MemoryFile {
    fn blocks(&self) -> &[BlockInfo] {
        &self.infos
    }

    fn read_rows<'a>(&'a self, places: &'a [usize]) -> BoxFuture<'a, Result<Vec<RecordBatch>>> {
        assert!(places.is_sorted());
        Box::pin(
            async move { Ok(places.iter().flat_map(|&at| ipc::decode(self.stored[at].0.clone()).unwrap()).collect()) },
        )
    }

    fn read_filters<'a>(&'a self, places: &'a [usize]) -> BoxFuture<'a, Result<Vec<Bytes>>> {
        Box::pin(async move { Ok(places.iter().map(|&place| self.stored[place].1.clone()).collect()) })
    }
}

/// Each block comes with the shards that its rows can belong to.
pub fn file_of(shards: &ShardSet, blocks: Vec<(ShardSet, Block)>) -> Option<LogFile> {
    let store = |(shards, Block { batches, summary, filter }): (ShardSet, Block)| {
        let rows = ipc::encode(batches[0].schema_ref(), &batches).unwrap();
        (BlockInfo { shards, bytes: rows.len() as u64, summary }, (rows, filter.into()))
    };
    let (infos, stored): (Vec<_>, _) = blocks.into_iter().map(store).unzip();
    (!infos.is_empty()).then(|| LogFile {
        shards: shards.clone(),
        edited: Vec::new(),
        reader: Arc::new(MemoryFile { infos, stored }),
    })
}

pub fn rows_of(log: &[LogFile]) -> Vec<RecordBatch> {
    let all = |file: &LogFile| block_on(file.reader.read_rows(&Vec::from_iter(0..file.reader.blocks().len()))).unwrap();
    log.iter().flat_map(all).collect()
}

pub fn through_ipc(batch: &RecordBatch) -> RecordBatch {
    ipc::decode(ipc::encode(batch.schema_ref(), std::slice::from_ref(batch)).unwrap()).unwrap().remove(0)
}
