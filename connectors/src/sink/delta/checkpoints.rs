//! When a checkpoint of the log is written. Its cost grows with the table, so it runs beside the commits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::time::timeout;

use super::head::LogHead;
use super::kernel;
use crate::sink::staged::folder::Folder;

/// The pause after a checkpoint, in multiples of what it took.
const REST: u32 = 10;
/// After this many intervals a checkpoint is overdue, and there is no pause. Each commit makes the next checkpoint
/// slower, so pauses alone would grow without end.
const OVERDUE_INTERVALS: u64 = 4;
/// How long each commit waits for the running checkpoint while the next is overdue.
const COMMIT_DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Checkpoints {
    /// When the running checkpoint began, and a channel that gives how long it took.
    running: Option<(Instant, oneshot::Receiver<Duration>)>,
    rests_until: Option<Instant>,
}

impl Checkpoints {
    /// Starts a checkpoint, if one is due.
    pub async fn after_commit(&mut self, head: &mut LogHead, folder: &Arc<Folder>) {
        let is_overdue = head.version - head.checkpointed >= head.checkpoint_interval.saturating_mul(OVERDUE_INTERVALS);
        if let Some((began, answer)) = &mut self.running {
            if answer.is_empty() && !is_overdue {
                return;
            }
            let Ok(took) = timeout(COMMIT_DELAY, answer).await else { return };
            self.rests_until = took.ok().map(|took| *began + took * (1 + REST));
            self.running = None;
        }
        let has_rested = self.rests_until.is_none_or(|instant| instant <= Instant::now());
        if is_overdue || (head.needs_checkpoint() && has_rested) {
            head.checkpointed = head.version;
            self.running = Some((Instant::now(), kernel::checkpoint(folder.clone())));
        }
    }
}
