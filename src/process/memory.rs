//! From `--memory` to the budget for state and shuffled rows.

use bytesize::{ByteSize, MIB};
use tranche_common::MemoryBudget;

use super::allocator;

/// Code, stacks and connections.
const PROCESS_BYTES: u64 = 80 * MIB;
/// Fetches, decoded chunks and a sink's buffers.
const SLOT_BYTES: u64 = 32 * MIB;
/// What a process needs at the least for large state, and for each of its slots. Less leaves too small a budget.
const LEAST_BYTES: (u64, u64) = (64 * MIB, 96 * MIB);
/// Where neither the container nor the machine tells its size.
const FALLBACK_BYTES: u64 = 4096 * MIB;

/// How many slots `--memory` has room for. It may be none.
pub fn most_slots(flag: Option<ByteSize>) -> u32 {
    (total(flag).saturating_sub(LEAST_BYTES.0) / LEAST_BYTES.1).try_into().unwrap_or(u32::MAX)
}

/// How many executors' processes `--memory` has room for beside their driver's. At least one.
pub fn most_processes(flag: Option<ByteSize>) -> u32 {
    (total(flag).saturating_sub(PROCESS_BYTES) / (LEAST_BYTES.0 + LEAST_BYTES.1)).clamp(1, u32::MAX.into()) as u32
}

/// The `--memory` of each of them.
pub fn share(flag: Option<ByteSize>, processes: u32) -> u64 {
    (total(flag).saturating_sub(PROCESS_BYTES) / u64::from(processes)).max(SLOT_BYTES)
}

pub fn budget(flag: Option<ByteSize>, slots: u32) -> MemoryBudget {
    let total = total(flag);
    if slots > most_slots(flag) {
        let (least, total) = (ByteSize(LEAST_BYTES.0 + u64::from(slots) * LEAST_BYTES.1), ByteSize(total));
        tracing::warn!(
            slots,
            "a job with large state may take more than --memory {total}; give it {least}, or fewer --slots"
        );
    }
    let set_aside = PROCESS_BYTES + u64::from(slots) * SLOT_BYTES;
    // A table that grows holds its old and new memory for a moment, and is counted only afterwards.
    let limit = (total.saturating_sub(set_aside) / 3 * 2).max(total / 4);
    allocator::return_memory_above((total / 8 * 7).max(set_aside + limit), slots);
    MemoryBudget::new(limit)
}

fn total(flag: Option<ByteSize>) -> u64 {
    flag.map(|size| size.as_u64()).or_else(available).unwrap_or(FALLBACK_BYTES)
}

/// The least of the machine's memory and the limits of this process's control group and its ancestors.
fn available() -> Option<u64> {
    let read = |path: &std::path::Path| std::fs::read_to_string(path).ok();
    let machine = read("/proc/meminfo".as_ref()).and_then(|text| {
        let total = text.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
        Some(total.trim().trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024)
    });
    let groups = read("/proc/self/cgroup".as_ref()).unwrap_or_default();
    let group = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let root = std::path::Path::new("/sys/fs/cgroup");
    let files = std::path::Path::new(group).ancestors().map(|group| root.join(group).join("memory.max"));
    let limits =
        files.chain([root.join("memory/memory.limit_in_bytes")]).filter_map(|file| read(&file)?.trim().parse().ok());
    limits.chain(machine).min()
}
