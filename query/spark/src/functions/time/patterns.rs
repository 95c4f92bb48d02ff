//! Java's patterns for dates and times, such as `yyyy-MM-dd HH:mm:ss`, as Spark writes and reads them.

use std::fmt::Write;
use std::rc::Rc;

use chrono::Datelike;

use super::super::Cache;
use super::clock::{self, Zone};
use crate::lower::kernel::Fault;
use crate::lower::types::{DAY, HOUR, MINUTE, SECOND};

pub(super) const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(super) const DAY_NAMES: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

const MAX_DEPTH: usize = 10;

pub(crate) struct Pattern(Vec<Piece>);

enum Piece {
    Literal(char),
    /// A letter, and how many of it.
    Field(char, usize),
    /// What stands in brackets.
    Optional(Pattern),
}

/// Whether `text` is a pattern that has a field, and that neither strftime nor PostgreSQL would read.
pub(crate) fn is_java_pattern(text: &str, is_for_writing: bool) -> bool {
    let has_own_field = ["yy", "dd", "HH", "EEE", "MMM"].iter().any(|field| text.contains(field));
    // PostgreSQL's have DD for the day, HH24 for the hour, and perhaps mm for the month.
    let is_month_small = text.find("mm").is_some_and(|place| !text[..place].contains(['H', 'h']));
    let is_doubtful = text.contains(|mark: char| "%D".contains(mark) || mark.is_ascii_digit()) || is_month_small;
    // The default dialect's local times have lost their zone.
    has_own_field && !is_doubtful && Pattern::of(text).is_ok_and(|pattern| !(is_for_writing && pattern.has_any("XxZz")))
}

impl Pattern {
    pub fn of(text: &str) -> Result<Rc<Self>, Fault> {
        thread_local!(static PATTERNS: Cache<Pattern> = Cache::new());
        let parse = |text: &str| {
            Self::parse(&mut text.chars().peekable(), 0)
                .map_err(|cause| Fault::Setting(format!("the date pattern '{text}' {cause}")))
        };
        PATTERNS.with(|patterns| patterns.get(text, parse))
    }

    fn parse(letters: &mut std::iter::Peekable<std::str::Chars>, depth: usize) -> Result<Self, String> {
        let mut pieces = Vec::new();
        while let Some(letter) = letters.next() {
            match letter {
                '\'' if letters.next_if_eq(&'\'').is_some() => pieces.push(Piece::Literal('\'')),
                '\'' => loop {
                    match letters.next().ok_or("has a quote that is not closed")? {
                        '\'' if letters.next_if_eq(&'\'').is_none() => break,
                        quoted => pieces.push(Piece::Literal(quoted)),
                    }
                },
                '[' if depth < MAX_DEPTH => pieces.push(Piece::Optional(Self::parse(letters, depth + 1)?)),
                ']' if depth > 0 => break,
                _ if letter.is_ascii_alphabetic() || "[]{}#".contains(letter) => {
                    let count = 1 + std::iter::from_fn(|| letters.next_if_eq(&letter)).count();
                    let most = match letter {
                        'a' => 1,
                        'd' | 'H' | 'h' | 'K' | 'k' | 'm' | 's' | 'Q' | 'q' => 2,
                        'D' | 'X' | 'x' | 'Z' | 'z' => 3,
                        'M' | 'L' | 'E' => 4,
                        'y' => 6,
                        'S' => 9,
                        _ => 0,
                    };
                    if count > most {
                        let field = letter.to_string().repeat(count);
                        return Err(format!(
                            "has {field}, which is not supported; a year is yyyy, and other text goes in quotes"
                        ));
                    }
                    pieces.push(Piece::Field(letter, count));
                }
                _ => pieces.push(Piece::Literal(letter)),
            }
        }
        Ok(Self(pieces))
    }

    pub fn has_any(&self, letters: &str) -> bool {
        self.0.iter().any(|piece| match piece {
            Piece::Literal(_) => false,
            Piece::Field(letter, _) => letters.contains(*letter),
            Piece::Optional(inner) => inner.has_any(letters),
        })
    }

