//! Deletes state files and table versions that nothing needs.
//!
//! A file goes only after a journal write that was begun once the file was known. That write proves that no later
//! driver existed, so the file is not a successor's. A listed file also outlives the batch that was pending when it
//! was listed, because a marker may yet name it as that batch's winner.

use std::collections::BTreeSet;
use std::time::Duration;

use tranche_common::{BatchId, Result};

use crate::core::checkpoint::Checkpoint;
use crate::core::event::Command;
use crate::core::outbox::Outbox;

/// Between listings while batches commit. Such a listing catches what a lost executor wrote late.
const LISTING_PERIOD: Duration = Duration::from_secs(600);
const LEAST_LISTING_GAP: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct GarbageCollector {
    /// Files that the working checkpoint has stopped naming.
    retired: Vec<String>,
    /// A listing, and the batch that was pending when it ended.
    listed: Option<(Vec<String>, Option<BatchId>)>,
    is_listing: bool,
    last_listing: Duration,
    has_losers: bool,
}

impl GarbageCollector {
    pub fn retire(&mut self, paths: impl IntoIterator<Item = String>) {
        self.retired.extend(paths);
    }

    pub fn list(&mut self, out: &mut Outbox) {
        if !self.is_listing {
            (self.is_listing, self.has_losers, self.last_listing) = (true, false, out.now());
            out.send(Command::ListFiles);
        }
    }

    pub fn list_if_due(&mut self, may_have_losers: bool, out: &mut Outbox) {
        self.has_losers |= may_have_losers;
        if out.since(self.last_listing) >= if self.has_losers { LEAST_LISTING_GAP } else { LISTING_PERIOD } {
            self.list(out);
        }
    }

    pub fn on_listed(&mut self, result: Result<Vec<String>>, checkpoint: &Checkpoint, out: &mut Outbox) {
        self.is_listing = false;
        match result {
            Ok(paths) => self.listed = Some((paths, pending_batch(checkpoint))),
            Err(error) => {
                self.has_losers = true;
                out.fault(format!("cannot list the checkpoint's files: {}", error.message));
            }
        }
    }

    /// What may be deleted once `checkpoint` is durable. `in_use` has files that it does not name and may yet.
    pub fn take<'a>(&mut self, checkpoint: &'a Checkpoint, in_use: impl Iterator<Item = &'a str>) -> Vec<String> {
        let mut paths = std::mem::take(&mut self.retired);
        let pending = pending_batch(checkpoint);
        let is_ripe = |(_, then_pending): &mut (_, Option<BatchId>)| then_pending.is_none() || *then_pending != pending;
        paths.extend(self.listed.take_if(is_ripe).into_iter().flat_map(|(listed, _)| listed));
        if paths.is_empty() {
            return paths;
        }

        let mut needed: BTreeSet<&str> = in_use.collect();
        needed.extend(checkpoint.state.iter().flat_map(|state| &state.manifest.files).map(|file| file.path.as_str()));
        if let Some(pending) = &checkpoint.pending {
            needed.extend(pending.plan.tables.values().map(String::as_str));
            let deltas = pending.finished.iter().filter_map(|(_, report)| report.state.as_ref()?.delta.as_ref());
            needed.extend(deltas.map(|delta| delta.path.as_str()));
        }
        paths.retain(|path| !needed.contains(path.as_str()));
        paths
    }
}

fn pending_batch(checkpoint: &Checkpoint) -> Option<BatchId> {
    checkpoint.pending.as_ref().map(|pending| pending.plan.batch)
}
