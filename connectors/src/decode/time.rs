//! Dates and times as producers spell them. The host's zone plays no part.

use std::ops::RangeInclusive;

use chrono::NaiveDate;
use tranche_common::job::EpochUnit;

pub(crate) const MICROS_PER_DAY: i64 = 86_400_000_000;
/// The years 1 to 9999, which RFC 3339 and every sink can hold.
pub(crate) const DAYS: RangeInclusive<i64> = -719_162..=2_932_896;
pub(crate) const MICROS: RangeInclusive<i64> = *DAYS.start() * MICROS_PER_DAY..=(*DAYS.end() + 1) * MICROS_PER_DAY - 1;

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
            if self.eat(b".,").is_some() {
                micros = self.digits(1)? * 100_000;
                let mut weight = 10_000;
                while let Some(digit) = self.digits(1) {
                    micros += digit * weight;
                    weight /= 10;
                }
            }
        }
        Some(((hours * 60 + minutes) * 60 + seconds) * 1_000_000 + micros)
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
