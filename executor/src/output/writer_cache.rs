//! The sink writers that stay open between batches.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tranche_common::{Epoch, Lease, OutputId, WriterId};
use tranche_connectors::sink::LaneWriter;

/// A writer unused for this long has probably lost its lane, and its connection may have been closed.
const IDLE_TIME: Duration = Duration::from_secs(240);

pub type WriterKey = (OutputId, WriterId);
/// The driver's word that this executor holds a writer.
pub type Grant = (Epoch, Lease);

/// Writers whose last batch committed, or had nothing to commit.
#[derive(Default)]
pub struct WriterCache(Mutex<Vec<IdleWriter>>);

struct IdleWriter {
    key: WriterKey,
    grant: Grant,
    since: Instant,
    writer: Box<dyn LaneWriter>,
}

impl WriterCache {
    /// Under another grant, someone else may have written meanwhile, so the writer's marker cannot be trusted.
    pub(super) fn take(&self, key: WriterKey, grant: Grant) -> Option<(Box<dyn LaneWriter>, Instant)> {
        let is_fresh = |idle: &IdleWriter| idle.since.elapsed() < IDLE_TIME;
        let removed: Vec<_> = self.0.lock().extract_if(.., |idle| idle.key == key || !is_fresh(idle)).collect();
        let mut usable = removed.into_iter().filter(|idle| is_fresh(idle) && idle.writer.is_reusable());
        usable.find(|idle| (idle.key, idle.grant) == (key, grant)).map(|idle| (idle.writer, idle.since))
    }

    /// `since` is when the writer last spoke to its sink.
    pub(super) fn put(&self, key: WriterKey, grant: Grant, writer: Box<dyn LaneWriter>, since: Instant) {
        self.0.lock().push(IdleWriter { key, grant, since, writer });
    }
}
