//! A table of TEXT keys.

use std::hash::BuildHasher;
use std::ops::Range;

use arrow::array::{Array, ByteView, MAX_INLINE_VIEW_LEN, StringViewArray, StringViewBuilder, make_view};

use super::numbered::{GUESSED_ROWS, NumberedKeys};

/// A block of long keys is as large as all before it, up to this.
const MAX_BLOCK_BYTES: usize = 1 << 20;

/// Keys as Arrow's views. A short one is all in its view, and a long one points into `blocks`.
#[derive(Default)]
pub(super) struct TextKeys {
    pub views: NumberedKeys<u128>,
    pub blocks: Vec<Vec<u8>>,
    pub block_bytes: usize,
}

impl TextKeys {
    /// Adds each row's number to `groups`.
    pub fn intern(&mut self, column: &StringViewArray, groups: &mut Vec<usize>) {
        let has_no_buffers = column.data_buffers().is_empty();
        for (first, views) in (0..).step_by(GUESSED_ROWS).zip(column.views().chunks(GUESSED_ROWS)) {
            if column.null_count() == 0 && (has_no_buffers || views.iter().all(|&view| is_short(view))) {
                self.intern_short(views, groups);
            } else {
                self.intern_any(column, first..first + views.len(), groups);
            }
        }
    }

    fn intern_short(&mut self, views: &[u128], groups: &mut Vec<usize>) {
        let (guessed, hasher) = (groups.len(), self.views.hasher.clone());
        self.views.guess(views.iter().map(|view| hasher.hash_one(view)), groups);
        for (&view, group) in views.iter().zip(&mut groups[guessed..]) {
            if self.views.keys.get(*group) != Some(&view) {
                *group = self.number_of_short(view);
            }
        }
    }

    fn intern_any(&mut self, column: &StringViewArray, rows: Range<usize>, groups: &mut Vec<usize>) {
        let (guessed, views, hasher) = (groups.len(), column.views(), &self.views.hasher);
        let hash_of = |row: usize| match is_short(views[row]) || column.is_null(row) {
            true => hasher.hash_one(views[row]),
            false => hasher.hash_one(column.value(row).as_bytes()),
        };
        self.views.guess(rows.clone().map(hash_of), groups);
        for (row, group) in rows.zip(&mut groups[guessed..]) {
            let (view, held) = (views[row], self.views.keys.get(*group).copied());
            if column.is_null(row) {
                *group = self.views.null_number();
            } else if !is_short(view) {
                let text = column.value(row).as_bytes();
                if !held.is_some_and(|held| self.is_long_key(held, view, text)) {
                    *group = self.number_of_long(view, text);
                }
            } else if held != Some(view) {
                *group = self.number_of_short(view);
            }
        }
    }

    /// A view's low half is the length and the first four bytes.
    #[inline]
    fn is_long_key(&self, held: u128, view: u128, text: &[u8]) -> bool {
        held as u64 == view as u64 && long_text(&self.blocks, held) == text
    }

    #[inline(never)]
    fn number_of_short(&mut self, view: u128) -> usize {
        let hash = self.views.hasher.hash_one(view);
        self.views.find(hash, |held| held == view).unwrap_or_else(|| self.add(view, hash))
    }

    fn number_of_long(&mut self, view: u128, text: &[u8]) -> usize {
        let hash = self.views.hasher.hash_one(text);
        self.views.find(hash, |held| self.is_long_key(held, view, text)).unwrap_or_else(|| {
            let view = self.store(text);
            self.add(view, hash)
        })
    }

    fn add(&mut self, view: u128, hash: u64) -> usize {
        self.views.add(view, hash, |hasher, held| match is_short(held) {
            true => hasher.hash_one(held),
            false => hasher.hash_one(long_text(&self.blocks, held)),
        })
    }

    fn store(&mut self, text: &[u8]) -> u128 {
        if self.blocks.last().is_none_or(|block| block.capacity() - block.len() < text.len()) {
            let capacity = self.block_bytes.min(MAX_BLOCK_BYTES).max(text.len());
            self.blocks.push(Vec::with_capacity(capacity));
            self.block_bytes += capacity;
        }
        let last = self.blocks.len() - 1;
        let view = make_view(text, last as u32, self.blocks[last].len() as u32);
        self.blocks[last].extend_from_slice(text);
        view
    }

    pub fn keys(&self, groups: &[usize]) -> StringViewArray {
        let mut keys = StringViewBuilder::with_capacity(groups.len());
        for view in groups.iter().map(|&group| self.views.key(group)) {
            let inline = view.unwrap_or_default().to_le_bytes();
            let text = view.map(|view| match is_short(view) {
                true => &inline[4..][..view as u32 as usize],
                false => long_text(&self.blocks, view),
            });
            keys.append_option(text.map(|text| str::from_utf8(text).expect("it was copied from TEXT")));
        }
        keys.finish()
    }
}

#[inline]
fn is_short(view: u128) -> bool {
    view as u32 <= MAX_INLINE_VIEW_LEN
}

pub(super) fn out_of_line_bytes(view: u128) -> usize {
    if is_short(view) { 0 } else { view as u32 as usize }
}

fn long_text(blocks: &[Vec<u8>], view: u128) -> &[u8] {
    let ByteView { length, buffer_index, offset, .. } = view.into();
    &blocks[buffer_index as usize][offset as usize..][..length as usize]
}
