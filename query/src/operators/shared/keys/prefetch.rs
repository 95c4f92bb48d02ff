//! A hint to the CPU, for which the standard library has no stable call.

/// Starts to bring what is at `address` into the cache, and does not wait for it.
#[inline]
pub(super) fn prefetch<T>(address: *const T) {
    cfg_select! {
        target_arch = "x86_64" => {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            // SAFETY: every x86-64 CPU has the instruction, and it faults on no address.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        }
        target_arch = "aarch64" => {
            use std::arch::asm;
            // SAFETY: the instruction changes nothing, and faults on no address.
            unsafe { asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) }
        }
        _ => {
            let _ = address;
        }
    }
}
