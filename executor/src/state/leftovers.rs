//! Half-written files of killed executors. A local store writes `NAME#1` and renames it, and hides such names from its
//! listings, so the driver's clean-up never sees them.

use std::fs::{self, DirEntry};
use std::time::Duration;

use tranche_common::store::Location;

/// Deleting the file of a writer that has only stalled for this long costs one attempt, and nothing more.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

/// Deletes the leftovers in the folder of `path`. Blocks, and leaves what it cannot delete for the next time.
pub fn sweep_leftovers(checkpoint: &Location, path: &str) {
    let (Location::Local(root), Some((folder, _))) = (checkpoint, path.rsplit_once('/')) else { return };
    for entry in fs::read_dir(root.join(folder)).into_iter().flatten().flatten().filter(is_abandoned) {
        fs::remove_file(entry.path()).ok();
    }
}

fn is_abandoned(entry: &DirEntry) -> bool {
    let name = entry.file_name();
    let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
    name.to_str().and_then(|name| name.rsplit_once('#')).is_some_and(|(_, number)| number.parse::<u32>().is_ok())
        && age().is_some_and(|age| age > ABANDONED_AFTER)
}

#[cfg(test)]
mod tests;
