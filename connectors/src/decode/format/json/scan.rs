//! JSON's grammar (RFC 8259). Each function takes a place in the input and gives the place after what it read.

use std::ops::Range;

use crate::block::{Block, WIDTH, wide_at, word_at};
use crate::decode::fault::{DecodeFault, DecodeResult, utf8};
use crate::decode::number::eight_digits;
use crate::encode::scalar::append_some;
use crate::excerpt::excerpt;
use crate::limits::MAX_RECORD_DEPTH;

pub(crate) const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// Zero at the end of the input, which no rule of the grammar accepts.
#[inline(always)]
pub(crate) fn peek(input: &[u8], at: usize) -> u8 {
    input.get(at).copied().unwrap_or(0)
}

#[inline(always)]
pub(crate) fn blanks(input: &[u8], mut at: usize) -> usize {
    while matches!(peek(input, at), b' ' | b'\t' | b'\n' | b'\r') {
        at += 1;
    }
    at
}

#[cold]
#[inline(never)]
pub(crate) fn expected(what: &str, input: &[u8], at: usize) -> DecodeFault {
    let found = input.get(at..).filter(|rest| !rest.is_empty()).map_or("the end".to_owned(), excerpt);
    DecodeFault::new(format_args!("invalid JSON at byte {at}: expected {what}, found {found}"))
}

/// A string that is well formed and valid UTF-8.
pub(crate) struct Quoted {
    /// What lies between the quotes.
    pub(crate) inside: Range<usize>,
    pub(crate) has_escapes: bool,
}

impl Quoted {
    #[inline(always)]
    pub(crate) fn end(&self) -> usize {
        self.inside.end + 1
    }

    /// The string's value, built in `scratch` if it has escapes. `input` must be what it was found in.
    pub(crate) fn text<'a>(&self, input: &'a [u8], scratch: &'a mut Vec<u8>) -> DecodeResult<&'a str> {
        let mut bytes = &input[self.inside.clone()];
        if self.has_escapes {
            unescape(input, self.inside.clone(), scratch)?;
            bytes = scratch;
        }
        // SAFETY: `string` checked the bytes between the quotes, and `unescape` swaps ASCII for whole characters.
        Ok(unsafe { std::str::from_utf8_unchecked(bytes) })
    }
}

/// `at` is the opening quote.
#[inline(always)]
pub(crate) fn string(input: &[u8], at: usize) -> DecodeResult<Quoted> {
    let start = at + 1;
    let stop = find(input, start, Block::json_specials_and_non_ascii);
    if peek(input, stop) == b'"' {
        return Ok(Quoted { inside: start..stop, has_escapes: false });
    }
    rest_of_string(input, start, stop)
}

/// All before `at` is plain ASCII.
#[inline(never)]
fn rest_of_string(input: &[u8], start: usize, mut at: usize) -> DecodeResult<Quoted> {
    let (mut has_escapes, mut is_ascii) = (false, true);
    loop {
        match peek(input, at) {
            b'"' => break,
            b'\\' => {
                has_escapes = true;
                at = escape(input, at).ok_or_else(|| expected("a valid escape", input, at))?;
            }
            0x80.. => is_ascii = false,
            _ => return Err(expected("a closing quote, or a control character to be escaped", input, at)),
        }
        at = if is_ascii {
            find(input, at, Block::json_specials_and_non_ascii)
        } else {
            find(input, at, Block::json_specials)
        };
    }
    if !is_ascii {
        utf8(&input[start..at])?;
    }
    Ok(Quoted { inside: start..at, has_escapes })
}

/// By the byte after a backslash, the byte that the two stand for, or else zero.
static SHORT_ESCAPES: [u8; 256] = {
    let (mut table, mut index) = ([0; 256], 0);
    while index < 8 {
        table[b"\"\\/bfnrt"[index] as usize] = b"\"\\/\x08\x0C\n\r\t"[index];
        index += 1;
    }
    table
};

/// `at` is a backslash.
#[inline(always)]
pub(super) fn escape(input: &[u8], at: usize) -> Option<usize> {
    match peek(input, at + 1) {
        letter if SHORT_ESCAPES[usize::from(letter)] != 0 => Some(at + 2),
        b'u' => hex(input, at + 2).map(|_| at + 6),
        _ => None,
    }
}

