//! Days and microseconds since 1970 as dates, zones, and the text of CAST.

use arrow::array::timezone::Tz;
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, Offset, TimeZone};

use super::super::Cache;
use crate::lower::kernel::Fault;
use crate::lower::types::{DAY, HOUR, MINUTE, SECOND};

/// The short names that Java has, and the database of zones has not.
const SHORT_NAMES: [(&str, &str); 9] = [
    ("Z", "UTC"),
    ("UT", "UTC"),
    ("PST", "America/Los_Angeles"),
    ("CST", "America/Chicago"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("CTT", "Asia/Shanghai"),
    ("AET", "Australia/Sydney"),
    ("ECT", "Europe/Paris"),
];

pub(crate) fn moment(micros: i64) -> Result<NaiveDateTime, Fault> {
    let moment = DateTime::from_timestamp_micros(micros).map(|moment| moment.naive_utc());
    moment.ok_or_else(|| format!("the time {micros} microseconds from 1970 is out of range").into())
}

pub(crate) fn date(days: i64) -> Result<NaiveDate, Fault> {
    moment(days.saturating_mul(DAY)).map(|moment| moment.date())
}

pub(crate) fn days(date: NaiveDate) -> i64 {
    date.signed_duration_since(DateTime::UNIX_EPOCH.date_naive()).num_days()
}

pub(crate) fn days_of(year: i64, month: i64, day: i64) -> Option<i64> {
    NaiveDate::from_ymd_opt(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).map(days)
}

pub(crate) fn time_of(hour: i64, minute: i64, micros: i64) -> Option<i64> {
    let is_valid = (0..24).contains(&hour) && (0..60).contains(&minute) && (0..MINUTE).contains(&micros);
    is_valid.then(|| hour * HOUR + minute * MINUTE + micros)
}

#[derive(Clone, Copy)]
pub(crate) struct Zone(Tz);

impl Zone {
    pub fn named(name: &str) -> Result<Self, Fault> {
        thread_local!(static ZONES: Cache<Zone> = Cache::new());
        let parse = |name: &str| {
            Self::parse(name).ok_or_else(|| {
                Fault::Setting(format!("'{name}' is no time zone; write one like Europe/Berlin or +01:00"))
            })
        };
        ZONES.with(|zones| zones.get(name, parse)).map(|zone| *zone)
    }

    fn parse(name: &str) -> Option<Self> {
        let name = SHORT_NAMES.iter().find(|(short, _)| *short == name).map_or(name, |(_, long)| long);
        let offset = ["UTC", "GMT", "UT"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        let Some(digits) = offset.strip_prefix(['+', '-']) else { return name.parse().ok().map(Self) };
        let (hours, minutes) = digits.split_once(':').or(digits.split_at_checked(2)).unwrap_or((digits, ""));
        format!("{}{hours:0>2}:{minutes:0>2}", &offset[..1]).parse().ok().map(Self)
    }

    fn offset_at(self, instant: i64) -> Result<i64, Fault> {
        Ok(i64::from(self.0.offset_from_utc_datetime(&moment(instant)?).fix().local_minus_utc()) * SECOND)
    }

    pub fn local(self, instant: i64) -> Result<i64, Fault> {
        Ok(instant + self.offset_at(instant)?)
    }

    /// A time that the clock shows twice, or skips, has the offset from before the change.
    pub fn instant(self, local: i64) -> Result<i64, Fault> {
        Ok(match self.0.offset_from_local_datetime(&moment(local)?).earliest() {
            Some(offset) => local - i64::from(offset.fix().local_minus_utc()) * SECOND,
            None => local - self.offset_at(local - DAY)?,
        })
    }
}

pub(crate) fn date_text(date: NaiveDate) -> String {
    let sign = if date.year() < 0 {
        "-"
    } else if date.year() > 9999 {
        "+"
    } else {
        ""
    };
    format!("{sign}{:04}-{:02}-{:02}", date.year().abs(), date.month(), date.day())
}

pub(crate) fn time_text(micros: i64) -> String {
    let time = micros.rem_euclid(DAY);
    let text =
        format!("{:02}:{:02}:{:02}.{:06}", time / HOUR, time % HOUR / MINUTE, time % MINUTE / SECOND, time % SECOND);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// Takes all the digits at the start of `rest`, which must be so many.
fn number(rest: &mut &str, digits: std::ops::RangeInclusive<usize>) -> Option<i64> {
    let (found, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    *rest = after;
    digits.contains(&found.len()).then(|| found.parse().ok())?
}

fn skip(rest: &mut &str, marks: &[char]) -> bool {
    rest.strip_prefix(marks).map(|after| *rest = after).is_some()
}

/// Takes a year, and perhaps a month and a day. Only a whole date has anything after it.
fn take_date(rest: &mut &str) -> Option<i64> {
    let sign = if rest.starts_with('-') { -1 } else { 1 };
    skip(rest, &['-', '+']);
    let year = sign * number(rest, 4..=7)?;
    let mut part = || if rest.is_empty() { Some(1) } else { skip(rest, &['-']).then(|| number(rest, 1..=2))? };
    let days = days_of(year, part()?, part()?)?;
    (rest.is_empty() || rest.starts_with([' ', 'T'])).then_some(days)
}

/// Takes an hour, and perhaps more. Only a time with seconds has anything after it.
fn take_time(rest: &mut &str) -> Option<i64> {
    let hour = number(rest, 1..=2)?;
    let mut part = || if rest.is_empty() { Some(0) } else { skip(rest, &[':']).then(|| number(rest, 1..=2))? };
    let (minute, mut micros) = (part()?, part()? * SECOND);
    if skip(rest, &['.']) {
        let (places, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        micros += fraction(places);
        *rest = after;
    }
    time_of(hour, minute, micros)
}

/// The microseconds of the digits after a point.
pub(super) fn fraction(places: &str) -> i64 {
    places.bytes().chain([b'0'; 6]).take(6).fold(0, |micros, digit| micros * 10 + i64::from(digit - b'0'))
}

pub(crate) fn read_date(mut text: &str) -> Option<i64> {
    take_date(&mut text)
}

pub(crate) fn read_time(text: &str) -> Option<i64> {
    let mut rest = text.strip_prefix('T').unwrap_or(text);
    take_time(&mut rest).filter(|_| rest.is_empty() && text.contains(':'))
}

/// Unless it `is_instant`, a zone in the text is passed over.
pub(crate) fn read_timestamp(text: &str, is_instant: bool) -> Result<Option<i64>, Fault> {
    let mut rest = text;
    let Some(days) = take_date(&mut rest) else {
        if is_instant && read_time(text).is_some() {
            return Err(Fault::Setting(format!("the time '{text}' has no date, for which Spark would take today's")));
        }
        return Ok(None);
    };
    let time = if skip(&mut rest, &[' ', 'T']) { take_time(&mut rest) } else { Some(0) };
    let Some(local) = time.map(|time| days * DAY + time) else { return Ok(None) };
    match rest.trim() {
        "" | "Z" => Ok(Some(local)),
        zone => Zone::named(zone).ok().map(|zone| if is_instant { zone.instant(local) } else { Ok(local) }).transpose(),
    }
}
