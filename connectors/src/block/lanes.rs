//! Thirty-two or sixty-four bytes compared at once, with the widest instructions that the processor has.

use super::{Block, WIDTH};

pub(crate) const LANES: usize = 32;

/// A set of instructions. Having a value of the type proves that the processor has them. Each test gives a mask whose
/// bit `n` speaks of byte `n`.
pub(crate) trait Lanes: Copy {
    /// Runs `work`, compiled for these instructions as far as it is inlined.
    fn enable<T>(self, work: impl FnOnce() -> T) -> T;

    fn equals(self, bytes: &[u8; LANES], other: &[u8; LANES]) -> u32;

    fn json_specials(self, bytes: &[u8; LANES]) -> u32;

    fn json_specials_and_non_ascii(self, bytes: &[u8; LANES]) -> u32;

    #[inline(always)]
    fn double_json_specials(self, bytes: &[u8; 2 * LANES]) -> u64 {
        let (halves, _) = bytes.as_chunks();
        u64::from(self.json_specials(&halves[0])) | u64::from(self.json_specials(&halves[1])) << LANES
    }

    #[inline(always)]
    fn double_json_specials_and_non_ascii(self, bytes: &[u8; 2 * LANES]) -> u64 {
        let (halves, _) = bytes.as_chunks();
        u64::from(self.json_specials_and_non_ascii(&halves[0]))
            | u64::from(self.json_specials_and_non_ascii(&halves[1])) << LANES
    }
}

/// Two blocks, which every processor has.
#[derive(Clone, Copy)]
pub(crate) struct Baseline;

#[inline(always)]
fn halves(bytes: &[u8; LANES]) -> [Block; 2] {
    [Block::at(bytes, 0), Block::at(bytes, WIDTH)]
}

impl Lanes for Baseline {
    #[inline(never)]
    fn enable<T>(self, work: impl FnOnce() -> T) -> T {
        work()
    }

    #[inline(always)]
    fn equals(self, bytes: &[u8; LANES], other: &[u8; LANES]) -> u32 {
        let ([low, high], [other_low, other_high]) = (halves(bytes), halves(other));
        low.equals(other_low) | high.equals(other_high) << WIDTH
    }

    #[inline(always)]
    fn json_specials(self, bytes: &[u8; LANES]) -> u32 {
        let [low, high] = halves(bytes);
        low.json_specials() | high.json_specials() << WIDTH
    }

    #[inline(always)]
    fn json_specials_and_non_ascii(self, bytes: &[u8; LANES]) -> u32 {
        let [low, high] = halves(bytes);
        low.json_specials_and_non_ascii() | high.json_specials_and_non_ascii() << WIDTH
    }
}
