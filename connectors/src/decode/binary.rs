//! What Avro's and Protobuf's encodings share.

use super::column::{Column, Kind};
use super::fault::{DecodeFault, DecodeResult};
use crate::block::{Block, WIDTH, word_at};

#[derive(Clone)]
pub(super) struct ByteCursor<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> ByteCursor<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    #[inline(always)]
    pub(super) fn rest(&self) -> &'a [u8] {
        &self.bytes[self.at..]
    }

    #[inline(always)]
    pub(super) fn take(&mut self, length: usize) -> DecodeResult<&'a [u8]> {
        let taken = self.rest().get(..length).ok_or_else(cut_short)?;
        self.at += length;
        Ok(taken)
    }

    #[inline(always)]
    pub(super) fn array<const N: usize>(&mut self) -> DecodeResult<[u8; N]> {
        let array = *self.rest().first_chunk().ok_or_else(cut_short)?;
        self.at += N;
        Ok(array)
    }

    /// Seven bits a byte, the lowest first. Past one byte there is no branch on the length, which varies at random.
    #[inline(always)]
    pub(super) fn varint(&mut self) -> DecodeResult<u64> {
        if let Some(&byte @ ..0x80) = self.bytes.get(self.at) {
            self.at += 1;
            return Ok(byte.into());
        }
        let word = word_at(self.bytes, self.at);
        let ends = !word & 0x8080_8080_8080_8080;
        let next = self.at + ends.trailing_zeros() as usize / 8 + 1;
        if ends == 0 || next > self.bytes.len() {
            return self.long_varint();
        }
        self.at = next;
        let sevens = word & (ends ^ (ends - 1)) & 0x7F7F_7F7F_7F7F_7F7F;
        let fourteens = (sevens & 0x007F_007F_007F_007F) | (sevens & 0x7F00_7F00_7F00_7F00) >> 1;
        let halves = (fourteens & 0x0000_3FFF_0000_3FFF) | (fourteens & 0x3FFF_0000_3FFF_0000) >> 2;
        Ok((halves & 0x0FFF_FFFF) | (halves >> 32) << 28)
    }

    #[inline(never)]
    fn long_varint(&mut self) -> DecodeResult<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            if shift == 63 && byte > 1 {
                break;
            }
            value |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(DecodeFault::new("an integer has more than 64 bits"))
    }

    /// Takes a string of `length` bytes into `column`. A short one in ASCII needs one test and one store.
    #[inline(always)]
    pub(super) fn push_string(&mut self, length: usize, column: &mut Column) -> DecodeResult {
        let start = self.at;
        let string = self.take(length)?;
        let ascii = (Block::at(self.bytes, start).non_ascii() | 1 << WIDTH).trailing_zeros() as usize;
        if column.kind != Kind::Text || length > ascii {
            return column.push_bytes(string);
        }
        // SAFETY: the string's bytes are all ASCII.
        unsafe { column.push_utf8(self.bytes, start..self.at) };
        Ok(())
    }
}

#[inline(always)]
pub(super) fn zigzag(encoded: u64) -> i64 {
    (encoded >> 1) as i64 ^ -((encoded & 1) as i64)
}

#[cold]
fn cut_short() -> DecodeFault {
    DecodeFault::new("the record ends in the middle of a value")
}
