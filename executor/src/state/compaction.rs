//! Merges state files into a snapshot. A merge reads only the checkpoint, so any executor can run one while lanes run.

use std::sync::Arc;

use arrow::array::RecordBatch;
use object_store::ObjectStore;
use tranche_common::{Compaction, Error, MemoryBudget, Result, ShardSet};
use tranche_query::Query;

use super::file::StateWriter;
use super::log::for_each_logged;

/// State this small is not worth reading its files twice for.
const SMALL_STATE_BYTES: u64 = 32 << 20;

/// How much state a merge may hold. The allowance grows with the executor's own state, so that the number of passes
/// does not.
pub fn merge_allowance(memory: &MemoryBudget, state_bytes: u64) -> u64 {
    (state_bytes / 4).max(SMALL_STATE_BYTES).min(memory.limit() / 16)
}

/// Returns the snapshot's size. A pass that outgrows `allowance` leaves half of its shards to later passes.
pub async fn compact(
    store: &Arc<dyn ObjectStore>,
    query: &Query,
    memory: &MemoryBudget,
    allowance: u64,
    order: &Compaction,
) -> Result<u64> {
    let mut writer = StateWriter::new(store.clone(), &order.output_path);
    let mut left = order.shards.clone();
    let mut width = left.len();
    while !left.is_empty() {
        let state = query.new_state(order.stage, memory)?;
        let mut state = state.ok_or_else(|| Error::bug(format!("stage {} has no state to merge", order.stage)))?;
        let widest = first_of(&left, width);
        let mut group = widest.clone();
        let merge = |logged: &RecordBatch, live: &ShardSet| {
            state.replay(logged, &live.intersection(&group), order.clock.watermark)?;
            if state.memory_bytes() > allowance && group.len() > 1 && state.keys() > 1 {
                width = group.len() / 2;
                group = first_of(&group, width);
                state.retain(&group)?;
            }
            Ok(())
        };
        for_each_logged(store, &order.inputs, &widest, merge).await?;
        // One heavy shard must not cost each of the others a pass of its own.
        if state.memory_bytes() <= allowance / 3 {
            width *= 2;
        }
        writer.add(&group, &state.into_snapshot(order.clock, order.is_complete)?).await?;
        left = left.without(&group);
    }
    writer.finish().await
}

fn first_of(shards: &ShardSet, count: usize) -> ShardSet {
    shards.iter().take(count).collect()
}
