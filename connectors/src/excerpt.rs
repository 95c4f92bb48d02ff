//! Bytes from outside, as a message may quote them.

/// The start of a value, safe to print and to store in any sink.
pub(crate) fn excerpt(value: &[u8]) -> String {
    const LENGTH: usize = 48;
    let start = String::from_utf8_lossy(&value[..value.len().min(LENGTH)]);
    format!("{start:?}{}", if value.len() > LENGTH { "..." } else { "" })
}
