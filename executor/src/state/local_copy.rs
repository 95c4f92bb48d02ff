//! The parts of a state file in a bucket that have been read, kept under `--state-dir`.
//!
//! The bucket has them all, so a disk that is full, wiped or damaged only makes them be fetched again.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tranche_columnar::{SpillFile, Spilled};
use tranche_common::warn_once;

use super::file::Extent;

pub(super) struct LocalCopy {
    folder: Arc<Path>,
    /// With each piece, by its offset in the state file.
    file: Arc<Mutex<(SpillFile, HashMap<u64, Spilled>)>>,
}

impl LocalCopy {
    pub fn new(folder: Arc<Path>) -> Self {
        Self { file: Arc::new(Mutex::new((SpillFile::in_folder(folder.clone()), HashMap::new()))), folder }
    }

    /// For each extent, its bytes if they are here and whole.
    pub async fn read(&self, extents: &[Extent]) -> Vec<Option<Bytes>> {
        let (file, wanted) = (self.file.clone(), extents.to_vec());
        let read = move || {
            let (_, pieces) = &*file.lock();
            let read = |extent: Extent| pieces.get(&extent.0)?.read().ok().filter(|bytes| extent.holds(bytes));
            wanted.into_iter().map(read).collect()
        };
        tokio::task::spawn_blocking(read).await.unwrap_or_else(|_| vec![None; extents.len()])
    }

    pub async fn add(&self, extents: &[Extent], pieces: &[Bytes]) {
        if extents.is_empty() {
            return;
        }
        let (file, new) = (self.file.clone(), Vec::from_iter(extents.iter().copied().zip(pieces.iter().cloned())));
        let append = move || {
            let (file, pieces) = &mut *file.lock();
            new.into_iter()
                .try_for_each(|(extent, bytes)| file.append(&bytes).map(|at| drop(pieces.insert(extent.0, at))))
        };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(append).await {
            warn_once(format!(
                "cannot keep state in {}, so it is read from the checkpoint each time: {}; make room there, or set \
                 --state-dir",
                self.folder.display(),
                error.kind()
            ));
        }
    }
}
