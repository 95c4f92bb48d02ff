//! Predicts an object's next field from the one before it.
//!
//! A producer tends to write the same bytes between two values, such as `, "price": `. Each field remembers the bytes
//! that last followed its value, and which field they named. Those bytes have been parsed once, so matching them again
//! proves as much as parsing them again. A guess changes only how fast a record is read, never what is read.
//!
//! Where the order of fields varies, a second guess is picked by the first few of those bytes.

use std::collections::HashMap;

use foldhash::fast::RandomState;

use crate::block::{Block, WIDTH, word_at};
use crate::decode::column::{Column, Kind};

/// Fields that no column reads are remembered too, up to these bounds.
const MAX_LEARNED_FIELDS: usize = 512;
const MAX_LEARNED_NAME_BYTES: usize = 64;

/// The number of second guesses, as a power of two.
const SPARE_BITS: u32 = 7;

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
    /// By [`spare_place`]. Empty until a field has been followed by two different ones.
    spares: Vec<Guess>,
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

    /// The field and the place of its value, if `at` holds these bytes.
    #[inline(always)]
    fn check(&self, input: &[u8], at: usize) -> Option<(usize, usize)> {
        let matches =
            |half: usize| self.masks[half] & !Block::at(input, at + half * WIDTH).equals(self.bytes[half]) == 0;
        (matches(0) && (self.length <= WIDTH || matches(1))).then_some((self.field, at + self.length))
    }
}

impl Shape {
    pub(super) fn new(column: &Column) -> Self {
        let members = if column.kind == Kind::Struct { &column.children[..] } else { &[] };
        Self {
            children: column.children.iter().map(Self::new).collect(),
            fields: members.iter().map(|member| member.name().into()).zip(FIRST_COLUMN..).collect(),
            guesses: vec![Guess::none(); FIRST_COLUMN + members.len()],
            spares: Vec::new(),
        }
    }

    /// A parent whose only child mirrors `column`.
    pub(super) fn around(column: &Column) -> Self {
        Self { children: vec![Self::new(column)], fields: HashMap::default(), guesses: Vec::new(), spares: Vec::new() }
    }

    /// The index of the column that reads `field`. It is out of bounds if none does.
    #[inline(always)]
    pub(super) fn column(field: usize) -> usize {
        field.wrapping_sub(FIRST_COLUMN)
    }

    /// The field after `previous` and the place of its value, if `at` holds what followed `previous` the last time.
    #[inline(always)]
    pub(super) fn predict(&self, previous: usize, input: &[u8], at: usize) -> Option<(usize, usize)> {
        self.guesses[previous].check(input, at)
    }

    /// Like [`Self::predict`], if `at` holds what has followed any field.
    #[inline(always)]
    pub(super) fn recall(&mut self, previous: usize, input: &[u8], at: usize) -> Option<(usize, usize)> {
        let spare = self.spares.get(spare_place(previous, input, at))?;
        spare.check(input, at).inspect(|_| self.guesses[previous] = *spare)
    }

    /// Finds the field `name`, and notes that `input[at..value]` led to it from `previous`.
    pub(super) fn learn(&mut self, previous: usize, name: &str, input: &[u8], at: usize, value: usize) -> usize {
        let field = self.fields.get(name).copied().unwrap_or_else(|| self.add(name));
        let length = value - at;
        if length <= 2 * WIDTH {
            let mask = (1u64 << length) - 1;
            let bytes = [Block::at(input, at), Block::at(input, at + WIDTH)];
            let guess = Guess { bytes, masks: [mask as u32 & 0xFFFF, (mask >> WIDTH) as u32], length, field };
            if std::mem::replace(&mut self.guesses[previous], guess).length > 0 {
                self.spares.resize(2 << SPARE_BITS, Guess::none());
                self.spares[spare_place(previous, input, at)] = guess;
            }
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

/// Hashes six bytes, few enough to end before most values. A first field has no comma, so its guesses are kept apart.
#[inline(always)]
fn spare_place(previous: usize, input: &[u8], at: usize) -> usize {
    let hash = (word_at(input, at) << 16).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - SPARE_BITS);
    hash as usize * 2 + usize::from(previous == START)
}
