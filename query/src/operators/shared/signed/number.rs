//! A sum of integers or floats with no rounding, so that a term can be taken out again without a trace.

use num_bigint::BigInt;

/// How many terms were NaN, infinity, and minus infinity.
type NonFinite = [i64; 3];

const SMALL_BYTES: usize = 20;

/// A mantissa times two to the power of an exponent.
#[derive(Clone, Debug)]
pub(super) enum Number {
    Small { mantissa: i128, exponent: i32 },
    Wide(Box<Wide>),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Wide {
    mantissa: BigInt,
    exponent: i32,
    non_finite: NonFinite,
}

impl Default for Number {
    fn default() -> Self {
        Self::of_integer(0)
    }
}

impl Number {
    #[inline]
    pub fn of_integer(mantissa: i128) -> Self {
        Self::Small { mantissa, exponent: 0 }
    }

    #[inline]
    pub fn of_float(value: f64) -> Self {
        if !value.is_finite() {
            let non_finite = [value.is_nan(), value == f64::INFINITY, value == f64::NEG_INFINITY].map(i64::from);
            return Self::Wide(Box::new(Wide { non_finite, ..Wide::default() }));
        }
        let (stored_exponent, fraction) = ((value.to_bits() >> 52 & 0x7ff) as i32, value.to_bits() & ((1 << 52) - 1));
        let digits = fraction | u64::from(stored_exponent > 0) << 52;
        let zeros = digits.trailing_zeros().min(52);
        let mantissa = i128::from(digits >> zeros) * if value < 0.0 { -1 } else { 1 };
        Self::Small { mantissa, exponent: stored_exponent.max(1) - 1075 + zeros as i32 }
    }

    /// Adds `term` as often as `weight` says.
    #[inline]
    pub fn add(&mut self, term: &Self, weight: i64) {
        if let (Self::Small { mantissa, exponent }, Self::Small { mantissa: other, exponent: of_other }) =
            (&mut *self, term)
            && let Some(other) = if weight == 1 { Some(*other) } else { other.checked_mul(weight.into()) }
            && let Some(sum) = small_sum((*mantissa, *exponent), (other, *of_other))
        {
            (*mantissa, *exponent) = sum;
            return;
        }
        self.add_widely(term, weight);
    }

    #[cold]
    fn add_widely(&mut self, term: &Self, weight: i64) {
        let (mut sum, term) = (std::mem::take(self).into_wide(), term.clone().into_wide());
        let exponent = sum.exponent.min(term.exponent);
        sum.mantissa =
            (sum.mantissa << (sum.exponent - exponent)) + ((term.mantissa * weight) << (term.exponent - exponent));
        sum.exponent = exponent;
        sum.non_finite.iter_mut().zip(term.non_finite).for_each(|(count, more)| *count += more * weight);
        *self = sum.narrowed();
    }

    /// Of finite numbers.
    pub fn times(&self, other: &Self) -> Self {
        if let (Self::Small { mantissa, exponent }, Self::Small { mantissa: other, exponent: of_other }) = (self, other)
            && let Some(mantissa) = mantissa.checked_mul(*other)
        {
            return Self::Small { mantissa, exponent: exponent + of_other };
        }
        let (one, other) = (self.clone().into_wide(), other.clone().into_wide());
        Wide { mantissa: one.mantissa * other.mantissa, exponent: one.exponent + other.exponent, ..Wide::default() }
            .narrowed()
    }

    pub fn is_finite(&self) -> bool {
        !matches!(self, Self::Wide(wide) if wide.non_finite != [0; 3])
    }

    /// The nearest float.
    pub fn to_float(&self) -> f64 {
        let (mantissa, exponent) = match self {
            Self::Small { mantissa, exponent } => (*mantissa, *exponent),
            Self::Wide(wide) => match wide.non_finite {
                [0, 0, 0] => wide.leading_bits(),
                [0, _, 0] => return f64::INFINITY,
                [0, 0, _] => return f64::NEG_INFINITY,
                _ => return f64::NAN,
            },
        };
        // No one float is as large as the scale may be.
        let steps = [exponent / 3, exponent / 3, exponent - exponent / 3 * 2];
        steps.into_iter().fold(mantissa as f64, |value, step| {
            value * f64::from_bits(((1023 + step.clamp(-1022, 1023)) as u64) << 52)
        })
    }

