//! Warnings whose cause comes back with every batch, refresh or reading of the job file.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

/// Logs `message`, unless this process has logged it before. It is remembered for good, so it must hold no row's value.
pub fn warn_once(message: String) {
    static GIVEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if GIVEN.lock().unwrap_or_else(PoisonError::into_inner).insert(message.clone()) {
        tracing::warn!("{message}");
    }
}
