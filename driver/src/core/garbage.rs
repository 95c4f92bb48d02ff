//! Deletes state files and table versions that nothing needs.
//!
//! A file goes only after a journal write that was begun once the file was known. That write proves that no later
//! driver existed, so the file is not a successor's. A listed file also outlives the batch that was pending when it
//! was listed, because a marker may yet name it as that batch's winner.

use std::collections::BTreeSet;
use std::time::Duration;

use tranche_common::{BatchId, Result};

use super::outbox::Outbox;
use super::{Command, Core};

/// Between listings while batches commit. It catches what a lost executor wrote late.
const LISTING_PERIOD: Duration = Duration::from_secs(600);
const LEAST_LISTING_GAP: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(super) struct Garbage {
    /// Files that the working checkpoint has stopped naming.
    pub replaced: Vec<String>,
    /// A listing, and the batch that was pending when it ended.
    listed: Option<(Vec<String>, Option<BatchId>)>,
    is_listing: bool,
    last_listing: Duration,
    has_losers: bool,
}

impl Garbage {
    pub fn list(&mut self, out: &mut Outbox) {
        if !self.is_listing {
            (self.is_listing, self.has_losers, self.last_listing) = (true, false, out.now.steady);
            out.send(Command::ListFiles);
        }
    }

    /// A batch of a job that keeps files has ended.
    pub fn after_batch(&mut self, had_setback: bool, out: &mut Outbox) {
        self.has_losers |= had_setback;
        if out.since(self.last_listing) >= if self.has_losers { LEAST_LISTING_GAP } else { LISTING_PERIOD } {
            self.list(out);
        }
    }
}

impl Core {
    pub(super) fn on_files_listed(&mut self, result: Result<Vec<String>>) {
        self.garbage.is_listing = false;
        match result {
            Ok(paths) => self.garbage.listed = Some((paths, self.pending_batch())),
            Err(error) => {
                self.garbage.has_losers = true;
                self.out.fault(format!("cannot list the checkpoint's files: {}", error.message));
            }
        }
    }

    /// What may be deleted once the working checkpoint, as it is now, is durable.
    pub(super) fn take_garbage(&mut self) -> Vec<String> {
        let mut paths = std::mem::take(&mut self.garbage.replaced);
        let pending = self.pending_batch();
        let is_ripe = |(_, then_pending): &mut (_, Option<BatchId>)| then_pending.is_none() || *then_pending != pending;
        paths.extend(self.garbage.listed.take_if(is_ripe).into_iter().flat_map(|(listed, _)| listed));
        if paths.is_empty() {
            return paths;
        }

        let mut needed: BTreeSet<&str> = self.tables.paths().chain(self.compactor.output_paths()).collect();
        needed.extend(self.working.state.iter().flat_map(|state| &state.manifest.files).map(|file| file.path.as_str()));
        if let Some(pending) = &self.working.pending {
            needed.extend(pending.plan.tables.values().map(String::as_str));
            let deltas = pending.finished.iter().filter_map(|(_, report)| report.state.as_ref()?.delta.as_ref());
            needed.extend(deltas.map(|delta| delta.path.as_str()));
        }
        paths.retain(|path| !needed.contains(path.as_str()));
        paths
    }

    fn pending_batch(&self) -> Option<BatchId> {
        self.working.pending.as_ref().map(|pending| pending.plan.batch)
    }
}
