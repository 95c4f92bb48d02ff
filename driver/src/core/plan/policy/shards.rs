//! Divides a stage's shards evenly among its lanes. A shard that moves has to be loaded again, so as few move as can.

use std::cmp::Reverse;

use tranche_common::{LaneId, ShardId, ShardSet};

/// Sorted by lane. Together the sets hold every shard once, and none is empty.
pub type Division = Vec<(LaneId, ShardSet)>;

/// Uses at most `most_lanes` of `lanes`, which is not empty.
pub fn divide(shards: u32, lanes: &[LaneId], most_lanes: usize, previous: &Division) -> Division {
    let held_by = |lane: LaneId| {
        let found = previous.binary_search_by_key(&lane, |(lane, _)| *lane);
        found.map(|place| previous[place].1.iter().collect()).unwrap_or_default()
    };
    let mut holdings: Vec<(LaneId, Vec<ShardId>)> = lanes.iter().map(|&lane| (lane, held_by(lane))).collect();
    // Those that hold the most stay in use, and get the larger shares.
    holdings.sort_by_key(|(lane, held)| (Reverse(held.len()), *lane));
    holdings.truncate(most_lanes.min(shards as usize));

    let (each, larger) = (shards as usize / holdings.len(), shards as usize % holdings.len());
    let share = |rank: usize| each + usize::from(rank < larger);
    let mut is_taken = vec![false; shards as usize];
    for (rank, (_, held)) in holdings.iter_mut().enumerate() {
        held.truncate(share(rank));
        held.iter().for_each(|shard| is_taken[shard.0 as usize] = true);
    }
    let mut free = (0..shards).filter(|&shard| !is_taken[shard as usize]).map(ShardId);
    for (rank, (_, held)) in holdings.iter_mut().enumerate() {
        held.extend(free.by_ref().take(share(rank) - held.len()));
    }

    holdings.sort_by_key(|(lane, _)| *lane);
    holdings.into_iter().map(|(lane, held)| (lane, held.into_iter().collect())).collect()
}
