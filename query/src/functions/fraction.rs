//! A number as the quotient of two integers, so that a division loses nothing.

use std::sync::LazyLock;

use arrow::datatypes::{DECIMAL256_MAX_PRECISION, i256};

/// A DOUBLE holds every integer below this.
const EXACT_IN_A_DOUBLE: i64 = 1 << 53;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Rounding {
    HalfAwayFromZero,
    TowardZero,
    Floor,
    Ceiling,
}

/// An operation gives `None` if its result needs more than 76 digits above or below the line, even in lowest terms.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fraction {
    pub numerator: i256,
    /// Never negative. Zero makes an infinity, or NaN if the numerator is zero too.
    pub denominator: i256,
}

pub(super) fn power_of_ten(exponent: usize) -> Option<i256> {
    static POWERS: LazyLock<Vec<i256>> =
        LazyLock::new(|| (0..=DECIMAL256_MAX_PRECISION).map(|n| i256::from(10).wrapping_pow(n.into())).collect());
    POWERS.get(exponent).copied()
}

impl Fraction {
    pub const ZERO: Self = Self::new(i256::ZERO, i256::ONE);

    pub const fn new(numerator: i256, denominator: i256) -> Self {
        Self { numerator, denominator }
    }

    /// The number that `double` stands for, which has `scale` places if that is known.
    pub fn of_double(double: f64, scale: Option<u8>) -> Option<Self> {
        if !double.is_finite() {
            let sign = if double.is_nan() { 0 } else { double.signum() as i64 };
            return Some(Self::new(sign.into(), i256::ZERO));
        }
        let Some(scale) = scale else { return Self::simplest(double) };
        let unscaled = (double * 10f64.powi(scale.into())).round();
        if unscaled.abs() < 1e15 {
            return Some(Self::new((unscaled as i64).into(), power_of_ten(scale.into())?));
        }
        Self::shortest(double)?.round(scale.into(), Rounding::HalfAwayFromZero)
    }

    /// The decimal with the fewest digits that reads as `double`.
    fn shortest(double: f64) -> Option<Self> {
        let text = double.to_string();
        let (whole, places) = text.split_once('.').unwrap_or((&text, ""));
        Some(Self::new(i256::from_string(&format!("{whole}{places}"))?, power_of_ten(places.len())?))
    }

    /// The first convergent of the continued fraction that reads as `double`. So 0.3333333333333333 is a third again.
    fn simplest(double: f64) -> Option<Self> {
        let mut rest = Self::shortest(double)?;
        let (mut before, mut last) = (Self::ZERO, Self::new(i256::ONE, i256::ZERO));
        while rest.is_finite() && last.to_double() != double {
            let whole = rest.scaled(0, Rounding::Floor)?;
            let next =
                Self::new(whole * last.numerator + before.numerator, whole * last.denominator + before.denominator);
            (before, last) = (last, next);
            rest = Self::new(rest.denominator, rest.numerator - whole * rest.denominator);
        }
        Some(last)
    }

    pub fn is_finite(self) -> bool {
        self.denominator != i256::ZERO
    }

    pub fn is_zero(self) -> bool {
        self.numerator == i256::ZERO && self.is_finite()
    }

    /// The nearest DOUBLE.
    pub fn to_double(self) -> f64 {
        let exact = |integer: i256| {
            let integer = i64::try_from(integer.to_i128()?).ok()?;
            (-EXACT_IN_A_DOUBLE..EXACT_IN_A_DOUBLE).contains(&integer).then_some(integer as f64)
        };
        if let (Some(numerator), Some(denominator)) = (exact(self.numerator), exact(self.denominator)) {
            return numerator / denominator;
        }
        // The quotient gets 64 bits and a last one for any remainder, so that it is rounded only once.
        let dropped = (bits(self.denominator) - 190).max(0);
        let (above, below) = (self.numerator.wrapping_abs(), self.denominator >> dropped as u8);
        let shift = 65 + bits(below) - bits(above);
        let (above, below) = (above << shift.max(0) as u8, below << (-shift).max(0) as u8);
        let quotient = (above / below).as_i128() | i128::from(above % below != i256::ZERO);
        (quotient * self.numerator.signum().as_i128()) as f64 * 2f64.powi(-shift - dropped)
    }