    /// In UTC.
    pub fn write(&self, micros: i64) -> Result<String, Fault> {
        let (date, time, mut out) = (clock::moment(micros)?.date(), micros.rem_euclid(DAY), String::new());
        let name = |name: &str, count: usize| if count == 4 { name } else { &name[..3] }.to_owned();
        for piece in &self.0 {
            let (letter, count) = match piece {
                Piece::Literal(letter) => {
                    out.push(*letter);
                    continue;
                }
                Piece::Optional(inner) => {
                    out += &inner.write(micros)?;
                    continue;
                }
                Piece::Field(letter, count) => (*letter, *count),
            };
            let number: i64 = match (letter, count) {
                ('y', 2) => date.year().rem_euclid(100).into(),
                ('y', _) if (0..10_000).contains(&date.year()) => date.year().into(),
                ('M' | 'L', 1 | 2) => date.month().into(),
                ('d', _) => date.day().into(),
                ('D', _) => date.ordinal().into(),
                ('Q' | 'q', _) => date.quarter().into(),
                ('H', _) => time / HOUR,
                ('k', _) => (time / HOUR + 23) % 24 + 1,
                ('K', _) => time / HOUR % 12,
                ('h', _) => (time / HOUR + 11) % 12 + 1,
                ('m', _) => time % HOUR / MINUTE,
                ('s', _) => time % MINUTE / SECOND,
                ('S', _) => time % SECOND * 1000 / 10_i64.pow(9 - count as u32),
                _ => {
                    out += &match (letter, count) {
                        ('y', ..4) => date.year().to_string(),
                        ('y', _) => format!("{:+0width$}", date.year(), width = count + 1),
                        ('M' | 'L', _) => name(MONTH_NAMES[date.month0() as usize], count),
                        ('E', _) => name(DAY_NAMES[date.weekday() as usize], count),
                        ('a', _) => if time < 12 * HOUR { "AM" } else { "PM" }.to_owned(),
                        ('X', _) => "Z".to_owned(),
                        ('z', _) => "UTC".to_owned(),
                        ('x', 1) => "+00".to_owned(),
                        ('x', 3) => "+00:00".to_owned(),
                        _ => "+0000".to_owned(),
                    };
                    continue;
                }
            };
            let _ = write!(out, "{number:0count$}");
        }
        Ok(out)
    }

    /// The time on the clock, and its zone if the text has one.
    pub fn read(&self, text: &str) -> Result<Option<(i64, Option<Zone>)>, Fault> {
        if self.has_any("EQqz") {
            return Err(Fault::Setting("a date pattern that reads text cannot have E, Q, q or z".to_owned()));
        }
        let mut fields = Fields::default();
        Ok(self
            .take(text, &mut fields)
            .filter(|rest| rest.is_empty())
            .and_then(|_| Some((fields.local()?, fields.zone))))
    }

    /// Gives the text that is left.
    fn take<'t>(&self, mut rest: &'t str, fields: &mut Fields) -> Option<&'t str> {
        for (place, piece) in self.0.iter().enumerate() {
            rest = match *piece {
                Piece::Literal(letter) => rest.strip_prefix(|found: char| found.eq_ignore_ascii_case(&letter))?,
                Piece::Optional(ref inner) => {
                    let before = *fields;
                    inner.take(rest, fields).unwrap_or_else(|| {
                        *fields = before;
                        rest
                    })
                }
                Piece::Field(letter, count) => {
                    fields.take(letter, count, rest, self.0[place + 1..].iter().map_while(Piece::width).sum())?
                }
            };
        }
        Some(rest)
    }
}

