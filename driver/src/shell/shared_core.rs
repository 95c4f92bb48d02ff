//! The core, shared between the event loop and the monitor.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;
use tranche_common::{Result, Timestamp};

use crate::core::{Core, Now, Setup};

/// A core and its steady clock. The monitor asks the core for its status between two events.
#[derive(Clone)]
pub(crate) struct SharedCore {
    core: Arc<Mutex<Core>>,
    origin: Instant,
}

impl SharedCore {
    pub fn new(setup: Setup) -> Result<Self> {
        let core = Core::new(setup, Now { steady: Duration::ZERO, wall: Timestamp::now() })?;
        Ok(Self { core: Arc::new(Mutex::new(core)), origin: Instant::now() })
    }

    pub fn lock(&self) -> MutexGuard<'_, Core> {
        self.core.lock()
    }

    pub fn now(&self) -> Now {
        Now { steady: self.origin.elapsed(), wall: Timestamp::now() }
    }

    /// When the core next wants `handle_timeout`.
    pub fn deadline(&self) -> Option<Instant> {
        self.lock().poll_deadline().and_then(|due| self.origin.checked_add(due))
    }
}
