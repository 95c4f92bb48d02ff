//! Decimal digits to numbers. An integer never passes through a float.

use std::ops::Range;

use crate::block::Block;

/// A number times a power of ten, cut towards zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Scaled {
    is_negative: bool,
    /// Saturates, which puts it out of every column's range.
    magnitude: u128,
    dropped: Dropped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Dropped {
    Nothing,
    BelowHalf,
    HalfOrMore,
}

impl Scaled {
    /// Reads `[+-]digits[.digits][e[+-]digits]`, times ten to the power of `shift`.
    pub(crate) fn parse(text: &[u8], shift: i32) -> Option<Self> {
        let (is_negative, text) = sign(text);
        let (whole, rest) = digits(text);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), digits);
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let exponent = match rest {
            [] => 0,
            [b'e' | b'E', exponent @ ..] => parse_exponent(exponent)?,
            _ => return None,
        };
        // How many digits lie before the point once it has moved. It may be negative, or more than there are.
        let kept = whole.len() as i64 + exponent + i64::from(shift);
        let (mut magnitude, mut dropped) = (0u128, Dropped::Nothing);
        for (place, digit) in (0..).zip(whole.iter().chain(fraction).map(|digit| digit - b'0')) {
            if place < kept {
                magnitude = magnitude.saturating_mul(10).saturating_add(digit.into());
            } else if digit != 0 {
                dropped = if place == kept && digit >= 5 { Dropped::HalfOrMore } else { Dropped::BelowHalf };
                break;
            }
        }
        let zeros = (kept - (whole.len() + fraction.len()) as i64).clamp(0, 40) as u32;
        Some(Self { is_negative, magnitude: magnitude.saturating_mul(10u128.saturating_pow(zeros)), dropped })
    }

    /// `value` times ten to the power of `shift`.
    pub(crate) fn of(value: i128, shift: i32) -> Self {
        let (is_negative, magnitude) = (value < 0, value.unsigned_abs());
        let factor = 10u128.saturating_pow(shift.unsigned_abs());
        if shift >= 0 {
            return Self { is_negative, magnitude: magnitude.saturating_mul(factor), dropped: Dropped::Nothing };
        }
        let dropped = match magnitude % factor {
            0 => Dropped::Nothing,
            rest if rest < factor / 2 => Dropped::BelowHalf,
            _ => Dropped::HalfOrMore,
        };
        Self { is_negative, magnitude: magnitude / factor, dropped }
    }

    pub(crate) fn exact(self) -> Option<i128> {
        (self.dropped == Dropped::Nothing).then(|| self.signed(false))
    }

    /// Halves go away from zero, as in SQL.
    pub(crate) fn rounded(self) -> i128 {
        self.signed(self.dropped == Dropped::HalfOrMore)
    }

    pub(crate) fn floor(self) -> i128 {
        self.signed(self.is_negative && self.dropped != Dropped::Nothing)
    }

    fn signed(self, away_from_zero: bool) -> i128 {
        let magnitude = i128::try_from(self.magnitude).unwrap_or(i128::MAX).saturating_add(away_from_zero.into());
        if self.is_negative { -magnitude } else { magnitude }
    }
}

/// The number that eight digits make. Each byte is a digit's value, the first digit in the lowest place.
#[inline(always)]
pub(crate) fn eight_digits(values: u64) -> u64 {
    let pairs = (values.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
    let quads = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
    quads.wrapping_mul(10_000 << 32 | 1) >> 32
}

/// The value of one to sixteen `digits`. It is `None` if they start within eight bytes of the input's end.
#[inline(always)]
pub(crate) fn short_integer(input: &[u8], digits: Range<usize>) -> Option<i64> {
    let values = |at: usize| Some(u64::from_le_bytes(*input.get(at..at + 8)?.first_chunk()?) & 0x0F0F_0F0F_0F0F_0F0F);
    let count = digits.end - digits.start;
    // The shift wraps at 64 bits, so of more than eight digits it keeps all but the last eight.
    let first = eight_digits(values(digits.start)?.wrapping_shl((8 * count as u32).wrapping_neg()));
    Some(if count <= 8 { first } else { first * 100_000_000 + eight_digits(values(digits.end - 8)?) } as i64)
}

/// The value of digits, a point and more digits, under sixteen bytes in all. The digits and the power of ten are exact
/// as floats, so their quotient is the nearest float.
#[inline(always)]
pub(crate) fn short_fraction(input: &[u8], text: Range<usize>) -> Option<f64> {
    static POWERS: [i64; 16] = {
        let (mut powers, mut index) = ([1; 16], 1);
        while index < 16 {
            powers[index] = 10 * powers[index - 1];
            index += 1;
        }
        powers
    };
    let point = text.start + Block::at(input, text.start).non_digits().trailing_zeros() as usize;
    let (whole, fraction) = (short_integer(input, text.start..point)?, short_integer(input, point + 1..text.end)?);
    let power = POWERS[text.end - point - 1];
    Some((whole * power + fraction) as f64 / power as f64)
}

/// An integer's digits, divided by ten to the power of `scale`, with no exponent.
pub(crate) fn with_point(unscaled: &str, scale: i32) -> String {
    let (sign, digits) = unscaled.split_at(usize::from(unscaled.starts_with('-')));
    let places = scale.unsigned_abs() as usize;
    if scale <= 0 {
        return format!("{unscaled}{}", "0".repeat(if digits == "0" { 0 } else { places }));
    }
    let padded = format!("{digits:0>width$}", width = places + 1);
    let (whole, fraction) = padded.split_at(padded.len() - places);
    format!("{sign}{whole}.{fraction}")
}

fn sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] | rest => (false, rest),
    }
}

fn digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

fn parse_exponent(text: &[u8]) -> Option<i64> {
    let (is_negative, text) = sign(text);
    let (digits @ [_, ..], []) = digits(text) else { return None };
    let magnitude = digits.iter().fold(0i64, |sum, digit| (sum * 10 + i64::from(digit - b'0')).min(i32::MAX.into()));
    Some(if is_negative { -magnitude } else { magnitude })
}
