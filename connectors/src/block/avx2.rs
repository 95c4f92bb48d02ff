//! The lanes of x86-64 processors that have AVX2. AVX-512 is no faster, since most values fit one AVX2 register.

use std::arch::x86_64::{
    __m256i, _mm256_cmpeq_epi8, _mm256_cmpgt_epi8, _mm256_loadu_si256, _mm256_min_epu8, _mm256_movemask_epi8,
    _mm256_or_si256, _mm256_set1_epi8,
};

use super::{LANES, Lanes};

#[derive(Clone, Copy)]
pub(crate) struct Avx2(());

impl Avx2 {
    pub(crate) fn detect() -> Option<Self> {
        let has_bit_counts = is_x86_feature_detected!("bmi1") && is_x86_feature_detected!("bmi2");
        (is_x86_feature_detected!("avx2") && has_bit_counts).then_some(Self(()))
    }

    #[inline(always)]
    fn load(self, bytes: &[u8; LANES]) -> __m256i {
        // SAFETY: `self` proves AVX2. The array has thirty-two bytes, and this load needs no alignment.
        unsafe { _mm256_loadu_si256(bytes.as_ptr().cast()) }
    }

    /// Marks quotes, backslashes and the bytes that are set in `others`.
    #[inline(always)]
    fn quotes_and_backslashes(self, bytes: __m256i, others: __m256i) -> u32 {
        // SAFETY: `self` proves AVX2.
        unsafe {
            let quotes = _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(b'"' as i8));
            let backslashes = _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(b'\\' as i8));
            _mm256_movemask_epi8(_mm256_or_si256(_mm256_or_si256(quotes, backslashes), others)) as u32
        }
    }
}

impl Lanes for Avx2 {
    #[inline(always)]
    fn enable<T>(self, work: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx2,bmi1,bmi2")]
        fn enabled<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: `detect` found these features.
        unsafe { enabled(work) }
    }

    #[inline(always)]
    fn equals(self, bytes: &[u8; LANES], other: &[u8; LANES]) -> u32 {
        // SAFETY: `self` proves AVX2.
        unsafe { _mm256_movemask_epi8(_mm256_cmpeq_epi8(self.load(bytes), self.load(other))) as u32 }
    }

    #[inline(always)]
    fn json_specials(self, bytes: &[u8; LANES]) -> u32 {
        let bytes = self.load(bytes);
        // SAFETY: `self` proves AVX2.
        let controls = unsafe { _mm256_cmpeq_epi8(_mm256_min_epu8(bytes, _mm256_set1_epi8(0x1F)), bytes) };
        self.quotes_and_backslashes(bytes, controls)
    }

    #[inline(always)]
    fn json_specials_and_non_ascii(self, bytes: &[u8; LANES]) -> u32 {
        let bytes = self.load(bytes);
        // SAFETY: `self` proves AVX2. The comparison is signed, so it also finds the bytes from 0x80 up.
        let unprintable = unsafe { _mm256_cmpgt_epi8(_mm256_set1_epi8(0x20), bytes) };
        self.quotes_and_backslashes(bytes, unprintable)
    }
}
