//! One step, for all the records that wait at its state. These loops are where most of JSON's time goes.

use std::ops::Range;

use super::cells::{Cell, Cells, Tag, UNREAD};
use super::graph::{Step, Value};
use crate::block::{Block, LANES, Lanes, WIDTH};
use crate::decode::format::GROUP_RECORDS;
use crate::decode::format::json::scan;
use crate::encode::scalar::append_some;

/// A step needs this many bytes of the chunk after its fixed ones, so a chunk's last record is read alone.
pub(super) const REACH: usize = 2 * LANES + 1;

/// A record of the group, and in the low half how far it has been read. So one addition moves it on.
#[derive(Clone, Copy)]
pub(super) struct Cursor(u64);

impl Cursor {
    pub(super) fn new(record: usize, at: usize) -> Self {
        Self((record as u64) << 32 | at as u64)
    }

    #[inline(always)]
    pub(super) fn at(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline(always)]
    pub(super) fn record(self) -> usize {
        (self.0 >> 32) as usize % GROUP_RECORDS
    }
}

/// A value's cell, and how many bytes it has after the fixed ones.
type Found = Option<(Cell, usize)>;

/// What follows the fixed bytes.
#[derive(Clone, Copy)]
struct Ahead<'a> {
    bytes: &'a [u8; REACH],
    at: usize,
    record: usize,
}

pub(super) struct Pass<'a> {
    pub(super) input: &'a [u8],
    pub(super) step: &'a Step,
    pub(super) cells: &'a mut Cells,
    /// Those that the step fits are moved on, and the others are taken out into `refused`.
    pub(super) cursors: &'a mut Vec<Cursor>,
    pub(super) refused: &'a mut Vec<Cursor>,
}

