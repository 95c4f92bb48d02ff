//! Many rows at once. Each method stops at the first value that it cannot take, and gives how many it took.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::{Column, MAX_INLINE_BYTES};

/// By a short string's length, the bits of its view that hold it.
static INLINE_MASKS: [u128; MAX_INLINE_BYTES + 1] = {
    let (mut masks, mut length) = ([0; MAX_INLINE_BYTES + 1], 0);
    while length <= MAX_INLINE_BYTES {
        masks[length] = ((1 << (8 * length)) - 1) << 32;
        length += 1;
    }
    masks
};

impl Column {
    /// Whether [`Self::try_push_plain`] takes any integer at all.
    pub(crate) fn takes_plain(&self) -> bool {
        !self.plain.is_empty()
    }

    /// Like [`Self::try_push_plain`].
    #[inline(never)]
    pub(crate) fn extend_plain<T>(&mut self, items: &[T], value: impl Fn(&T) -> Option<i64>) -> usize {
        let (least, most, factor) = (*self.plain.start(), *self.plain.end(), self.plain_factor);
        let taken = extend_while_some(&mut self.words, items, move |item, place| {
            let value = value(item).filter(|&value| least <= value && value <= most)?;
            Some(place.write(value * factor))
        });
        self.len += taken;
        taken
    }

    /// Appends values to a DOUBLE column.
    #[inline(never)]
    pub(crate) fn extend_doubles<T>(&mut self, items: &[T], value: impl Fn(&T) -> Option<f64>) -> usize {
        let taken = extend_while_some(&mut self.words, items, move |item, place| {
            Some(place.write(value(item)?.to_bits() as i64))
        });
        self.len += taken;
        taken
    }

    /// Like [`Self::push_utf8`].
    ///
    /// # Safety
    /// Each range that `text` gives must be valid UTF-8 in `input`.
    #[inline(never)]
    pub(crate) unsafe fn extend_utf8<T>(
        &mut self,
        input: &[u8],
        items: &[T],
        text: impl Fn(&T) -> Option<Range<usize>>,
    ) -> usize {
        let bytes = &mut self.bytes;
        let taken = extend_while_some(&mut self.wide, items, move |item, place| {
            let text = text(item)?;
            let length = text.end - text.start;
            // Loaded from four bytes earlier, the text is already where its view wants it.
            let around = u128::from_le_bytes(*input.get(text.start.checked_sub(4)?..text.start + 12)?.first_chunk()?);
            if length <= MAX_INLINE_BYTES {
                return Some(place.write(around & INLINE_MASKS[length] | length as u128));
            }
            let offset = bytes.len();
            bytes.extend_from_slice(&input[text]);
            Some(place.write(around & INLINE_MASKS[4] | (offset as u128) << 96 | length as u128))
        });
        self.len += taken;
        taken
    }

    /// Like [`Self::end_struct`].
    pub(crate) fn end_structs(&mut self, rows: usize) {
        self.len += rows;
    }
}

/// `Vec::extend` would check the room and store the length for each value.
#[inline(always)]
fn extend_while_some<T, V>(
    out: &mut Vec<V>,
    items: &[T],
    mut write: impl for<'a> FnMut(&T, &'a mut MaybeUninit<V>) -> Option<&'a mut V>,
) -> usize {
    out.reserve(items.len());
    let mut taken = 0;
    for (place, item) in out.spare_capacity_mut().iter_mut().zip(items) {
        if write(item, place).is_none() {
            break;
        }
        taken += 1;
    }
    // SAFETY: the first `taken` spare places have been written, since each caller gives `Some` only then.
    unsafe { out.set_len(out.len() + taken) };
    taken
}
