//! Deletes old state entries, off a batch's path.

use std::path::PathBuf;
use std::sync::Arc;

use object_store::ObjectStoreExt;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;
use tranche_common::store::Location;

use super::entry::{FOLDER, StateNumbers, number_of, path_of};
use super::log::Journal;

/// Only the newest state entry is needed. The others let a reader that has just listed still find what it saw.
pub(super) const STATES_KEPT: u64 = 8;

pub(super) struct Cleanup {
    remaining: Arc<Mutex<StateNumbers>>,
    wake: mpsc::Sender<()>,
    task: AbortOnDropHandle<()>,
}

impl Cleanup {
    pub fn start(journal: Journal, inherited: StateNumbers, epoch_entry: u64) -> Self {
        let remaining = Arc::new(Mutex::new(inherited));
        let (wake, woken) = mpsc::channel(1);
        let task = AbortOnDropHandle::new(tokio::spawn(run(journal, remaining.clone(), epoch_entry, woken)));
        Self { remaining, wake, task }
    }

    pub fn remaining(&self) -> StateNumbers {
        self.remaining.lock().clone()
    }

    pub fn note_written(&self, number: u64) {
        self.remaining.lock().push(number);
        self.wake.try_send(()).ok();
    }

    pub async fn finish(self) {
        drop(self.wake);
        self.task.await.ok();
    }
}

async fn run(journal: Journal, remaining: Arc<Mutex<StateNumbers>>, epoch_entry: u64, mut woken: mpsc::Receiver<()>) {
    if let Location::Local(root) = journal.location() {
        let folder = root.join(FOLDER);
        tokio::task::spawn_blocking(move || remove_unfinished_writes(folder, epoch_entry)).await.ok();
    }
    let surplus = || {
        let remaining = remaining.lock();
        remaining.oldest().filter(|_| remaining.count() > STATES_KEPT)
    };
    let mut has_warned = false;
    while woken.recv().await.is_some() {
        // One at a time and in order: a claim relies on no entry going before an older one has.
        while let Some(number) = surplus() {
            match journal.store().delete(&path_of(number)).await {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => remaining.lock().forget(number),
                Err(error) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        warn!(%error, "cannot delete old journal entries; the checkpoint grows until that works again");
                    }
                    break;
                }
            }
        }
    }
}

/// A process that dies while writing to a folder leaves `NAME#1` behind, which the store can neither list nor delete.
/// Such a file at the number of our own epoch entry may still be in use, and is left for the next driver.
fn remove_unfinished_writes(folder: PathBuf, epoch_entry: u64) {
    for file in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = file.file_name();
        let number = name.to_str().and_then(|name| number_of(name.split_once('#')?.0));
        if number.is_some_and(|number| number < epoch_entry) {
            std::fs::remove_file(file.path()).ok();
        }
    }
}
