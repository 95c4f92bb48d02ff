//! Decoding a response whose counts may be wrong.
//!
//! `kafka-protocol` makes room for an array before it reads it, so one damaged count would abort the process. A buffer
//! cannot tell a count from another integer, but it need not. A first pass lowers every integer that is too large to be
//! a count, to one that is still too large: a count then fails cheaply, and anything else leaves the layout as it was.
//! If that pass lowered something and succeeded all the same, a second one reads the true values.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::ByteBuf;
use tranche_common::{Error, Result};

/// Room for this many items does no harm, and most integers lie below it, so that one pass is usually enough.
const HARMLESS_COUNT: usize = 1 << 16;
const MAX_VARINT_BYTES: usize = 5;

pub(super) fn decode<T: Decodable>(bytes: &mut Bytes, version: i16) -> Result<T> {
    let undecodable = |error| Error::retry(format!("the answer cannot be decoded: {error}"));
    let mut bounded = BoundedBuf { bytes: bytes.clone(), varint_rest: None, has_lowered: false };
    let answer = T::decode(&mut bounded, version).map_err(undecodable)?;
    if bounded.has_lowered {
        return T::decode(bytes, version).map_err(undecodable);
    }
    *bytes = bounded.bytes;
    Ok(answer)
}

struct BoundedBuf {
    bytes: Bytes,
    /// The bits of a varint that have yet to be handed over.
    varint_rest: Option<u32>,
    has_lowered: bool,
}

impl BoundedBuf {
    fn lower(&mut self, number: u32) -> u32 {
        // An item takes at least a byte, and a compact count is one more than its items.
        let too_many = (self.bytes.len() + 2).max(HARMLESS_COUNT) as u32;
        self.has_lowered |= number > too_many;
        number.min(too_many)
    }

    fn varint(&mut self) -> Result<u32, TryGetError> {
        let mut number = 0;
        for place in 0..MAX_VARINT_BYTES {
            let byte = self.bytes.try_get_u8()?;
            number |= u32::from(byte & 0x7f) << (7 * place);
            if byte < 0x80 {
                break;
            }
        }
        Ok(number)
    }
}

impl Buf for BoundedBuf {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        let number = self.bytes.try_get_i32()?;
        Ok(u32::try_from(number).map_or(number, |number| self.lower(number).cast_signed()))
    }

    /// Only varints and booleans are read this way, and a boolean is a varint of one byte.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        let number = match self.varint_rest {
            Some(rest) => rest,
            None => self.varint().map(|number| self.lower(number))?,
        };
        self.varint_rest = (number >= 0x80).then_some(number >> 7);
        Ok(if number >= 0x80 { number as u8 | 0x80 } else { number as u8 })
    }
}

impl ByteBuf for BoundedBuf {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.split_to(size)
    }
}

#[cfg(test)]
mod tests;
