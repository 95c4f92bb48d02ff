//! Merges state files into a snapshot. A merge reads only the checkpoint, so any executor can run one while lanes run.

use tranche_common::{Compaction, MemoryBudget, Result};
use tranche_query::Query;

use super::file::StateWriter;
use super::log::open_state_files;
use super::reader::StateSource;

/// State this small is not worth reading its files twice for.
const SMALL_STATE_BYTES: u64 = 32 << 20;

/// Each range reads a block of every file, however narrow it is.
const LEAST_BYTES: u64 = 2 << 20;

/// How much state a merge should hold at once. Each range reads all of the deltas of state that is in memory, which are
/// not sorted. So the allowance grows with that state, and the number of ranges does not.
pub fn merge_allowance(memory: &MemoryBudget, state_bytes: u64) -> u64 {
    (state_bytes / 4).max(SMALL_STATE_BYTES).min(memory.limit() / 16).max(LEAST_BYTES)
}

/// Returns the snapshot's size.
pub async fn compact(source: &StateSource, query: &Query, allowance: u64, order: &Compaction) -> Result<u64> {
    let mut writer = StateWriter::new(source.store.clone(), source.is_remote, &order.output_path);
    let inputs = (open_state_files(source, &order.inputs).await?, order.shards.clone());
    let mut scan = query.scan_state(order.stage, inputs, order.clock, (&source.memory, allowance))?;
    while let Some((shards, blocks)) = scan.next_blocks(order.is_complete).await? {
        writer.add(&shards, blocks).await?;
        // A cancellation is seen only here, if the files are in memory.
        tokio::task::yield_now().await;
    }
    writer.finish().await
}
