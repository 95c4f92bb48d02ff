//! A shard's state as a log of files: appending a delta, and opening the files.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::OnceCell;
use tranche_common::{LaneAttempt, Result, ShardSet, StateFile};
use tranche_query::{Block, BlockReader, BlockSummary, LogFile, StateLog};

use super::file::StateWriter;
use super::reader::{StateReader, StateSource};

const FILES_AT_ONCE: usize = 16;
const BLOCKS_AT_ONCE: usize = 8;
const CANNOT_WRITE: &str = "cannot write state to the checkpoint";

/// Makes what a lane changed durable.
pub struct DeltaWriter<'a> {
    path: String,
    shards: &'a ShardSet,
    writer: StateWriter,
    summaries: Vec<BlockSummary>,
}

impl<'a> DeltaWriter<'a> {
    pub fn new(source: &StateSource, id: LaneAttempt, shards: &'a ShardSet) -> Self {
        let path = StateFile::delta_path(id);
        Self {
            writer: StateWriter::new(source.store.clone(), source.is_remote, &path),
            path,
            shards,
            summaries: Vec::new(),
        }
    }

    pub async fn add(&mut self, blocks: Vec<Block>) -> Result<()> {
        self.summaries.extend(blocks.iter().map(|block| block.summary));
        self.writer.add(self.shards, blocks).await.map_err(|error| error.context(CANNOT_WRITE))
    }

    /// Gives the file, if anything was logged, and the summaries of its blocks.
    pub async fn finish(mut self, last: Vec<Block>) -> Result<(Option<StateFile>, Vec<BlockSummary>)> {
        self.add(last).await?;
        if self.writer.is_empty() {
            return Ok((None, self.summaries));
        }
        let bytes = self.writer.finish().await.map_err(|error| error.context(CANNOT_WRITE))?;
        Ok((Some(StateFile::new(self.path, self.shards.clone(), bytes)), self.summaries))
    }
}

/// Readers by their files' paths.
pub type OpenFiles = HashMap<String, Arc<dyn BlockReader>>;

/// The files that an order names, opened when they are first needed.
pub struct LaneLog<'a> {
    source: &'a StateSource,
    files: &'a [StateFile],
    /// What earlier batches opened.
    known: OpenFiles,
    opened: OnceCell<Vec<LogFile>>,
}

impl<'a> LaneLog<'a> {
    pub fn new(source: &'a StateSource, files: &'a [StateFile], known: OpenFiles) -> Self {
        Self { source, files, known, opened: OnceCell::new() }
    }

    /// The files that this batch has needed, for the next.
    pub fn open_files(&self) -> OpenFiles {
        let opened = self.files.iter().zip(self.opened.get().into_iter().flatten());
        opened.map(|(file, opened)| (file.path.clone(), opened.reader.clone())).collect()
    }
}

impl StateLog for LaneLog<'_> {
    fn files(&self) -> BoxFuture<'_, Result<&[LogFile]>> {
        Box::pin(
            async move { Ok(&self.opened.get_or_try_init(|| open(self.source, self.files, &self.known)).await?[..]) },
        )
    }
}

async fn open(source: &StateSource, files: &[StateFile], known: &OpenFiles) -> Result<Vec<LogFile>> {
    let mut opening = Vec::new();
    for file in files {
        opening.push(async move {
            let reader = match known.get(&file.path) {
                Some(reader) => reader.clone(),
                None => Arc::new(StateReader::open(source, file).await?),
            };
            Ok(LogFile { shards: file.shards.clone(), edited: file.edited.clone(), reader })
        });
    }
    futures::stream::iter(opening).buffered(FILES_AT_ONCE).try_collect().await
}

/// Opens files for one reading.
pub fn open_state_files<'a>(source: &'a StateSource, files: &'a [StateFile]) -> BoxFuture<'a, Result<Vec<LogFile>>> {
    Box::pin(async move { open(source, files, &OpenFiles::new()).await })
}

/// Reads all that a lane could read of `file`.
pub fn verify_state_file<'a>(source: &'a StateSource, file: &'a StateFile) -> BoxFuture<'a, Result<()>> {
    Box::pin(async move {
        let reader = StateReader::open(source, file).await?;
        let blocks = reader.blocks();
        let live = Vec::from_iter((0..blocks.len()).filter(|&place| blocks[place].shards.overlaps(&file.shards)));
        for places in live.chunks(BLOCKS_AT_ONCE) {
            reader.read_rows(places).await?;
            let filtered = places.iter().copied().filter(|&place| blocks[place].summary.hashes.is_some());
            reader.read_filters(&Vec::from_iter(filtered)).await?;
        }
        Ok(())
    })
}
