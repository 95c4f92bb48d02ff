//! What a cut reads and writes.

/// The bytes that are searched at once: one for each bit of a mask.
pub(super) const STRETCH: usize = 64;

pub(super) struct Pieces {
    pub views: Vec<u128>,
    /// Whether any piece points into a buffer.
    pub has_long: bool,
}

/// What is left to cut of one row.
#[derive(Clone, Copy)]
pub(super) struct Text<'a> {
    /// It may run on around the text, so that most pieces can be read as one number.
    pub buffer: &'a [u8],
    pub buffer_index: u32,
    pub from: usize,
    pub until: usize,
}

impl<'a> Text<'a> {
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        &self.buffer[self.from..self.until]
    }
}
