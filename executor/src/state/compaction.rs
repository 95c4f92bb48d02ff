//! Merges state files into a snapshot. It reads only the checkpoint, so any executor can do it while lanes run.

use std::sync::Arc;

use object_store::ObjectStore;
use tranche_common::{Compaction, Error, MemoryBudget, Result, ShardId, ShardSet};
use tranche_query::Query;

use super::file::StateWriter;

/// The most input to merge at once. It is also about the least that a lane reads for a shard that it takes over.
const GROUP_BYTES: u64 = 32 << 20;

/// Returns the snapshot's size. Shards are merged in groups, so that memory holds only a small part of them twice.
pub async fn compact(
    store: &Arc<dyn ObjectStore>,
    query: &Query,
    memory: &MemoryBudget,
    order: &Compaction,
) -> Result<u64> {
    let input_bytes: u64 = order.inputs.iter().map(|file| file.bytes).sum();
    let groups = input_bytes.div_ceil((memory.limit() / 32).clamp(1, GROUP_BYTES)).max(1);
    let shards: Vec<ShardId> = order.shards.iter().collect();
    let mut writer = StateWriter::new(store.clone(), &order.output_path);
    for group in shards.chunks((shards.len() / groups as usize).max(1)) {
        let group: ShardSet = group.iter().copied().collect();
        let state = query.new_state(order.stage, memory)?;
        let mut state = state.ok_or_else(|| Error::bug(format!("stage {} has no state to merge", order.stage)))?;
        super::replay(store, &order.inputs, &group, order.clock.watermark, &mut state).await?;
        writer.add(&group, &state.into_snapshot(order.clock, order.is_complete)?).await?;
    }
    writer.finish().await
}