/// The first byte that `test` marks. It must mark zero, which is what lies past the end.
#[inline(always)]
fn find(input: &[u8], mut at: usize, test: impl Fn(Block) -> u32) -> usize {
    loop {
        let marks = test(Block::at(input, at));
        if marks != 0 {
            return at + marks.trailing_zeros() as usize;
        }
        at += WIDTH;
    }
}

fn hex(input: &[u8], at: usize) -> Option<u16> {
    input.get(at..at + 4)?.iter().try_fold(0, |sum, &digit| Some(sum << 4 | char::from(digit).to_digit(16)? as u16))
}

/// `inside` is that of a string that has been checked.
fn unescape(input: &[u8], inside: Range<usize>, out: &mut Vec<u8>) -> DecodeResult {
    out.clear();
    let mut at = inside.start;
    loop {
        let plain = (Block::at(input, at).json_specials() | 1 << WIDTH).trailing_zeros() as usize;
        append_some(&wide_at(input, at).to_le_bytes(), plain, out);
        at += plain;
        if at == inside.end {
            return Ok(());
        } else if plain == WIDTH {
            continue;
        }
        match SHORT_ESCAPES[usize::from(input[at + 1])] {
            0 => at += unescape_unicode(&input[at..inside.end], out)?,
            byte => {
                out.push(byte);
                at += 2;
            }
        }
    }
}

/// `rest` starts with `\u`. Gives how much of it the character took.
#[inline(never)]
fn unescape_unicode(rest: &[u8], out: &mut Vec<u8>) -> DecodeResult<usize> {
    let second = std::iter::once_with(|| hex(rest, 8).filter(|_| rest[6..].starts_with(b"\\u"))).flatten();
    let Some(Ok(character)) = char::decode_utf16(hex(rest, 2).into_iter().chain(second)).next() else {
        return Err(DecodeFault::new(format_args!("{} is half of a surrogate pair", excerpt(&rest[..6]))));
    };
    out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
    Ok(6 * character.len_utf16())
}

/// `at` is a digit or a minus sign.
#[inline(always)]
pub(crate) fn number(input: &[u8], at: usize) -> DecodeResult<usize> {
    let first = at + usize::from(peek(input, at) == b'-');
    let mut end = digits(input, first)?;
    if (peek(input, first) == b'0') & (end > first + 1) {
        return Err(expected("a number with no leading zero", input, at));
    }
    if peek(input, end) == b'.' {
        end = digits(input, end + 1)?;
    }
    if matches!(peek(input, end), b'e' | b'E') {
        end = digits(input, end + 1 + usize::from(matches!(peek(input, end + 1), b'+' | b'-')))?;
    }
    Ok(end)
}

#[inline(always)]
fn digits(input: &[u8], at: usize) -> DecodeResult<usize> {
    let end = find(input, at, Block::non_digits);
    if end == at { Err(expected("a digit", input, at)) } else { Ok(end) }
}

/// A number that is only digits and fits 63 bits, read eight digits at a time. [`number`] judges all others.
#[inline(always)]
pub(crate) fn small_integer(input: &[u8], at: usize) -> Option<(i64, usize)> {
    const POWERS: [u64; 9] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];
    let is_negative = peek(input, at) == b'-';
    let first = if is_negative { at + 1 } else { at };
    let (mut value, mut count) = leading_digits(word_at(input, first));
    let mut end = first + count;
    while count == 8 {
        let more;
        (more, count) = leading_digits(word_at(input, end));
        end += count;
        if end - first > 19 {
            return None;
        }
        value = value * POWERS[count] + more;
    }
    let has_leading_zero = (peek(input, first) == b'0') & (end > first + 1);
    if (end == first) | has_leading_zero | matches!(peek(input, end), b'.' | b'e' | b'E') {
        return None;
    }
    let value = i64::try_from(value).ok()?;
    Some((if is_negative { -value } else { value }, end))
}