    pub fn negated(self) -> Option<Self> {
        Some(Self::new(self.numerator.checked_neg()?, self.denominator))
    }

    pub fn plus(self, other: Self) -> Option<Self> {
        let sum = |one: Self, by: i256, other: Self, other_by: i256| {
            let numerator = one.numerator.checked_mul(by)?.checked_add(other.numerator.checked_mul(other_by)?)?;
            Some(Self::new(numerator, one.denominator.checked_mul(by)?))
        };
        let is_alike = self.denominator == other.denominator;
        let (by, other_by) = if is_alike { (i256::ONE, i256::ONE) } else { (other.denominator, self.denominator) };
        sum(self, by, other, other_by).or_else(|| {
            let (one, other) = (self.reduced(), other.reduced());
            let ratio = Self::new(other.denominator, one.denominator).reduced();
            sum(one, ratio.numerator, other, ratio.denominator)
        })
    }

    pub fn minus(self, other: Self) -> Option<Self> {
        self.plus(other.negated()?)
    }

    pub fn times(self, other: Self) -> Option<Self> {
        let product = |one: Self, other: Self| {
            let numerator = one.numerator.checked_mul(other.numerator)?;
            Some(Self::new(numerator, one.denominator.checked_mul(other.denominator)?))
        };
        product(self, other).or_else(|| {
            let (one, other) = (self.reduced(), other.reduced());
            let crossed = |above: Self, below: Self| Self::new(above.numerator, below.denominator).reduced();
            product(crossed(one, other), crossed(other, one))
        })
    }

    /// `other` is not zero.
    pub fn over(self, other: Self) -> Option<Self> {
        self.times(Self::new(other.denominator * other.numerator.signum(), other.numerator.checked_abs()?))
    }

    pub fn remainder(self, other: Self) -> Option<Self> {
        self.minus(self.over(other)?.round(0, Rounding::TowardZero)?.times(other)?)
    }

    pub fn round(self, places: i64, rounding: Rounding) -> Option<Self> {
        let unit = power_of_ten(usize::try_from(places.unsigned_abs()).ok()?);
        match unit {
            _ if !self.is_finite() => Some(self),
            None => Some(if places < 0 { Self::ZERO } else { self }),
            Some(unit) if places < 0 => {
                let unit = Self::new(unit, i256::ONE);
                self.over(unit)?.round(0, rounding)?.times(unit)
            }
            Some(unit) => Some(Self::new(self.scaled(places as u8, rounding)?, unit)),
        }
    }

    /// The digits of a DECIMAL with that many places.
    pub fn scaled(self, places: u8, rounding: Rounding) -> Option<i256> {
        let (unit, below) = (power_of_ten(places.into())?, self.denominator);
        if unit == below {
            return Some(self.numerator);
        }
        let divide = |above: i256| above.checked_div(below).map(|quotient| (quotient, above - quotient * below));
        let (quotient, rest) = match self.numerator.checked_mul(unit) {
            Some(above) => divide(above)?,
            None => (0..places).try_fold(divide(self.numerator)?, |(quotient, rest), _| {
                let (digit, rest) = divide(rest.checked_mul(10.into())?)?;
                Some((quotient.checked_mul(10.into())?.checked_add(digit)?, rest))
            })?,
        };
        let goes_away_from_zero = match rounding {
            Rounding::HalfAwayFromZero => rest.wrapping_abs() >= below - rest.wrapping_abs(),
            Rounding::TowardZero => false,
            Rounding::Floor => rest.is_negative(),
            Rounding::Ceiling => rest.is_positive(),
        };
        if goes_away_from_zero { quotient.checked_add(rest.signum()) } else { Some(quotient) }
    }

    fn reduced(self) -> Self {
        let (mut divisor, mut rest) = (self.denominator, self.numerator.wrapping_abs());
        while rest != i256::ZERO {
            (divisor, rest) = (rest, divisor % rest);
        }
        Self::new(self.numerator / divisor, self.denominator / divisor)
    }
}

fn bits(integer: i256) -> i32 {
    let (low, high) = integer.wrapping_abs().to_parts();
    (if high == 0 { 128 - low.leading_zeros() } else { 256 - high.leading_zeros() }) as i32
}
