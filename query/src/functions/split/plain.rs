//! Cuts a stretch of text into pieces, on any CPU.

use arrow::array::{MAX_INLINE_VIEW_LEN, make_view};

use super::text::{Pieces, STRETCH, Text};

/// The bytes of a view before its text.
const LEAD: usize = 4;
/// A stretch, and what is read around it to take each piece as one number.
const PADDED: usize = LEAD + STRETCH + 16;

/// By a short piece's length, the bits of a view that hold its text.
const TEXT_BITS: [u128; MAX_INLINE_VIEW_LEN as usize + 1] = {
    let (mut bits, mut length) = ([0; _], 0);
    while length < bits.len() {
        bits[length] = ((1 << (8 * length)) - 1) << (8 * LEAD);
        length += 1;
    }
    bits
};

/// Adds the pieces that end in the first [`STRETCH`] bytes of `text`, or one longer piece if none ends there.
/// Gives where the next starts.
#[inline]
pub(super) fn cut(text: Text, delimiter: u8, pieces: &mut Pieces) -> usize {
    let (bytes, mut copy) = (text.bytes(), None);
    let padded: &[u8; PADDED] =
        text.from.checked_sub(LEAD).and_then(|from| text.buffer[from..].first_chunk()).unwrap_or_else(|| {
            let (copy, length) = (copy.insert([0; PADDED]), bytes.len().min(STRETCH));
            copy[LEAD..][..length].copy_from_slice(&bytes[..length]);
            copy
        });
    let mut ends = places_of(delimiter, padded[LEAD..].first_chunk().expect("it is padded"));
    if bytes.len() < STRETCH {
        ends = ends & ((1 << bytes.len()) - 1) | 1 << bytes.len();
    } else if ends == 0 {
        let length = bytes.iter().position(|&byte| byte == delimiter).unwrap_or(bytes.len());
        pieces.has_long = true;
        pieces.views.push(make_view(&bytes[..length], text.buffer_index, text.from as u32));
        return text.from + length + 1;
    }
    let mut from = 0;
    pieces.views.extend((0..ends.count_ones()).map(|_| {
        let (start, until) = (from % STRETCH, ends.trailing_zeros() as usize);
        (from, ends) = (until + 1, ends & (ends - 1));
        // Arrow's `make_view` branches on the length, which words do not predict.
        let view = u128::from_le_bytes(*padded[start..].first_chunk().expect("it is padded"));
        match TEXT_BITS.get(until - start) {
            Some(bits) => view & bits | (until - start) as u128,
            None => {
                pieces.has_long = true;
                make_view(&bytes[start..until], text.buffer_index, (text.from + start) as u32)
            }
        }
    }));
    text.from + from
}

/// A bit for each `delimiter` among `bytes`. Words are too short for `memchr` to pay.
#[inline]
fn places_of(delimiter: u8, bytes: &[u8; STRETCH]) -> u64 {
    let words = bytes.as_chunks().0.iter().rev();
    cfg_select! {
        target_arch = "x86_64" => {
            use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8, _mm_set1_epi8};
            words.fold(0, |places, word: &[u8; 16]| {
                // SAFETY: every x86-64 CPU has SSE2, and the load is of `word` alone.
                let found = unsafe {
                    let word = _mm_loadu_si128(word.as_ptr().cast());
                    _mm_movemask_epi8(_mm_cmpeq_epi8(word, _mm_set1_epi8(delimiter as i8)))
                };
                places << 16 | found as u64
            })
        }
        _ => {
            const LOW_BITS: u64 = 0x7f7f_7f7f_7f7f_7f7f;
            /// Multiplying by this constant moves the lowest bit of each byte into the top byte.
            const GATHER: u64 = 0x0102_0408_1020_4080;
            words.fold(0, |places, &word| {
                let difference = u64::from_le_bytes(word) ^ u64::from_le_bytes([delimiter; 8]);
                let is_zero = !(((difference & LOW_BITS) + LOW_BITS) | difference | LOW_BITS) >> 7;
                places << 8 | is_zero.wrapping_mul(GATHER) >> 56
            })
        }
    }
}