/// The value and count of the digits that a word of text starts with.
#[inline(always)]
fn leading_digits(word: u64) -> (u64, usize) {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let values = word ^ (EACH * 0x30);
    // A carry can spoil only the bytes after the first that is not a digit.
    let non_digits = (values.wrapping_add(EACH * 0x76) | values) & (EACH * 0x80);
    let count = non_digits.trailing_zeros() / 8;
    (eight_digits(values.unbounded_shl(64 - 8 * count)), count as usize)
}

#[inline(always)]
pub(crate) fn literal<const N: usize>(input: &[u8], at: usize, word: &[u8; N]) -> DecodeResult<usize> {
    if input[at..].first_chunk() == Some(word) { Ok(at + N) } else { Err(expected("a value", input, at)) }
}

/// `NaN` and the infinities are not JSON, but Python and others write them bare.
#[cold]
pub(crate) fn non_finite(input: &[u8], at: usize) -> Option<usize> {
    let rest = input.get(at..)?;
    ["NaN", "Infinity", "-Infinity"].iter().find(|word| rest.starts_with(word.as_bytes())).map(|word| at + word.len())
}

/// Checks one value of any kind. `depth` counts the objects and arrays around it.
#[inline(always)]
pub(crate) fn skip(input: &[u8], at: usize, depth: usize) -> DecodeResult<usize> {
    match peek(input, at) {
        b'"' => Ok(string(input, at)?.end()),
        b'0'..=b'9' | b'-' => number(input, at).or_else(|fault| non_finite(input, at).ok_or(fault)),
        _ => skip_other(input, at, depth),
    }
}

#[inline(never)]
fn skip_other(input: &[u8], at: usize, depth: usize) -> DecodeResult<usize> {
    match peek(input, at) {
        b'{' | b'[' if depth >= MAX_RECORD_DEPTH => Err(DecodeFault::too_deep()),
        b'{' => members(input, at, |_, value| skip(input, value, depth + 1)),
        b'[' => items(input, at, |item| skip(input, item, depth + 1)),
        b't' => literal(input, at, b"true"),
        b'f' => literal(input, at, b"false"),
        b'n' => literal(input, at, b"null"),
        b' ' | b'\t' | b'\n' | b'\r' => skip(input, blanks(input, at), depth),
        _ => non_finite(input, at).ok_or_else(|| expected("a value", input, at)),
    }
}

/// Reads `"name":` and the blanks in and after it.
#[inline(always)]
pub(crate) fn name(input: &[u8], at: usize) -> DecodeResult<(Quoted, usize)> {
    if peek(input, at) != b'"' {
        return Err(expected("a field's name in double quotes", input, at));
    }
    let name = string(input, at)?;
    let colon = blanks(input, name.end());
    if peek(input, colon) != b':' {
        return Err(expected("':'", input, colon));
    }
    Ok((name, blanks(input, colon + 1)))
}

/// Calls `read` with the name and the value's place of each member of the object at `at`.
#[inline(always)]
pub(crate) fn members(
    input: &[u8],
    at: usize,
    mut read: impl FnMut(Quoted, usize) -> DecodeResult<usize>,
) -> DecodeResult<usize> {
    sequence(input, at, b'}', |at| {
        let (name, value) = name(input, at)?;
        read(name, value)
    })
}

/// Calls `read` with the place of each item of the array at `at`.
#[inline(always)]
pub(crate) fn items(input: &[u8], at: usize, read: impl FnMut(usize) -> DecodeResult<usize>) -> DecodeResult<usize> {
    sequence(input, at, b']', read)
}

#[inline(always)]
fn sequence(
    input: &[u8],
    at: usize,
    closer: u8,
    mut read: impl FnMut(usize) -> DecodeResult<usize>,
) -> DecodeResult<usize> {
    let mut at = blanks(input, at + 1);
    if peek(input, at) == closer {
        return Ok(at + 1);
    }
    loop {
        at = blanks(input, read(at)?);
        match peek(input, at) {
            b',' => at = blanks(input, at + 1),
            byte if byte == closer => return Ok(at + 1),
            _ => return Err(expected(if closer == b'}' { "',' or '}'" } else { "',' or ']'" }, input, at)),
        }
    }
}

/// Where a record's first value is.
pub(super) fn start(input: &[u8]) -> usize {
    blanks(input, if input.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 })
}
