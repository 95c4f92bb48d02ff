//! A view of a driver from outside, for the page, the metrics and the probes.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::core::{Health, ProgressRecord, Status};
use crate::shell::outages::Outages;
use crate::shell::shared_core::SharedCore;

const BATCHES_KEPT: usize = 300;
/// Over all kept batches, so that a job of many partitions keeps fewer.
const ROWS_KEPT: usize = 50_000;

#[derive(Clone, Default)]
pub struct Monitor {
    outages: Outages,
    state: Arc<Mutex<MonitorState>>,
}

#[derive(Default)]
struct MonitorState {
    /// The status until there is a core to ask.
    before_takeover: Status,
    core: Option<SharedCore>,
    has_stopped: bool,
    batches: VecDeque<Arc<ProgressRecord>>,
    rows: usize,
}

impl Monitor {
    /// Whether this driver is active, its start positions are in the journal, and its sinks agree with that.
    pub fn is_ready(&self) -> bool {
        let state = self.state.lock();
        !state.has_stopped && state.core.as_ref().is_some_and(|core| core.lock().is_ready())
    }

    pub fn status(&self) -> Status {
        let (mut status, core) = {
            let state = self.state.lock();
            (state.before_takeover.clone(), state.core.clone())
        };
        if let Some(core) = core {
            status = core.lock().status(core.now());
        }
        match (self.outages.worst(), status.health) {
            (None, _) | (_, Health::Stopping) | (Some((_, false)), Health::Waiting | Health::Degraded) => {}
            (Some((sentence, is_blocking)), _) => {
                status.health = if is_blocking { Health::Waiting } else { Health::Degraded };
                status.summary = sentence;
            }
        }
        if let Some((words, tone)) = status.health.headline() {
            (status.headline, status.tone) = (words.to_owned(), tone);
        }
        status
    }

    /// The latest batches, oldest first.
    pub fn batches(&self) -> Vec<Arc<ProgressRecord>> {
        self.state.lock().batches.iter().cloned().collect()
    }

    pub(crate) fn outages(&self) -> &Outages {
        &self.outages
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.state.lock().before_takeover);
    }

    pub(crate) fn follow(&self, core: SharedCore) {
        self.state.lock().core = Some(core);
    }

    pub(crate) fn note_stop(&self) {
        self.state.lock().has_stopped = true;
    }

    pub(crate) fn record(&self, batch: Arc<ProgressRecord>) {
        let rows = |batch: &ProgressRecord| batch.tasks.len() + batch.lanes.len();
        let mut state = self.state.lock();
        state.rows += rows(&batch);
        state.batches.push_back(batch);
        while state.batches.len() > BATCHES_KEPT || (state.rows > ROWS_KEPT && state.batches.len() > 1) {
            state.rows -= state.batches.pop_front().map_or(0, |oldest| rows(&oldest));
        }
    }
}
