//! The zigzag integers, and the byte strings led by them, that records are made of.

/// Bytes that are read from the front. Every method gives `None` where they are damaged or end too soon.
#[derive(Clone, Debug)]
pub(crate) struct VarintReader<'a>(&'a [u8]);

impl<'a> VarintReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    #[inline(always)]
    pub fn left(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    pub fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        let (taken, rest) = self.0.split_at_checked(count)?;
        self.0 = rest;
        Some(taken)
    }

    #[inline(always)]
    pub fn varint(&mut self) -> Option<i64> {
        let (value, length) = at(self.0, 0)?;
        self.0 = &self.0[length..];
        Some(value)
    }

    /// An integer that may not be negative.
    #[inline(always)]
    pub fn length(&mut self) -> Option<usize> {
        usize::try_from(self.varint()?).ok()
    }

    #[inline(always)]
    pub fn nullable_bytes(&mut self) -> Option<Option<&'a [u8]>> {
        match usize::try_from(self.varint()?) {
            Ok(length) => self.take(length).map(Some),
            Err(_) => Some(None),
        }
    }
}

/// The integer at `place`, and the place after it.
#[inline(always)]
pub(crate) fn at(bytes: &[u8], place: usize) -> Option<(i64, usize)> {
    let low = u64::from(*bytes.get(place)?);
    let (zigzag, next) = if low < 0x80 {
        (low, place + 1)
    } else {
        match u64::from(*bytes.get(place + 1)?) {
            high @ ..0x80 => (low & 0x7f | high << 7, place + 2),
            _ => long_varint(&bytes[place..]).map(|(zigzag, length)| (zigzag, place + length))?,
        }
    };
    Some(((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64), next))
}

#[cold]
fn long_varint(bytes: &[u8]) -> Option<(u64, usize)> {
    let mut value = 0;
    for (index, byte) in bytes.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            return Some((value, index + 1));
        }
    }
    None
}

#[inline]
pub(crate) fn put(out: &mut Vec<u8>, value: i64) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

#[inline]
pub(crate) fn put_nullable_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}
