//! The pages of a state file in a bucket that have been read, kept under `--state-dir`.
//!
//! The bucket has them all, so a disk that is full, wiped or damaged only makes them be fetched again.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use tranche_columnar::{SpillFile, Spilled};
use tranche_common::warn_once;

use super::file::Extent;

/// A request for this much takes little longer than one for a single filter, and later passes want the neighbours.
pub(super) const PAGE_BYTES: u64 = 256 << 10;

pub(super) struct LocalCopy {
    folder: Arc<Path>,
    /// With each page, by its number.
    file: Arc<Mutex<(SpillFile, HashMap<u64, Spilled>)>>,
    has_room: AtomicBool,
}

impl LocalCopy {
    pub fn new(folder: Arc<Path>) -> Self {
        let file = Arc::new(Mutex::new((SpillFile::in_folder(folder.clone()), HashMap::new())));
        Self { file, folder, has_room: AtomicBool::new(true) }
    }

    /// For each extent, its bytes if they are here and whole.
    pub async fn read(&self, extents: &[Extent]) -> Vec<Option<Bytes>> {
        let (file, wanted) = (self.file.clone(), extents.to_vec());
        let read = move || {
            let (_, pages) = &*file.lock();
            wanted.into_iter().map(|extent| read_extent(pages, extent)).collect()
        };
        tokio::task::spawn_blocking(read).await.unwrap_or_else(|_| vec![None; extents.len()])
    }

    /// The numbers of the pages that `extents` need and that are worth fetching, in order.
    pub fn lacks(&self, extents: &[Extent]) -> Vec<u64> {
        let (_, pages) = &*self.file.lock();
        let needed = extents.iter().flat_map(|&extent| pages_of(extent));
        let mut lacking = Vec::from_iter(needed.filter(|page| !pages.contains_key(page)));
        lacking.dedup();
        if self.has_room.load(Ordering::Relaxed) { lacking } else { Vec::new() }
    }

    /// Each run of whole pages comes with the number of its first. The file's last page may be short.
    pub async fn add(&self, runs: Vec<(u64, Bytes)>) {
        let file = self.file.clone();
        let append = move || {
            let (file, pages) = &mut *file.lock();
            let mut new = runs.iter().flat_map(|(first, bytes)| (*first..).zip(bytes.chunks(PAGE_BYTES as usize)));
            new.try_for_each(|(page, bytes)| file.append(bytes).map(|at| drop(pages.insert(page, at))))
        };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(append).await {
            self.has_room.store(false, Ordering::Relaxed);
            warn_once(format!(
                "cannot keep state in {}, so it is read from the checkpoint each time: {}; make room there, or set \
                 --state-dir",
                self.folder.display(),
                error.kind()
            ));
        }
    }
}

fn pages_of(extent: Extent) -> RangeInclusive<u64> {
    extent.range().start / PAGE_BYTES..=extent.range().end.saturating_sub(1) / PAGE_BYTES
}

fn read_extent(pages: &HashMap<u64, Spilled>, extent: Extent) -> Option<Bytes> {
    let (range, mut bytes) = (extent.range(), Vec::with_capacity(extent.1 as usize));
    for number in pages_of(extent) {
        let (page, start, filled) = (pages.get(&number)?, number * PAGE_BYTES, bytes.len());
        bytes.resize((range.end.min(start + PAGE_BYTES) - range.start) as usize, 0);
        page.read_at(range.start.saturating_sub(start), &mut bytes[filled..]).ok()?;
    }
    extent.holds(&bytes).then(|| bytes.into())
}
