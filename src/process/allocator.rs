//! mimalloc's settings. Its `MIMALLOC_*` variables override them.

use std::ffi::c_long;
use std::sync::Once;
use std::time::Duration;

use mimalloc::sys::{mi_collect, mi_option_purge_delay, mi_option_set_default};
use nix::unistd::{SysconfVar, sysconf};

/// Arenas wait four times this long. At the default of a second, what one batch frees still counts towards the peak
/// of the next few.
const PURGE_DELAY_MILLIS: c_long = 100;
/// About the fastest that one slot takes fresh pages.
const BYTES_A_MILLISECOND: u64 = 2 << 20;
/// Between looks at a process that is near its limit and does not grow.
const QUIET_PAUSE: Duration = Duration::from_millis(16);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub fn return_memory_sooner() {
    // SAFETY: mimalloc's options are atomic, and mimalloc reads this option afresh whenever it schedules a purge.
    unsafe { mi_option_set_default(mi_option_purge_delay, PURGE_DELAY_MILLIS) };
}

/// Whenever the process holds more than `most` bytes, returns at once what is waiting out that delay. State that goes in
/// passes frees more in that time than a small `--memory` has, and to have no delay at all would halve its speed.
pub fn return_memory_above(most: u64, slots: u32) {
    static STARTED: Once = Once::new();
    let watch = move || {
        let (mut before, mut least_pause) = (0, Duration::ZERO);
        while let Some(bytes) = resident_bytes() {
            if bytes > most {
                // SAFETY: any thread may call this at any time.
                unsafe { mi_collect(true) };
            }
            let has_changed = std::mem::replace(&mut before, bytes) != bytes;
            least_pause = if has_changed { Duration::from_millis(1) } else { (least_pause * 2).min(QUIET_PAUSE) };
            let to_fill = Duration::from_millis(most.saturating_sub(bytes) / BYTES_A_MILLISECOND / u64::from(slots));
            std::thread::sleep(to_fill.clamp(least_pause, LONGEST_PAUSE));
        }
    };
    STARTED.call_once(|| {
        if let Err(error) = std::thread::Builder::new().name("memory".into()).spawn(watch) {
            tracing::warn!(%error, "freed memory may count against --memory for a moment");
        }
    });
}

fn resident_bytes() -> Option<u64> {
    let pages: u64 = std::fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * sysconf(SysconfVar::PAGE_SIZE).ok()?? as u64)
}
