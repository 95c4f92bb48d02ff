//! Counts what the current thread allocates, so that tests which run side by side do not disturb each other.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub allocations: usize,
    pub total_bytes: usize,
    pub peak_bytes: usize,
    live_bytes: usize,
}

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(Usage { allocations: 0, total_bytes: 0, peak_bytes: 0, live_bytes: 0 }) };
}

/// Gives the usage since the last call.
pub fn take() -> Usage {
    USAGE.take()
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let mut usage = USAGE.get();
        usage.allocations += 1;
        usage.total_bytes += layout.size();
        usage.live_bytes += layout.size();
        usage.peak_bytes = usage.peak_bytes.max(usage.live_bytes);
        USAGE.set(usage);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        let usage = USAGE.get();
        USAGE.set(Usage { live_bytes: usage.live_bytes.saturating_sub(layout.size()), ..usage });
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}
