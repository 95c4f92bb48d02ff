//! Protobuf's fields as they lie on the wire, with no schema.

use crate::decode::binary::ByteCursor;
use crate::decode::fault::{DecodeFault, DecodeResult};
use crate::limits::MAX_RECORD_DEPTH;

const END_OF_GROUP: u64 = 4;

#[derive(Clone, Copy)]
pub(super) enum WireValue<'a> {
    Varint(u64),
    Fixed64(u64),
    Fixed32(u32),
    /// With a length, or the inside of a group.
    Bytes(&'a [u8]),
    /// What an absent field of any type reads as.
    Zero,
}

pub(super) fn is_well_formed(bytes: &[u8]) -> bool {
    each_field(bytes, |_, _| Ok(())).is_ok()
}

/// Fields 1 to `N` of a well-known message.
pub(super) fn first_fields<const N: usize>(message: WireValue<'_>) -> DecodeResult<[WireValue<'_>; N]> {
    let mut fields = [WireValue::Zero; N];
    each_field(message.bytes()?, |number, wire| {
        if let Some(field) = fields.get_mut(number as usize - 1) {
            *field = wire;
        }
        Ok(())
    })?;
    Ok(fields)
}

#[inline(always)]
pub(super) fn each_field<'a>(
    bytes: &'a [u8],
    mut read: impl FnMut(u32, WireValue<'a>) -> DecodeResult,
) -> DecodeResult {
    let mut input = ByteCursor::new(bytes);
    while !input.rest().is_empty() {
        let tag = input.varint()?;
        let number = u32::try_from(tag).ok().map(|tag| tag >> 3).filter(|&number| number != 0);
        let number =
            number.ok_or_else(|| DecodeFault::new(format_args!("it is not Protobuf: no field has the tag {tag}")))?;
        read(number, read_wire(&mut input, tag, 0)?)?;
    }
    Ok(())
}

/// `depth` counts groups, the only nesting that is followed without a column to bound it.
#[inline(always)]
pub(super) fn read_wire<'a>(input: &mut ByteCursor<'a>, tag: u64, depth: usize) -> DecodeResult<WireValue<'a>> {
    Ok(match tag & 7 {
        0 => WireValue::Varint(input.varint()?),
        1 => WireValue::Fixed64(u64::from_le_bytes(input.array()?)),
        2 => {
            let length = usize::try_from(input.varint()?).unwrap_or(usize::MAX);
            WireValue::Bytes(input.take(length)?)
        }
        3 => WireValue::Bytes(group(input, tag & !7 | END_OF_GROUP, depth + 1)?),
        5 => WireValue::Fixed32(u32::from_le_bytes(input.array()?)),
        other => return Err(DecodeFault::new(format_args!("it is not Protobuf: a field has wire type {other}"))),
    })
}

#[inline(never)]
fn group<'a>(input: &mut ByteCursor<'a>, end_tag: u64, depth: usize) -> DecodeResult<&'a [u8]> {
    if depth >= MAX_RECORD_DEPTH {
        return Err(DecodeFault::too_deep());
    }
    let start = input.rest();
    loop {
        let inside = &start[..start.len() - input.rest().len()];
        match input.varint()? {
            tag if tag == end_tag => return Ok(inside),
            tag => read_wire(input, tag, depth)?,
        };
    }
}

impl<'a> WireValue<'a> {
    pub(super) fn varint(self) -> DecodeResult<u64> {
        match self {
            Self::Varint(value) => Ok(value),
            other => other.zero(0),
        }
    }

    pub(super) fn fixed64(self) -> DecodeResult<u64> {
        match self {
            Self::Fixed64(value) => Ok(value),
            other => other.zero(0),
        }
    }

    pub(super) fn fixed32(self) -> DecodeResult<u32> {
        match self {
            Self::Fixed32(value) => Ok(value),
            other => other.zero(0),
        }
    }

    pub(super) fn bytes(self) -> DecodeResult<&'a [u8]> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            other => other.zero(&[][..]),
        }
    }

    fn zero<T>(self, zero: T) -> DecodeResult<T> {
        match self {
            Self::Zero => Ok(zero),
            _ => Err(DecodeFault::new("the field was written as another type than its schema declares")),
        }
    }
}