impl Pass<'_> {
    /// `is_one_of_many` says that other steps are yet to be tried, so that many records may be refused.
    #[rustfmt::skip]
    pub(super) fn run(mut self, lanes: impl Lanes, records: &[Range<usize>], texts: &mut Vec<u8>, is_one_of_many: bool) {
        let input = self.input;
        if self.step.fixed.len() > LANES {
            let differs = |cursor: &mut Cursor| !input[cursor.at()..].starts_with(&self.step.fixed);
            self.refused.extend(self.cursors.extract_if(.., differs));
        } else if is_one_of_many {
            self.sift(lanes);
        }
        let opened = |tag, at: usize| Some((Cell::new(tag, at - 1, 0), 0));
        match self.step.value {
            Value::ShortString => self.find(lanes, #[inline(always)] move |ahead| short_string(lanes, ahead)),
            Value::PlainString => self.find(lanes, #[inline(always)] move |ahead| plain_string(lanes, ahead, input)),
            Value::String => self.find(lanes, #[inline(always)] move |ahead| string(lanes, ahead, input, texts)),
            Value::Digits => self.find(lanes, digits),
            Value::Number => self.find(lanes, #[inline(always)] move |ahead| number(ahead, input)),
            Value::Word => self.find(lanes, word),
            Value::Struct => self.find(lanes, |ahead| opened(Tag::Struct, ahead.at)),
            Value::Opening | Value::Nothing => self.find(lanes, |ahead| opened(Tag::Other, ahead.at)),
            Value::Nested { depth } => self.find(lanes, |Ahead { at, record, .. }| {
                let end = scan::skip(&input[..records[record].end], at - 1, depth).ok()?;
                Some((Cell::new(Tag::Other, at - 1, 0), end - at))
            }),
        }
    }

    /// Refuses the records that lack the fixed bytes. It has no branch on that, which could not be predicted.
    fn sift(&mut self, lanes: impl Lanes) {
        let (input, head, counted) = (self.input, self.step.head, self.counted());
        let (cursors, refused) = (&mut *self.cursors, &mut *self.refused);
        lanes.enable(
            #[inline(always)]
            move || {
                refused.extend_from_slice(cursors);
                let (kept, others, mut count) = (&mut cursors[..], &mut refused[..], 0);
                for index in 0..kept.len() {
                    let cursor = kept[index];
                    let equal = window(input, cursor.at()).map_or(0, |bytes| lanes.equals(bytes, &head));
                    (kept[count], others[index - count]) = (cursor, cursor);
                    count += usize::from(!equal & counted == 0);
                }
                refused.truncate(cursors.len() - count);
                cursors.truncate(count);
            },
        );
    }

    /// The bits of the step's head that are fixed bytes.
    fn counted(&self) -> u32 {
        u32::MAX.unbounded_shr(LANES.saturating_sub(self.step.fixed.len()) as u32)
    }

    #[inline(always)]
    fn find(self, lanes: impl Lanes, value: impl FnMut(Ahead) -> Found) {
        if self.step.slot == UNREAD { self.each::<false>(lanes, value) } else { self.each::<true>(lanes, value) }
    }

    #[inline(always)]
    fn each<const IS_READ: bool>(self, lanes: impl Lanes, mut value: impl FnMut(Ahead) -> Found) {
        lanes.enable(
            #[inline(always)]
            move || {
                let (head, counted, fixed) = (self.step.head, self.counted(), self.step.fixed.len());
                let Self { input, cells, cursors, refused, .. } = self;
                let limit = (input.len() + 1).saturating_sub(fixed + REACH);
                let list = std::cell::Cell::from_mut(&mut cursors[..]).as_slice_of_cells();
                let mut kept = 0;
                for cursor in list.iter().map(std::cell::Cell::get) {
                    let (at, record) = (cursor.at(), cursor.record());
                    if at < limit
                        // SAFETY: by `limit`, the input has `fixed + REACH` bytes from `at`, and `REACH` exceeds `LANES`.
                        && let (first, bytes) = unsafe { (array_at(input, at), array_at(input, at + fixed)) }
                        && !lanes.equals(first, &head) & counted == 0
                        && let Some((cell, length)) = value(Ahead { bytes, at: at + fixed, record })
                    {
                        if IS_READ {
                            cells[record] = cell;
                        }
                        // SAFETY: `kept` is at most the number of cursors before this one.
                        unsafe { list.get_unchecked(kept) }.set(Cursor(cursor.0 + (fixed + length) as u64));
                        kept += 1;
                    } else {
                        refuse(cursor, refused);
                    }
                }
                cursors.truncate(kept);
            },
        );
    }
}

#[cold]
#[inline(never)]
fn refuse(cursor: Cursor, refused: &mut Vec<Cursor>) {
    refused.push(cursor);
}

/// # Safety
/// `input` must have `N` bytes from `at`.
#[inline(always)]
unsafe fn array_at<const N: usize>(input: &[u8], at: usize) -> &[u8; N] {
    debug_assert!(at + N <= input.len());
    // SAFETY: the caller vouches for the bytes, and an array of bytes needs no alignment.
    unsafe { &*input.as_ptr().add(at).cast() }
}

#[inline(always)]
fn window<const N: usize>(input: &[u8], at: usize) -> Option<&[u8; N]> {
    input.get(at..at + N)?.first_chunk()
}

#[inline(always)]
fn short_string(lanes: impl Lanes, Ahead { bytes, at, .. }: Ahead) -> Found {
    let length = lanes.json_specials_and_non_ascii(bytes.first_chunk()?).trailing_zeros() as usize;
    (bytes[length] == b'"').then_some((Cell::new(Tag::Text, at, length), length + 1))
}

#[inline(always)]
fn plain_string<'a>(lanes: impl Lanes, Ahead { mut bytes, at, .. }: Ahead<'a>, input: &'a [u8]) -> Found {
    let mut passed = 0;
    loop {
        let stop = lanes.double_json_specials_and_non_ascii(bytes.first_chunk()?).trailing_zeros() as usize;
        passed += stop;
        if bytes[stop] == b'"' {
            return Some((Cell::new(Tag::Text, at, passed), passed + 1));
        }
        bytes = window(input, at + passed).filter(|_| stop == 2 * LANES)?;
    }
}

/// Adds the string to `texts`, whose UTF-8 is checked in one go. Its closing quote parts it from the next.
#[inline(always)]
fn string<'a>(
    lanes: impl Lanes,
    Ahead { mut bytes, at, .. }: Ahead<'a>,
    input: &'a [u8],
    texts: &mut Vec<u8>,
) -> Found {
    let (mut passed, mut tag) = (0, Tag::Text);
    loop {
        let (mut marks, mut next) = (lanes.double_json_specials(bytes.first_chunk()?), 2 * LANES);
        while marks != 0 {
            let stop = marks.trailing_zeros() as usize;
            match bytes[stop] {
                b'"' => {
                    if passed > 0 {
                        texts.extend_from_slice(&input[at..at + passed]);
                    }
                    append_some(bytes, stop + 1, texts);
                    return Some((Cell::new(tag, at, passed + stop), passed + stop + 1));
                }
                b'\\' => next = next.max(scan::escape(input, at + passed + stop)? - at - passed),
                _ => return None,
            }
            // The byte after a backslash may be marked too. The four digits after a `u` never are.
            (marks, tag) = (marks & !(3 << stop), Tag::Escaped);
        }
        passed += next;
        bytes = window(input, at + passed)?;
    }
}

/// It may stop inside a number. The next step then fails, since no fixed bytes start with a digit, `.`, `e` or `E`.
#[inline(always)]
fn digits(Ahead { bytes, at, .. }: Ahead) -> Found {
    let others = Block::at(bytes, 0).non_digits();
    let length = (others | 1 << WIDTH).trailing_zeros() as usize;
    // Digits are among the bytes 0x30 to 0x3F, and none of the others there may follow a number.
    let has_leading_zero = u16::from_le_bytes([bytes[0], bytes[1]]) & 0xF0FF == 0x3030;
    (others & 1 == 0 && !has_leading_zero).then_some((Cell::new(Tag::Digits, at, length), length))
}

#[inline(always)]
fn number(ahead @ Ahead { bytes, at, .. }: Ahead, input: &[u8]) -> Found {
    let is_exponent = |byte: u8| byte | 0x20 == b'e';
    if let Some((cell, whole @ ..WIDTH)) = digits(ahead) {
        let others = Block::at(bytes, 0).non_digits();
        let end = (others & (others - 1)).trailing_zeros() as usize;
        if bytes[whole] != b'.' && !is_exponent(bytes[whole]) {
            return Some((cell, whole));
        } else if bytes[whole] == b'.' && whole + 1 < end && end < WIDTH && !is_exponent(bytes[end]) {
            return Some((Cell::new(Tag::Fraction, at, end), end));
        }
    }
    let end = matches!(bytes[0], b'0'..=b'9' | b'-').then(|| any_number(input, at))??;
    Some((Cell::new(Tag::Other, at, 0), end - at))
}

#[cold]
#[inline(never)]
fn any_number(input: &[u8], at: usize) -> Option<usize> {
    scan::number(input, at).ok()
}

#[inline(always)]
fn word(Ahead { bytes, at, .. }: Ahead) -> Found {
    let bytes = u64::from_le_bytes(*bytes.first_chunk()?);
    // No branch tells the words apart, since it could not be predicted. Their first letters differ in these bits.
    let (word, length) = WORDS[bytes as usize >> 3 & 3];
    (bytes << (64 - 8 * length) == word).then_some((Cell::new(Tag::Other, at, 0), length))
}

static WORDS: [(u64, usize); 4] = [
    (u64::from_le_bytes(*b"\0\0\0false"), 5),
    (u64::from_le_bytes(*b"\0\0\0\0null"), 4),
    (u64::from_le_bytes(*b"\0\0\0\0true"), 4),
    (u64::from_le_bytes(*b"\0\0\0\0true"), 4),
];
