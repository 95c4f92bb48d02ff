//! The next journal entry, and whether it has to be written.

use std::ops::Deref;
use std::sync::Arc;

use super::Checkpoint;

/// Valid between any two steps of the core.
#[derive(Debug)]
pub struct WorkingCheckpoint {
    checkpoint: Checkpoint,
    is_dirty: bool,
}

impl WorkingCheckpoint {
    pub fn new(mut durable: Checkpoint) -> Self {
        durable.share_names();
        Self { checkpoint: durable, is_dirty: false }
    }

    /// Lends the checkpoint for a change that must be written even if no batch follows.
    pub fn edit(&mut self) -> &mut Checkpoint {
        self.is_dirty = true;
        &mut self.checkpoint
    }

    /// Lends the checkpoint for a change that is safe to lose. The change goes with the next entry, so that an idle job
    /// writes nothing.
    pub fn edit_lazily(&mut self) -> &mut Checkpoint {
        &mut self.checkpoint
    }

    pub fn is_dirty(&self) -> bool {
        self.is_dirty
    }

    /// A copy, which the caller must write to the journal.
    pub fn take_entry(&mut self) -> Arc<Checkpoint> {
        self.is_dirty = false;
        Arc::new(self.checkpoint.clone())
    }
}

impl Deref for WorkingCheckpoint {
    type Target = Checkpoint;

    fn deref(&self) -> &Checkpoint {
        &self.checkpoint
    }
}
