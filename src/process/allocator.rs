//! mimalloc's settings. Its `MIMALLOC_*` variables override them.

use std::ffi::c_long;

use mimalloc::sys::{mi_collect, mi_option_purge_delay, mi_option_set_default};
use nix::unistd::{SysconfVar, sysconf};

/// Arenas wait four times this long. At the default of a second, what one batch frees still counts towards the peak
/// of the next few.
const PURGE_DELAY_MILLIS: c_long = 100;

pub fn return_memory_sooner() {
    // SAFETY: mimalloc's options are atomic, and mimalloc reads this option afresh whenever it schedules a purge.
    unsafe { mi_option_set_default(mi_option_purge_delay, PURGE_DELAY_MILLIS) };
}

/// Returns at once what is waiting out that delay, if the process holds more than `most` bytes. State that goes in
/// passes frees more in that time than a small `--memory` has, and to return everything at once would halve its speed.
pub fn return_memory_above(most: u64) {
    let status = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = status.split(' ').nth(1).and_then(|pages| pages.parse::<u64>().ok());
    let page_bytes = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().unwrap_or(0) as u64;
    if pages.is_some_and(|pages| pages * page_bytes > most) {
        // SAFETY: any thread may call this at any time.
        unsafe { mi_collect(true) };
    }
}
