//! A view of a driver from outside, for the page, the metrics and the probes.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::core::{Health, ProgressRecord, Status};
use crate::shell::SharedCore;
use crate::waits::Waits;

const BATCHES_KEPT: usize = 300;
/// Over all kept batches, so that a job of many partitions keeps fewer.
const ROWS_KEPT: usize = 50_000;

#[derive(Clone, Default)]
pub struct Monitor {
    pub(crate) waits: Waits,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    /// Until there is a core to ask.
    before_reign: Status,
    core: Option<SharedCore>,
    has_stopped: bool,
    batches: VecDeque<Arc<ProgressRecord>>,
    rows: usize,
}

impl Monitor {
    /// This is the active driver, its start positions are in the journal, and its sinks agree with that.
    pub fn is_ready(&self) -> bool {
        let seen = self.seen.lock();
        !seen.has_stopped && seen.core.as_ref().is_some_and(|core| core.lock().is_ready())
    }

    pub fn status(&self) -> Status {
        let (mut status, core) = {
            let seen = self.seen.lock();
            (seen.before_reign.clone(), seen.core.clone())
        };
        if let Some(core) = core {
            status = core.lock().status(core.now());
        }
        match (self.waits.gravest(), status.health) {
            (None, _) | (_, Health::Stopping) | (Some((_, false)), Health::Waiting | Health::Degraded) => {}
            (Some((sentence, is_blocking)), _) => {
                status.health = if is_blocking { Health::Waiting } else { Health::Degraded };
                status.summary = sentence;
            }
        }
        status
    }

    /// The latest, oldest first.
    pub fn batches(&self) -> Vec<Arc<ProgressRecord>> {
        self.seen.lock().batches.iter().cloned().collect()
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.seen.lock().before_reign);
    }

    pub(crate) fn follow(&self, core: SharedCore) {
        self.seen.lock().core = Some(core);
    }

    pub(crate) fn note_stop(&self) {
        self.seen.lock().has_stopped = true;
    }

    pub(crate) fn record(&self, batch: Arc<ProgressRecord>) {
        let rows = |batch: &ProgressRecord| batch.tasks.len() + batch.lanes.len();
        let mut seen = self.seen.lock();
        seen.rows += rows(&batch);
        seen.batches.push_back(batch);
        while seen.batches.len() > BATCHES_KEPT || (seen.rows > ROWS_KEPT && seen.batches.len() > 1) {
            seen.rows -= seen.batches.pop_front().map_or(0, |oldest| rows(&oldest));
        }
    }
}
