//! Why one record does not decode.

use std::fmt;

use crate::excerpt::excerpt;

pub(crate) type DecodeResult<T = ()> = Result<T, DecodeFault>;

/// Boxed, so that a result fits in two registers on the hot path.
#[derive(Clone, Debug)]
pub(crate) struct DecodeFault(Box<Detail>);

#[derive(Clone, Debug)]
struct Detail {
    /// Such as `order.lines.price`. Empty if the whole record is at fault.
    column: String,
    cause: String,
    is_missing: bool,
}

impl DecodeFault {
    #[cold]
    #[inline(never)]
    pub(crate) fn new(cause: impl fmt::Display) -> Self {
        Self(Box::new(Detail { column: String::new(), cause: cause.to_string(), is_missing: false }))
    }

    /// A value that must be there is not, perhaps because the record has it under another name.
    #[cold]
    #[inline(never)]
    pub(crate) fn missing(cause: &str) -> Self {
        Self(Box::new(Detail { is_missing: true, ..*Self::new(cause).0 }))
    }

    pub(crate) fn is_missing(&self) -> bool {
        self.0.is_missing
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn too_deep() -> Self {
        Self::new(format_args!("it nests deeper than the limit of {} levels", crate::limits::MAX_RECORD_DEPTH))
    }

    /// Names the column, or the column around the one that is already named.
    #[cold]
    #[inline(never)]
    pub(crate) fn within(mut self, column: &str) -> Self {
        let separator = if self.0.column.is_empty() { "" } else { "." };
        self.0.column = format!("{}{separator}{}", column.escape_debug(), self.0.column);
        self
    }

    #[cold]
    pub(crate) fn hint(mut self, hint: impl fmt::Display) -> Self {
        self.0.cause = format!("{}; {hint}", self.0.cause);
        self
    }
}

impl fmt::Display for DecodeFault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.0.column.is_empty() {
            write!(out, "column {}: ", self.0.column)?;
        }
        out.write_str(&self.0.cause)
    }
}

#[inline]
pub(crate) fn utf8(bytes: &[u8]) -> DecodeResult<&str> {
    // Most strings are short and ASCII, and there the general check spends its time getting started.
    if bytes.is_ascii() {
        // SAFETY: ASCII is valid UTF-8.
        return Ok(unsafe { std::str::from_utf8_unchecked(bytes) });
    }
    simdutf8::basic::from_utf8(bytes)
        .map_err(|_| DecodeFault::new(format_args!("{} is not valid UTF-8", excerpt(bytes))))
}