impl Piece {
    /// Absent unless it always has so many digits.
    fn width(&self) -> Option<usize> {
        match *self {
            Self::Field('y' | 'M' | 'L' | 'd' | 'H' | 'h' | 'K' | 'k' | 'm' | 's', 2) => Some(2),
            Self::Field('D', 3) => Some(3),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Fields {
    year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    day_of_year: Option<i64>,
    hour: Option<i64>,
    hour_of_half: i64,
    is_afternoon: bool,
    minute: i64,
    micros: i64,
    zone: Option<Zone>,
}

impl Fields {
    /// `reserved` digits are those of the fields that follow at once.
    fn take<'t>(&mut self, letter: char, count: usize, text: &'t str, reserved: usize) -> Option<&'t str> {
        let one_of = |names: &[&str], length: usize| {
            names.iter().zip(0..).find_map(|(name, place)| {
                let (found, rest) = text.split_at_checked(name.len().min(length))?;
                found.eq_ignore_ascii_case(&name[..found.len()]).then_some((place, rest))
            })
        };
        match (letter, count) {
            ('M' | 'L', 3..) => {
                let (place, rest) = one_of(&MONTH_NAMES, if count == 3 { 3 } else { usize::MAX })?;
                self.month = Some(place + 1);
                return Some(rest);
            }
            ('a', _) => {
                let (place, rest) = one_of(&["AM", "PM"], 2)?;
                self.is_afternoon = place == 1;
                return Some(rest);
            }
            ('X' | 'x' | 'Z', _) => return self.take_offset(letter, count, text),
            _ => {}
        }
        let digits = text.bytes().take_while(u8::is_ascii_digit).count();
        let length = match (letter, Piece::Field(letter, count).width()) {
            (_, Some(width)) => width,
            ('S', _) => digits.min(count).max(1),
            ('y', _) if count >= 4 => Some(count).filter(|_| digits <= count + reserved)?,
            _ => digits.saturating_sub(reserved).max(count),
        };
        let (found, rest) = text.split_at_checked(length).filter(|_| length <= digits)?;
        let number: i64 = found.parse().ok()?;
        match (letter, number) {
            ('y', _) => self.year = Some(if count == 2 { 2000 + number } else { number }),
            ('M' | 'L', _) => self.month = Some(number),
            ('d', _) => self.day = Some(number),
            ('D', 1..=366) => self.day_of_year = Some(number),
            ('H', ..24) | ('k', 1..=24) => self.hour = Some(number % 24),
            ('K', ..12) | ('h', 1..=12) => self.hour_of_half = number % 12,
            ('m', _) => self.minute = number,
            ('s', ..60) => self.micros += number * SECOND,
            ('S', _) => self.micros += clock::fraction(found),
            _ => return None,
        }
        Some(rest)
    }

    fn take_offset<'t>(&mut self, letter: char, count: usize, text: &'t str) -> Option<&'t str> {
        let found = text.bytes().skip(1).take_while(|&mark| mark.is_ascii_digit() || mark == b':').count();
        let has_colon = count == 3 && letter != 'Z';
        let length = match text.chars().next()? {
            'Z' | 'z' if letter == 'X' => return Some(&text[1..]),
            '+' | '-' if has_colon => 6,
            '+' | '-' if count == 1 && letter != 'Z' && found < 4 => 3,
            '+' | '-' => 5,
            _ => return None,
        };
        let (offset, rest) = text
            .split_at_checked(length)
            .filter(|(offset, _)| length <= found + 1 && offset.contains(':') == has_colon)?;
        self.zone = Some(Zone::named(offset).ok()?);
        Some(rest)
    }

    fn local(&self) -> Option<i64> {
        let year = self.year.unwrap_or(1970);
        let days = match self.day_of_year {
            Some(day) => Some(clock::days_of(year, 1, 1)? + day - 1)
                .filter(|&days| Some(days) <= clock::days_of(year, 12, 31))?,
            None => clock::days_of(year, self.month.unwrap_or(1), self.day.unwrap_or(1))?,
        };
        // Java finds a day of the year that is not the day of the month to be a conflict.
        let date = clock::date(days).ok()?;
        let agrees = |given: Option<i64>, found: u32| given.is_none_or(|given| given == i64::from(found));
        let hour = self.hour.unwrap_or(self.hour_of_half + 12 * i64::from(self.is_afternoon));
        let time = clock::time_of(hour, self.minute, self.micros)?;
        (agrees(self.month, date.month()) && agrees(self.day, date.day())).then_some(days * DAY + time)
    }
}