    /// Of a sum of integers.
    pub fn to_integer(&self) -> BigInt {
        let Wide { mantissa, exponent, .. } = self.clone().into_wide();
        mantissa << exponent
    }

    /// Of a sum of integers, if it fits.
    #[inline]
    pub fn to_small_integer(&self) -> Option<i128> {
        match self {
            Self::Small { mantissa, exponent: 0 } => Some(*mantissa),
            _ => self.to_integer().try_into().ok(),
        }
    }

    /// The exponent in 4 bytes, then the mantissa in 16; or else the counts of what is not finite in 8 bytes each, and
    /// then the mantissa. All are little-endian. State files hold this.
    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Small { mantissa, exponent } => {
                out.extend(exponent.to_le_bytes());
                out.extend(mantissa.to_le_bytes());
            }
            Self::Wide(wide) => {
                out.extend(wide.exponent.to_le_bytes());
                out.extend(wide.non_finite.into_iter().flat_map(i64::to_le_bytes));
                out.extend(wide.mantissa.to_signed_bytes_le());
            }
        }
    }

    pub fn read(bytes: &[u8]) -> Option<Self> {
        let (exponent, rest) = bytes.split_first_chunk()?;
        let exponent = i32::from_le_bytes(*exponent);
        if bytes.len() == SMALL_BYTES {
            return Some(Self::Small { mantissa: i128::from_le_bytes(rest.try_into().ok()?), exponent });
        }
        let (counts, mantissa) = rest.split_at_checked(size_of::<NonFinite>())?;
        let non_finite = std::array::from_fn(|place| i64::from_le_bytes(counts.as_chunks().0[place]));
        Some(Self::Wide(Box::new(Wide { mantissa: BigInt::from_signed_bytes_le(mantissa), exponent, non_finite })))
    }

    pub fn heap_bytes(&self) -> usize {
        if let Self::Wide(wide) = self { size_of::<Wide>() + wide.mantissa.bits().div_ceil(8) as usize } else { 0 }
    }

    fn into_wide(self) -> Wide {
        match self {
            Self::Small { mantissa, exponent } => Wide { mantissa: mantissa.into(), exponent, ..Wide::default() },
            Self::Wide(wide) => *wide,
        }
    }
}

impl Wide {
    fn narrowed(mut self) -> Number {
        let zeros = self.mantissa.trailing_zeros().map(|zeros| zeros as i32);
        self.mantissa >>= zeros.unwrap_or(0);
        self.exponent = zeros.map_or(0, |zeros| self.exponent + zeros);
        match i128::try_from(&self.mantissa) {
            Ok(mantissa) if self.non_finite == [0; 3] => Number::Small { mantissa, exponent: self.exponent },
            _ => Number::Wide(Box::new(self)),
        }
    }

    /// A small number that rounds to the same float. The mantissa is odd, so the last bit stands for all that are cut.
    fn leading_bits(&self) -> (i128, i32) {
        let cut = self.mantissa.bits().saturating_sub(120);
        (i128::try_from(&self.mantissa >> cut).unwrap_or_default() | i128::from(cut > 0), self.exponent + cut as i32)
    }
}

#[inline]
fn small_sum(one: (i128, i32), other: (i128, i32)) -> Option<(i128, i32)> {
    if one.0 == 0 || other.0 == 0 {
        return Some(if other.0 == 0 { one } else { other });
    }
    let ((fine, exponent), (coarse, of_coarse)) = if one.1 <= other.1 { (one, other) } else { (other, one) };
    let shift = (of_coarse - exponent) as u32;
    let aligned = (shift < coarse.unsigned_abs().leading_zeros()).then(|| coarse << shift)?;
    Some((fine.checked_add(aligned)?, exponent))
}

#[cfg(test)]
mod tests;
