//! mimalloc's settings. Its `MIMALLOC_*` variables override them.

use std::ffi::c_long;

use mimalloc::sys::{mi_option_purge_delay, mi_option_set_default};

/// Arenas wait four times this long. At the default of a second, what one batch frees still counts towards the peak
/// of the next few.
const PURGE_DELAY_MILLIS: c_long = 100;

pub fn return_memory_sooner() {
    // SAFETY: mimalloc's options are atomic, and mimalloc reads this option afresh whenever it schedules a purge.
    unsafe { mi_option_set_default(mi_option_purge_delay, PURGE_DELAY_MILLIS) };
}
