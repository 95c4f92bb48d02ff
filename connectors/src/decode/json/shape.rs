//! Predicts an object's next field from the one before it.
//!
//! A producer tends to write the same bytes between two values, such as `, "price": `. Each field remembers the bytes
//! that last followed its value, and which field they named. Those bytes have been parsed once, so matching them again
//! proves as much as parsing them again. A guess changes only how fast a record is read, never what is read.

use std::collections::HashMap;

use foldhash::fast::RandomState;

use crate::block::{Block, WIDTH};
use crate::decode::column::{Column, Kind};

/// Fields that no column reads are remembered too, up to these bounds.
const MAX_LEARNED_FIELDS: usize = 512;
const MAX_LEARNED_NAME_BYTES: usize = 64;

/// Stands before an object's first field.
pub(super) const START: usize = 0;
/// Stands for every field that there was no room to remember.
const OTHER: usize = 1;
/// The first of the fields that columns read. They follow in the columns' order.
const FIRST_COLUMN: usize = 2;

/// Mirrors a [`Column`] and its children.
pub(super) struct Shape {
    pub(super) children: Vec<Shape>,
    fields: HashMap<Box<str>, usize, RandomState>,
    /// By field.
    guesses: Vec<Guess>,
}

#[derive(Clone, Copy)]
struct Guess {
    bytes: [Block; 2],
    /// Which of `bytes` count.
    masks: [u32; 2],
    length: usize,
    field: usize,
}

impl Guess {
    fn none() -> Self {
        // A block has sixteen bytes, so this mask never matches.
        Self { bytes: [Block::new([0; WIDTH]); 2], masks: [u32::MAX, 0], length: 0, field: OTHER }
    }
}

impl Shape {
    pub(super) fn new(column: &Column) -> Self {
        let members = if column.kind == Kind::Struct { &column.children[..] } else { &[] };
        Self {
            children: column.children.iter().map(Self::new).collect(),
            fields: members.iter().map(|member| member.name().into()).zip(FIRST_COLUMN..).collect(),
            guesses: vec![Guess::none(); FIRST_COLUMN + members.len()],
        }
    }

    /// The index of the column that reads `field`. It is out of bounds if none does.
    #[inline(always)]
    pub(super) fn column(field: usize) -> usize {
        field.wrapping_sub(FIRST_COLUMN)
    }

    /// The field after `previous` and the place of its value, if `at` holds what followed `previous` the last time.
    #[inline(always)]
    pub(super) fn predict(&self, previous: usize, input: &[u8], at: usize) -> Option<(usize, usize)> {
        let guess = &self.guesses[previous];
        let matches =
            |half: usize| guess.masks[half] & !Block::at(input, at + half * WIDTH).equals(guess.bytes[half]) == 0;
        (matches(0) && (guess.length <= WIDTH || matches(1))).then_some((guess.field, at + guess.length))
    }

    /// Finds the field `name`, and notes that `input[at..value]` led to it from `previous`.
    pub(super) fn learn(&mut self, previous: usize, name: &str, input: &[u8], at: usize, value: usize) -> usize {
        let field = self.fields.get(name).copied().unwrap_or_else(|| self.add(name));
        let length = value - at;
        if length <= 2 * WIDTH {
            let mask = (1u64 << length) - 1;
            let bytes = [Block::at(input, at), Block::at(input, at + WIDTH)];
            self.guesses[previous] =
                Guess { bytes, masks: [mask as u32 & 0xFFFF, (mask >> WIDTH) as u32], length, field };
        }
        field
    }

    #[cold]
    fn add(&mut self, name: &str) -> usize {
        if self.fields.len() >= self.children.len() + MAX_LEARNED_FIELDS || name.len() > MAX_LEARNED_NAME_BYTES {
            return OTHER;
        }
        self.fields.insert(name.into(), self.guesses.len());
        self.guesses.push(Guess::none());
        self.guesses.len() - 1
    }
}
