//! State between batches. The checkpoint's files are the truth, and memory is only a cache of them.

mod cache;
mod compaction;
mod file;
mod leftovers;

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt};
use object_store::ObjectStore;
use tranche_common::{LaneAttempt, Result, ShardSet, StateFile};

pub use cache::{Loan, StateCache};
pub use compaction::{compact, merge_allowance};
use file::{StateReader, StateWriter};
pub use leftovers::sweep_leftovers;

/// Files whose indexes are fetched while an earlier one is replayed. Most deltas are small enough to come along.
const FILES_AHEAD: usize = 16;

/// Makes what a lane changed durable.
pub async fn write_delta(
    store: &Arc<dyn ObjectStore>,
    id: LaneAttempt,
    shards: &ShardSet,
    changes: &[RecordBatch],
) -> Result<Option<StateFile>> {
    if changes.is_empty() {
        return Ok(None);
    }
    let path = StateFile::delta_path(id);
    let mut writer = StateWriter::new(store.clone(), &path);
    let written = async {
        writer.add(shards, changes).await?;
        writer.finish().await
    };
    let bytes = written.await.map_err(|error| error.context("cannot write state to the checkpoint"))?;
    Ok(Some(StateFile { path, shards: shards.clone(), bytes }))
}

/// Reads all that a lane would read of `file`.
pub async fn verify_state_file(store: &Arc<dyn ObjectStore>, file: &StateFile) -> Result<()> {
    for_each_logged(store, std::slice::from_ref(file), &file.shards, |_, _| Ok(())).await
}

/// Shows `visit` each batch of `files` that can hold `shards`, oldest first, with those of them that it counts for.
async fn for_each_logged(
    store: &Arc<dyn ObjectStore>,
    files: &[StateFile],
    shards: &ShardSet,
    mut visit: impl FnMut(&RecordBatch, &ShardSet) -> Result<()>,
) -> Result<()> {
    let open = |file| async move { Result::<_>::Ok((StateReader::open(store.clone(), file).await?, file)) };
    let opening: Vec<_> = files.iter().filter(|file| file.shards.overlaps(shards)).map(open).collect();
    let mut readers = futures::stream::iter(opening).buffered(FILES_AHEAD);
    while let Some((reader, file)) = readers.try_next().await? {
        let live = file.shards.intersection(shards);
        reader.for_each(&live, |logged| visit(&logged, &live)).await?;
    }
    Ok(())
}
