//! Dates and times as producers spell them. The host's zone plays no part.

use std::ops::RangeInclusive;

use chrono::NaiveDate;
use tranche_common::job::EpochUnit;

pub(crate) const MICROS_PER_DAY: i64 = 86_400_000_000;
/// The years 1 to 9999, which RFC 3339 and every sink can hold.
pub(crate) const DAYS: RangeInclusive<i64> = -719_162..=2_932_896;
pub(crate) const MICROS: RangeInclusive<i64> = *DAYS.start() * MICROS_PER_DAY..=(*DAYS.end() + 1) * MICROS_PER_DAY - 1;

/// The years that digits with no separators are taken to name.
const COMPACT_YEARS: RangeInclusive<i64> = 1900..=2199;

/// The power of ten that turns the unit into microseconds.
pub(crate) fn shift_to_micros(unit: EpochUnit) -> i32 {
    match unit {
        EpochUnit::Seconds => 6,
        EpochUnit::Millis => 3,
        EpochUnit::Micros => 0,
        EpochUnit::Nanos => -3,
    }
}

pub(crate) fn micros_per(unit: EpochUnit) -> Option<i64> {
    u32::try_from(shift_to_micros(unit)).ok().map(|shift| 10i64.pow(shift))
}

/// The unit in which `number` is an instant from 1990 to 2100. No number has two.
pub(crate) fn likely_unit(number: i128) -> Option<EpochUnit> {
    const SECONDS: std::ops::Range<i128> = 631_152_000..4_102_444_800;
    let fits = |unit: &EpochUnit| SECONDS.contains(&(number / 10i128.pow((6 - shift_to_micros(*unit)) as u32)));
    [EpochUnit::Seconds, EpochUnit::Millis, EpochUnit::Micros, EpochUnit::Nanos].into_iter().find(fits)
}

/// Days since 1970. A time may follow only if it is midnight, which is how spreadsheets write dates.
pub(crate) fn parse_date(text: &[u8]) -> Option<i64> {
    parse_timestamp(text).filter(|micros| micros % MICROS_PER_DAY == 0).map(|micros| micros / MICROS_PER_DAY)
}

/// Microseconds since midnight.
pub(crate) fn parse_time(text: &[u8]) -> Option<i64> {
    let mut text = Cursor(text);
    text.time().filter(|&micros| text.0.is_empty() && micros < MICROS_PER_DAY)
}

/// Microseconds since 1970. Digits past the sixth of a fraction are dropped.
pub(crate) fn parse_timestamp(text: &[u8]) -> Option<i64> {
    let mut text = Cursor(text);
    let midnight = text.date()? * MICROS_PER_DAY;
    if text.0.is_empty() {
        return Some(midnight);
    }
    text.eat(b"Tt ")?;
    let time = text.time()?;
    Some(midnight + time - text.zone_seconds()? * 1_000_000)
}

/// ISO 8601's basic format, as microseconds since 1970: `20240301`, `20240301120000` or `20240301T120000Z`.
pub(crate) fn parse_compact(text: &[u8]) -> Option<i64> {
    let mut text = Cursor(text);
    let year = text.digits(4).filter(|year| text.0.get(4) == Some(&b'T') || COMPACT_YEARS.contains(year))?;
    let (month, day) = (text.digits(2)?, text.digits(2)?);
    let days = NaiveDate::from_ymd_opt(year as i32, month as u32, day as u32)?.to_epoch_days();
    let midnight = i64::from(days) * MICROS_PER_DAY;
    if text.0.is_empty() {
        return Some(midnight);
    }
    text.eat(b"T ");
    let (hours, minutes, seconds) = (text.digits(2)?, text.digits(2)?, text.digits(2)?);
    let time = ((hours * 60 + minutes) * 60 + seconds) * 1_000_000 + text.fraction()?;
    (hours < 24 && minutes < 60 && seconds <= 60).then_some(midnight + time - text.zone_seconds()? * 1_000_000)
}

/// Whether digits that [`parse_compact`] does not read may yet be a date, such as `01032024` or `202403011200`.
pub(crate) fn resembles_date(text: &[u8], unit: EpochUnit) -> bool {
    let number = |at: usize, count| Cursor(&text[at..]).digits(count).unwrap_or(0);
    let is_year = |at| COMPACT_YEARS.contains(&number(at, 4));
    let is_day_and_month = |at| {
        let (first, second) = (number(at, 2), number(at + 2, 2));
        (1..=12).contains(&first.min(second)) && first.max(second) <= 31
    };
    match text.len() {
        _ if has_leading_zero(text) => true,
        6 => is_year(0) && (1..=12).contains(&number(4, 2)) || is_day_and_month(2),
        // Today's seconds have ten digits.
        10 if unit == EpochUnit::Seconds => false,
        10 | 12 | 17 => is_year(0) && is_day_and_month(4),
        // A far year, as in 99991231, stands for "never".
        8 | 14 => number(0, 4) >= 1000 && is_day_and_month(4) || is_day_and_month(0) && is_year(4),
        _ => false,
    }
}

