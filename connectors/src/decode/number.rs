//! Decimal digits to integers, without passing through a float.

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
