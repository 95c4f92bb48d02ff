//! A block in a NEON register.

use std::arch::aarch64::{
    uint8x16_t, vaddvq_u16, vandq_u8, vceqq_u8, vcgtq_u8, vcltq_s8, vdupq_n_s8, vdupq_n_u8, vextq_u8, vld1q_u8,
    vorrq_u8, vreinterpretq_s8_u8, vreinterpretq_u16_u8, vsubq_u8, vzip1q_u8,
};

#[derive(Clone, Copy)]
pub(crate) struct Block(uint8x16_t);

impl Block {
    #[inline(always)]
    pub(crate) fn new(bytes: [u8; 16]) -> Self {
        // SAFETY: the array has sixteen bytes, and this load needs no alignment.
        Self(unsafe { vld1q_u8(bytes.as_ptr()) })
    }

    #[inline(always)]
    pub(crate) fn equals(self, other: Self) -> u32 {
        // SAFETY: this module is compiled only for targets with NEON.
        gather(unsafe { vceqq_u8(self.0, other.0) })
    }

    #[inline(always)]
    pub(crate) fn non_ascii(self) -> u32 {
        // SAFETY: this module is compiled only for targets with NEON.
        gather(unsafe { vcgtq_u8(self.0, vdupq_n_u8(0x7F)) })
    }

    #[inline(always)]
    pub(crate) fn non_digits(self) -> u32 {
        // SAFETY: this module is compiled only for targets with NEON.
        gather(unsafe { vcgtq_u8(vsubq_u8(self.0, vdupq_n_u8(b'0')), vdupq_n_u8(9)) })
    }

    #[inline(always)]
    pub(crate) fn json_specials_and_non_ascii(self) -> u32 {
        // SAFETY: this module is compiled only for targets with NEON.
        gather(unsafe {
            let (quotes, backslashes) = (vceqq_u8(self.0, vdupq_n_u8(b'"')), vceqq_u8(self.0, vdupq_n_u8(b'\\')));
            // The comparison is signed, so it also finds the bytes from 0x80 up.
            let unprintable = vcltq_s8(vreinterpretq_s8_u8(self.0), vdupq_n_s8(0x20));
            vorrq_u8(vorrq_u8(quotes, backslashes), unprintable)
        })
    }
}

/// NEON has no instruction for a bit from each byte. So each flag keeps its own bit, and the pairs are summed.
#[inline(always)]
fn gather(flags: uint8x16_t) -> u32 {
    let bits = Block::new([1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128]);
    // SAFETY: this module is compiled only for targets with NEON.
    unsafe {
        let kept = vandq_u8(flags, bits.0);
        vaddvq_u16(vreinterpretq_u16_u8(vzip1q_u8(kept, vextq_u8::<8>(kept, kept)))).into()
    }
}