/// Whether digits may be a time of day with no colons, such as `0930` or `143000`.
pub(crate) fn resembles_clock(text: &[u8], unit: EpochUnit) -> bool {
    let whole = text.split(|&byte| byte == b'.').next().unwrap_or(text);
    let number = Cursor(&whole[..whole.len().min(6)]).digits(whole.len());
    match (whole.len(), number) {
        _ if has_leading_zero(text) => true,
        // Most of a day's seconds have five digits.
        (5, _) if unit == EpochUnit::Seconds => false,
        (3 | 4, Some(number)) => number <= 2400 && number % 100 < 60,
        (5 | 6, Some(number)) => number <= 240_000 && number / 100 % 100 < 60 && number % 100 < 60,
        _ => false,
    }
}

fn has_leading_zero(text: &[u8]) -> bool {
    matches!(text, [b'0', b'0'..=b'9', ..]) && text.iter().all(|&byte| byte.is_ascii_digit() || byte == b'.')
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    /// Only with the year first: 01/02/2024 is a different day in different countries.
    fn date(&mut self) -> Option<i64> {
        let year = self.digits(4)?;
        let separator = self.eat(b"-/")?;
        let month = self.one_or_two_digits()?;
        self.eat(&[separator])?;
        let day = self.one_or_two_digits()?;
        Some(NaiveDate::from_ymd_opt(year as i32, month as u32, day as u32)?.to_epoch_days().into())
    }

    fn time(&mut self) -> Option<i64> {
        let hours = self.one_or_two_digits().filter(|&hours| hours < 24)?;
        self.eat(b":")?;
        let minutes = self.digits(2).filter(|&minutes| minutes < 60)?;
        let (mut seconds, mut micros) = (0, 0);
        if self.eat(b":").is_some() {
            // A leap second counts as the first of the next minute.
            seconds = self.digits(2).filter(|&seconds| seconds <= 60)?;
            micros = self.fraction()?;
        }
        Some(((hours * 60 + minutes) * 60 + seconds) * 1_000_000 + micros)
    }

    /// The fraction of a second, in microseconds. Zero if there is none.
    #[inline(always)]
    fn fraction(&mut self) -> Option<i64> {
        if self.eat(b".,").is_none() {
            return Some(0);
        }
        let (mut micros, mut weight) = (self.digits(1)? * 100_000, 10_000);
        while let Some(digit) = self.digits(1) {
            micros += digit * weight;
            weight /= 10;
        }
        Some(micros)
    }

    /// Reads all that is left.
    fn zone_seconds(&mut self) -> Option<i64> {
        self.eat(b" ");
        if matches!(self.0, b"" | b"UTC" | b"GMT") {
            return Some(0);
        }
        let seconds = match self.eat(b"Zz+-")? {
            b'Z' | b'z' => 0,
            sign => {
                let hours = self.digits(2).filter(|&hours| hours < 24)?;
                let minutes = if self.eat(b":").is_some() { self.digits(2)? } else { self.digits(2).unwrap_or(0) };
                let seconds = if self.eat(b":").is_some() { self.digits(2)? } else { 0 };
                if minutes >= 60 || seconds >= 60 {
                    return None;
                }
                ((hours * 60 + minutes) * 60 + seconds) * if sign == b'-' { -1 } else { 1 }
            }
        };
        // Java adds the zone's name in brackets. The offset before it has already fixed the instant.
        matches!(self.0, [] | [b'[', .., b']']).then_some(seconds)
    }

    fn eat(&mut self, choices: &[u8]) -> Option<u8> {
        let (&first, rest) = self.0.split_first().filter(|(first, _)| choices.iter().any(|choice| choice == *first))?;
        self.0 = rest;
        Some(first)
    }

    fn one_or_two_digits(&mut self) -> Option<i64> {
        self.digits(2).or_else(|| self.digits(1))
    }

    #[inline(always)]
    fn digits(&mut self, count: usize) -> Option<i64> {
        let (digits, rest) =
            self.0.split_at_checked(count).filter(|(digits, _)| digits.iter().all(u8::is_ascii_digit))?;
        self.0 = rest;
        Some(digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0')))
    }
}
