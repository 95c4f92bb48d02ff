//! Sixteen bytes compared at once. Each test gives a mask whose bit `n` speaks of byte `n`.
//!
//! Loads never leave their slice: past its end they read zeros. So no record can see its neighbour.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod lanes;
#[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
mod neon;

#[cfg(target_arch = "x86_64")]
pub(crate) use avx2::Avx2;
pub(crate) use lanes::{Baseline, LANES, Lanes};
#[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
pub(crate) use neon::Block;
#[cfg(not(any(
    target_arch = "x86_64",
    all(target_arch = "aarch64", target_feature = "neon", target_endian = "little")
)))]
pub(crate) use portable::Block;
#[cfg(target_arch = "x86_64")]
pub(crate) use sse2::Block;

pub(crate) const WIDTH: usize = 16;

impl Block {
    #[inline(always)]
    pub(crate) fn at(input: &[u8], at: usize) -> Self {
        match input.get(at..at + WIDTH).and_then(<[u8]>::first_chunk) {
            Some(bytes) => Self::new(*bytes),
            None => Self::new(padded_tail(input, at).to_le_bytes()),
        }
    }

    /// Quotes, backslashes and control characters: what a JSON string cannot hold as it is.
    #[inline(always)]
    pub(crate) fn json_specials(self) -> u32 {
        self.json_specials_and_non_ascii() & !self.non_ascii()
    }
}

/// The sixteen bytes at `at`, the first in the lowest place.
#[inline(always)]
pub(crate) fn wide_at(input: &[u8], at: usize) -> u128 {
    match input.get(at..at + WIDTH).and_then(<[u8]>::first_chunk) {
        Some(bytes) => u128::from_le_bytes(*bytes),
        None => padded_tail(input, at),
    }
}

/// The eight bytes at `at`, the first in the lowest place.
#[inline(always)]
pub(crate) fn word_at(input: &[u8], at: usize) -> u64 {
    match input.get(at..at + 8).and_then(<[u8]>::first_chunk) {
        Some(bytes) => u64::from_le_bytes(*bytes),
        None => padded_tail(input, at) as u64,
    }
}

#[inline]
fn padded_tail(input: &[u8], at: usize) -> u128 {
    let rest = input.get(at..).unwrap_or_default();
    match input.last_chunk() {
        Some(last) if !rest.is_empty() => u128::from_le_bytes(*last) >> (8 * (WIDTH - rest.len())),
        _ => rest.iter().rev().fold(0, |wide, &byte| wide << 8 | u128::from(byte)),
    }
}

#[cfg(target_arch = "x86_64")]
mod sse2 {
    use std::arch::x86_64::{
        __m128i, _mm_add_epi8, _mm_cmpeq_epi8, _mm_cmpgt_epi8, _mm_cmplt_epi8, _mm_loadu_si128, _mm_movemask_epi8,
        _mm_or_si128, _mm_set1_epi8,
    };

    #[derive(Clone, Copy)]
    pub(crate) struct Block(__m128i);

    impl Block {
        #[inline(always)]
        pub(crate) fn new(bytes: [u8; 16]) -> Self {
            // SAFETY: the array has sixteen bytes, and this load needs no alignment.
            Self(unsafe { _mm_loadu_si128(bytes.as_ptr().cast()) })
        }

        #[inline(always)]
        pub(crate) fn equals(self, other: Self) -> u32 {
            // SAFETY: every x86-64 processor has SSE2.
            unsafe { _mm_movemask_epi8(_mm_cmpeq_epi8(self.0, other.0)) as u32 }
        }

        #[inline(always)]
        pub(crate) fn non_ascii(self) -> u32 {
            // SAFETY: every x86-64 processor has SSE2.
            unsafe { _mm_movemask_epi8(self.0) as u32 }
        }

        #[inline(always)]
        pub(crate) fn non_digits(self) -> u32 {
            // SAFETY: every x86-64 processor has SSE2.
            unsafe {
                // Moves the digits to the ten lowest signed values.
                let shifted = _mm_add_epi8(self.0, _mm_set1_epi8((0x80 - b'0') as i8));
                _mm_movemask_epi8(_mm_cmpgt_epi8(shifted, _mm_set1_epi8(i8::MIN + 9))) as u32
            }
        }

        #[inline(always)]
        pub(crate) fn json_specials_and_non_ascii(self) -> u32 {
            // SAFETY: every x86-64 processor has SSE2.
            unsafe {
                let quotes = _mm_cmpeq_epi8(self.0, _mm_set1_epi8(b'"' as i8));
                let backslashes = _mm_cmpeq_epi8(self.0, _mm_set1_epi8(b'\\' as i8));
                // The comparison is signed, so it also finds the bytes from 0x80 up.
                let unprintable = _mm_cmplt_epi8(self.0, _mm_set1_epi8(0x20));
                _mm_movemask_epi8(_mm_or_si128(_mm_or_si128(quotes, backslashes), unprintable)) as u32
            }
        }
    }
}

#[cfg(any(
    test,
    not(any(target_arch = "x86_64", all(target_arch = "aarch64", target_feature = "neon", target_endian = "little")))
))]
mod portable {
    #[derive(Clone, Copy)]
    pub(crate) struct Block([u8; 16]);

    impl Block {
        #[inline(always)]
        pub(crate) fn new(bytes: [u8; 16]) -> Self {
            Self(bytes)
        }

        #[inline(always)]
        pub(crate) fn equals(self, other: Self) -> u32 {
            gather(std::array::from_fn(|index| self.0[index] == other.0[index]))
        }

        #[inline(always)]
        pub(crate) fn non_ascii(self) -> u32 {
            gather(self.0.map(|byte| !byte.is_ascii()))
        }

        #[inline(always)]
        pub(crate) fn non_digits(self) -> u32 {
            gather(self.0.map(|byte| !byte.is_ascii_digit()))
        }

        #[inline(always)]
        pub(crate) fn json_specials_and_non_ascii(self) -> u32 {
            gather(self.0.map(|byte| (byte == b'"') | (byte == b'\\') | ((byte as i8) < 0x20)))
        }
    }

    #[inline(always)]
    fn gather(flags: [bool; 16]) -> u32 {
        // The product's top byte collects the lowest bit of each of eight bytes.
        let pack = |half: u64| (half.wrapping_mul(0x0102_0408_1020_4080) >> 56) as u32;
        let wide = u128::from_le_bytes(flags.map(u8::from));
        pack(wide as u64) | pack((wide >> 64) as u64) << 8
    }
}

#[cfg(test)]
mod tests;
