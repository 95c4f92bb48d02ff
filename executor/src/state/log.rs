//! A shard's state as a log of files: appending a delta, and replaying the files in order.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use object_store::ObjectStore;
use tranche_common::{LaneAttempt, Result, ShardSet, StateFile};

use super::file::{StateReader, StateWriter};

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
pub fn verify_state_file<'a>(store: &'a Arc<dyn ObjectStore>, file: &'a StateFile) -> BoxFuture<'a, Result<()>> {
    Box::pin(for_each_logged(store, std::slice::from_ref(file), &file.shards, |_, _| Ok(())))
}

/// Shows `visit` each batch of `files` that can hold `shards`, oldest first, with the shards that the batch counts for.
pub async fn for_each_logged(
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
