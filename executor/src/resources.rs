//! What every job on an executor shares.

use std::path::Path;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;
use tranche_common::MemoryBudget;
use tranche_runtime::Extensions;

use crate::monitor::Monitor;
use crate::shuffle::{Inboxes, Peers};

pub struct ExecutorResources {
    pub slots: Semaphore,
    /// One permit: compactions take turns, so that they use one core and little memory.
    pub compaction_turn: Semaphore,
    /// One permit for every two slots.
    pub file_merge_turns: Semaphore,
    pub memory: MemoryBudget,
    /// How many bytes of shuffled rows a stateful lane can work on at once.
    pub lane_input_bytes: u64,
    pub rack: Option<String>,
    pub state_dir: Arc<Path>,
    pub inboxes: Arc<Inboxes>,
    pub peers: Arc<Peers>,
    pub extensions: Extensions,
    pub monitor: Monitor,
    /// Where all computing runs.
    pub compute: Handle,
    /// Lanes and compactions that have not ended, of any session.
    pub tasks: TaskTracker,
}
