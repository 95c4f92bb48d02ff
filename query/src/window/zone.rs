//! A time zone's clock and calendar. A *reading* is what the clock shows, as microseconds since it showed 1970.

use std::fmt;
use std::hash::{Hash, Hasher};

use arrow::array::timezone::Tz;
use chrono::{DateTime, Datelike, Months, NaiveDateTime, Offset, TimeZone};

use super::{DAY, SECOND};
use crate::error::SqlResult;

/// About 190,000 years, which is within what chrono holds.
const FURTHEST: i64 = 6_000_000_000_000_000_000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Zone(Tz);

impl Zone {
    pub fn named(name: &str) -> SqlResult<Self> {
        Ok(Self(name.parse()?))
    }

    /// The zone's offsets from UTC in each season of the years 2000 to 2040.
    pub(super) fn offsets(self) -> impl Iterator<Item = i64> {
        (30 * 4..70 * 4).map(move |season| season * 365 * DAY / 4).map(move |time| self.reading(time) - time)
    }

    pub(super) fn reading(self, time: i64) -> i64 {
        let offset = self.0.offset_from_utc_datetime(&calendar(time)).fix().local_minus_utc();
        time.saturating_add(i64::from(offset) * SECOND)
    }

    /// The first instant at which the clock shows `reading`, or skips past it.
    pub(super) fn instant(self, reading: i64) -> i64 {
        if let Some(offset) = self.0.offset_from_local_datetime(&calendar(reading)).earliest() {
            return reading.saturating_sub(i64::from(offset.fix().local_minus_utc()) * SECOND);
        }
        let (mut before, mut after) = (reading - DAY, reading + DAY);
        while after - before > 1 {
            let middle = before.midpoint(after);
            *(if self.reading(middle) < reading { &mut before } else { &mut after }) = middle;
        }
        after
    }

    /// The number of the month that holds `time`, from January 1970.
    pub(super) fn month(self, time: i64) -> i64 {
        let date = calendar(self.reading(time));
        (i64::from(date.year()) - 1970) * 12 + i64::from(date.month0())
    }

    pub(super) fn start_of_month(self, month: i64) -> i64 {
        let count = Months::new(u32::try_from(month.unsigned_abs()).unwrap_or(u32::MAX));
        let date =
            if month < 0 { calendar(0).checked_sub_months(count) } else { calendar(0).checked_add_months(count) };
        let reading = date.map(|date| date.and_utc().timestamp_micros()).filter(|reading| reading.abs() < FURTHEST);
        reading.map_or(if month < 0 { i64::MIN } else { i64::MAX }, |reading| self.instant(reading))
    }
}

fn calendar(micros: i64) -> NaiveDateTime {
    DateTime::from_timestamp_micros(micros.clamp(-FURTHEST, FURTHEST)).unwrap_or_default().naive_utc()
}

/// The name as the query wrote it, or `+HH:MM`.
impl fmt::Display for Zone {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl Eq for Zone {}

impl Hash for Zone {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.to_string().hash(hasher);
    }
}
