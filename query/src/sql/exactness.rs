//! What is known of a DOUBLE that stands for an exact number.

#[derive(Clone, Copy, Debug)]
pub(crate) struct Exact {
    /// The number's places, unless they may have no end, as a quotient's may.
    pub scale: Option<u8>,
    /// If false, the number is made of literals and integers alone, and is exact only once it meets a DECIMAL or is
    /// rounded.
    pub has_decimal: bool,
    /// The number was added up in floating point, and may be off in places that its terms do not have.
    pub is_sum: bool,
}

impl Exact {
    pub fn or(self, other: Self) -> Self {
        let scale = self.scale.zip(other.scale).map(|(one, other)| one.max(other));
        Self { scale, has_decimal: self.has_decimal || other.has_decimal, is_sum: false }
    }
}
