//! Cuts ranges into tasks. Pieces are non-empty, contiguous, and cover their range exactly.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tranche_common::Offset;

use crate::core::checkpoint::Span;

/// Bounds a plan's size, however small `max_task_records` is beside the backlog.
pub const MOST_PIECES: u64 = 100_000;

/// How many pieces each of the ranges of these non-zero sizes gets: none is larger than `largest`, and there are
/// `min_tasks` in all if there are that many offsets.
pub fn piece_counts(sizes: &[u64], min_tasks: u64, largest: u64) -> Vec<u64> {
    let mut counts: Vec<u64> = sizes.iter().map(|size| size.div_ceil(largest)).collect();
    let missing = min_tasks.saturating_sub(counts.iter().sum());
    if missing == 0 {
        return counts;
    }
    let entry = |index: usize, count: u64| (sizes[index].div_ceil(count), Reverse(index));
    let mut by_piece_size: BinaryHeap<_> = counts.iter().enumerate().map(|(index, &n)| entry(index, n)).collect();
    for _ in 0..missing {
        let Some((2.., Reverse(index))) = by_piece_size.pop() else { break };
        counts[index] += 1;
        by_piece_size.push(entry(index, counts[index]));
    }
    counts
}

/// With `j` pieces left, the next takes a `j`th of what remains. `count` is at most the size of the range.
pub fn pieces((mut from, until): Span, count: u64) -> impl Iterator<Item = Span> {
    (1..=count).rev().map(move |left| {
        let end: Offset = from.plus(from.distance_to(until) / left);
        (std::mem::replace(&mut from, end), end)
    })
}
