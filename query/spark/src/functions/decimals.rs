//! Numbers as digits and a count of places, and their text.

use arrow::datatypes::i256;

/// Text is read to this many digits, which is more than any rounding to 38 looks at.
const MAX_DIGITS: usize = 70;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rounding {
    HalfUp,
    HalfEven,
    Floor,
    Ceiling,
    Down,
}

#[derive(Clone, Copy)]
pub(crate) struct Decimal {
    pub digits: i256,
    pub scale: i32,
}

impl Decimal {
    pub fn new(digits: i128, scale: i32) -> Self {
        Self { digits: i256::from_i128(digits), scale }
    }

    /// As Java's BigDecimal reads it.
    pub fn parse(text: &str) -> Option<Self> {
        let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = number.strip_prefix(['-', '+']).unwrap_or(number);
        let (whole, places) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = [whole, places].concat();
        if all.is_empty() || !all.bytes().all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        let all = all.trim_start_matches('0');
        let kept = &all[..all.len().min(MAX_DIGITS)];
        let digits = if kept.is_empty() { i256::ZERO } else { i256::from_string(kept)? };
        let scale = (places.len() as i32 - (all.len() - kept.len()) as i32).checked_sub(exponent.parse().ok()?)?;
        Some(Self { digits: if number.starts_with('-') { -digits } else { digits }, scale })
    }

    /// By its shortest text. Absent for NaN and the infinities.
    pub fn of_double(number: f64) -> Option<Self> {
        Self::parse(&format!("{number:e}"))
    }

    /// Absent if that takes too many digits.
    pub fn at(self, scale: i32, rounding: Rounding) -> Option<i256> {
        let more = i64::from(scale) - i64::from(self.scale);
        let factor = i256::from(10).checked_pow(more.unsigned_abs().min(76) as u32)?;
        if more >= 0 { self.digits.checked_mul(factor) } else { Some(divide(self.digits, factor, rounding)) }
    }

    pub fn half_up(self, scale: i32) -> Option<i128> {
        self.at(scale, Rounding::HalfUp)?.to_i128()
    }

    pub fn rounded(self, scale: i32, rounding: Rounding) -> Option<Self> {
        if scale >= self.scale { Some(self) } else { Some(Self { digits: self.at(scale, rounding)?, scale }) }
    }

    /// The digits of the quotient, with `scale` places. `divisor` is not zero.
    pub fn over(self, divisor: Self, scale: i32) -> Option<i128> {
        let common = (scale + divisor.scale).max(self.scale);
        let (dividend, divisor) = (self.at(common, Rounding::Down)?, divisor.at(common - scale, Rounding::Down)?);
        divide(dividend, divisor, Rounding::HalfUp).to_i128()
    }

    pub fn to_double(self) -> f64 {
        format!("{}e{}", self.digits, -self.scale).parse().unwrap_or(f64::NAN)
    }
}

fn divide(dividend: i256, divisor: i256, rounding: Rounding) -> i256 {
    let (quotient, rest) = (dividend / divisor, (dividend % divisor).wrapping_abs());
    let is_negative = dividend.is_negative() != divisor.is_negative();
    let to_half = rest.cmp(&(divisor.wrapping_abs() - rest));
    let is_away = match rounding {
        _ if rest == i256::ZERO => false,
        Rounding::HalfUp => to_half.is_ge(),
        Rounding::HalfEven => to_half.is_gt() || (to_half.is_eq() && quotient.as_i128() & 1 == 1),
        Rounding::Floor => is_negative,
        Rounding::Ceiling => !is_negative,
        Rounding::Down => false,
    };
    quotient + i256::from(i32::from(is_away) * if is_negative { -1 } else { 1 })
}

pub(crate) fn parse_decimal(text: &str, scale: i32) -> Option<i128> {
    Decimal::parse(text)?.half_up(scale)
}

/// With all its places, and no exponent.
pub(crate) fn plain(digits: i128, scale: i32) -> String {
    let mut text = format!("{:0width$}", digits.unsigned_abs(), width = scale as usize + 1);
    if scale > 0 {
        text.insert(text.len() - scale as usize, '.');
    }
    if digits < 0 { format!("-{text}") } else { text }
}

/// As Java writes a BigDecimal: with an exponent if it is less than a millionth.
pub(crate) fn java_decimal(digits: i128, scale: i32) -> String {
    let places = digits.unsigned_abs().to_string().len() as i32 - 1;
    if places - scale < -6 { format!("{}E{}", plain(digits, places), places - scale) } else { plain(digits, scale) }
}

/// As Java writes a DOUBLE, or a FLOAT.
pub(crate) fn java_text(number: f64, is_single: bool) -> String {
    let with_point = |digits: &str| if digits.contains('.') { digits.to_owned() } else { format!("{digits}.0") };
    if number.is_nan() {
        "NaN".to_owned()
    } else if number.is_infinite() {
        if number < 0.0 { "-Infinity" } else { "Infinity" }.to_owned()
    } else if number == 0.0 || (1e-3..1e7).contains(&number.abs()) {
        with_point(&if is_single { (number as f32).to_string() } else { number.to_string() })
    } else {
        let text = if is_single { format!("{:e}", number as f32) } else { format!("{number:e}") };
        let (digits, exponent) = text.split_once('e').unwrap_or_default();
        format!("{}E{exponent}", with_point(digits))
    }
}
