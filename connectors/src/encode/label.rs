//! The names of a JSON object's members, written out once a batch.

use super::scalar;

const SHORT_LABEL_BYTES: usize = 32;

/// What stands before a member's value: `{"name":` for the first and `,"name":` for the others.
pub(super) struct Label {
    /// Padded to at least [`SHORT_LABEL_BYTES`].
    bytes: Vec<u8>,
    length: usize,
}

impl Label {
    pub(super) fn new(name: &str, index: usize) -> Self {
        let mut bytes = vec![if index == 0 { b'{' } else { b',' }];
        scalar::json_string(name.as_bytes(), &mut bytes);
        bytes.push(b':');
        let length = bytes.len();
        bytes.resize(length.max(SHORT_LABEL_BYTES), 0);
        Self { bytes, length }
    }

    #[inline(always)]
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        match <&[u8; SHORT_LABEL_BYTES]>::try_from(&self.bytes[..]) {
            Ok(short) => scalar::append_some(short, self.length, out),
            Err(_) => out.extend_from_slice(&self.bytes),
        }
    }
}
