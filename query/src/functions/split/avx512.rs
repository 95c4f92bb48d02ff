//! Cuts a stretch of text into short pieces with AVX-512, four views at a time.

use std::arch::x86_64::*;

use arrow::array::MAX_INLINE_VIEW_LEN;

use super::text::{STRETCH, Text};

/// The first byte of each of the four views in a vector, and the bytes of their texts.
const LENGTH_BYTES: u64 = 0x0001_0001_0001_0001;
const TEXT_BYTES: u64 = 0xfff0_fff0_fff0_fff0;
/// Pieces that are written in one go, even if there are fewer: a loop over the true count would be mispredicted.
const ROUND: usize = 12;

pub(super) fn is_available() -> bool {
    is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512vbmi")
        && is_x86_feature_detected!("avx512vbmi2")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("popcnt")
}

/// As [`plain::cut`](super::plain::cut), but does nothing if a piece is too long to lie within its view.
#[inline]
#[target_feature(enable = "avx512bw,avx512vbmi,avx512vbmi2,bmi2,popcnt")]
pub(super) fn cut(text: Text, delimiter: u8, views: &mut Vec<u128>) -> Option<usize> {
    let bytes = text.bytes();
    let within = _bzhi_u64(u64::MAX, bytes.len().min(STRETCH) as u32);
    // SAFETY: only the bytes under the mask are read, and those are in `bytes`.
    let stretch = unsafe { _mm512_maskz_loadu_epi8(within, bytes.as_ptr().cast()) };
    let ends = _mm512_mask_cmpeq_epi8_mask(within, stretch, each(delimiter)) | within.wrapping_add(1);
    let count = ends.count_ones() as usize;

    let places = by_place(|place| place);
    let starts = _mm512_maskz_compress_epi8(ends << 1 | 1, places);
    let lengths = _mm512_sub_epi8(_mm512_maskz_compress_epi8(ends, places), starts);
    let long = _mm512_cmpgt_epu8_mask(lengths, each(MAX_INLINE_VIEW_LEN as u8));
    if count == 0 || _bzhi_u64(long, count as u32) != 0 {
        return None;
    }

    views.reserve(STRETCH + ROUND);
    let (mut piece, in_text) = (by_place(|place| place / 16), by_place(|place| (place % 16).wrapping_sub(4)));
    for round in views.spare_capacity_mut().as_chunks_mut::<ROUND>().0.iter_mut().take(count.div_ceil(ROUND)) {
        for four in round.as_chunks_mut::<4>().0 {
            let (start, length) = (_mm512_permutexvar_epi8(piece, starts), _mm512_permutexvar_epi8(piece, lengths));
            let is_text = _mm512_mask_cmplt_epu8_mask(TEXT_BYTES, in_text, length);
            let texts = _mm512_maskz_permutexvar_epi8(is_text, _mm512_add_epi8(start, in_text), stretch);
            // SAFETY: four views are as large as a vector.
            unsafe { _mm512_storeu_si512(four.as_mut_ptr().cast(), _mm512_mask_mov_epi8(texts, LENGTH_BYTES, length)) };
            piece = _mm512_add_epi8(piece, each(4));
        }
    }
    // SAFETY: there was room for all the rounds, and they wrote at least `count` views.
    unsafe { views.set_len(views.len() + count) };
    Some(text.from + STRETCH - ends.leading_zeros() as usize)
}

#[inline]
#[target_feature(enable = "avx512bw")]
fn each(byte: u8) -> __m512i {
    _mm512_set1_epi8(byte as i8)
}

#[inline]
#[target_feature(enable = "avx512bw")]
fn by_place(byte: impl Fn(u8) -> u8) -> __m512i {
    let bytes: [u8; 64] = std::array::from_fn(|place| byte(place as u8));
    // SAFETY: `bytes` is as large as a vector.
    unsafe { _mm512_loadu_si512(bytes.as_ptr().cast()) }
}
