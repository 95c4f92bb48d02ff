//! A CSV column's type, when no schema gives it.
//!
//! One `unknown`, a row of totals or a decimal comma would turn a column of numbers into TEXT, and a join on it would
//! then quietly match other rows. So such a column is refused, and only one that is plainly text becomes TEXT.

use arrow::datatypes::DataType;

use super::notation::{GROUP_MARKS, Translator, without_minus};
use crate::infer::Guess;

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

#[derive(Clone)]
pub(super) struct Tally {
    guess: Guess,
    /// The guess if no value is taken for a date, since `date_format` may fit some plain numbers by chance.
    undated: Guess,
    /// Numbers, dates and times, in any spelling.
    typed: usize,
    /// Values such as `unknown`, `Total` or `#REF!`.
    words: usize,
    /// A value such as `01067` or `12a` shows that the column is text.
    has_code: bool,
    /// The first value that is not read as it was meant, and where its row starts.
    odd: Option<(usize, String)>,
}

impl Tally {
    pub fn new() -> Self {
        Self { guess: Guess::Unknown, undated: Guess::Unknown, typed: 0, words: 0, has_code: false, odd: None }
    }

    pub fn observe(&mut self, field: &str, row_start: usize, translator: &Translator<'_>) {
        if translator.is_null(field, false) {
            return;
        }
        let value = field.trim();
        // Only a fraction tells `1 234,5` from a telephone number.
        let is_spaced = value.contains(' ') && translator.decimal.is_none_or(|point| !value.contains(point));
        let (number, date) = (translator.number(field).filter(|_| !is_spaced), translator.date(field));
        let undated = match &number {
            Some(number) => number,
            // Where the decimal mark is a comma, `2.5` is no number, so a word stands in for it.
            None if translator.decimal.is_some() && value.parse::<f64>().is_ok() => "word",
            None => field,
        };
        let read = date.as_deref().unwrap_or(undated);
        self.undated.observe_field(undated);
        self.guess.observe_field(read);
        if self.has_code || value.is_empty() {
            return;
        }
        if self.guess != Guess::Text || is_plain(read) {
            self.typed += 1;
            return;
        }
        if is_local_number(value) || is_local_date(value, translator.has_date_format()) {
            self.typed += 1;
        } else if value.starts_with('#') || !value.contains(char::is_numeric) {
            self.words += 1;
        } else {
            self.has_code = true;
        }
        self.odd.get_or_insert_with(|| (row_start, value.to_owned()));
    }

    pub fn is_empty(&self) -> bool {
        self.guess == Guess::Unknown
    }

    pub fn data_type(&self) -> DataType {
        if self.guess == Guess::Text { &self.undated } else { &self.guess }.data_type()
    }

    /// The value that keeps a column of numbers or dates from being read as one.
    pub fn obstacle(&self) -> Option<&(usize, String)> {
        self.odd.as_ref().filter(|_| self.undated == Guess::Text && !self.has_code && self.typed > self.words)
    }
}

/// The key of the table that bears on a value that cannot be read, and how to set it.
pub(super) fn key_for(value: &str, is_date_column: bool) -> (&'static str, &'static str) {
    let value = value.trim();
    if !value.contains(char::is_numeric) || value.starts_with('#') {
        (
            "null",
            "list the texts that mean a missing value, like null = [\"-\", \"NA\"], and delete any row of units or totals",
        )
    } else if is_date_column || is_local_date(value, true) {
        ("date_format", "give the dates' pattern, like date_format = \"%d/%m/%Y\"")
    } else {
        ("decimal", "set decimal = \",\" for numbers like -1.234,5, or decimal = \".\" for numbers like -1,234.5")
    }
}

fn is_plain(value: &str) -> bool {
    let mut alone = Guess::Unknown;
    alone.observe_field(value);
    alone != Guess::Text
}

/// Such as `1,5`, `1.234,5`, `1,234.5`, `(12)`, `12-` or `−12`. A plain space is no mark: telephone numbers have it.
fn is_local_number(value: &str) -> bool {
    let unsigned = without_minus(value).unwrap_or(value);
    let are_digits = |text: &str| !text.is_empty() && text.chars().all(char::is_numeric);
    let is_whole = |text: &str, point: Option<char>| {
        let mark = text.chars().find(|mark| GROUP_MARKS.contains(mark) && Some(*mark) != point);
        let mut groups = text.split(|character| Some(character) == mark);
        let first = groups.next().unwrap_or_default();
        are_digits(first)
            && (text == "0" || !first.starts_with('0'))
            && (first.len() < 20 || !first.is_ascii())
            && groups.all(|group| first.len() <= 3 && group.len() == 3 && are_digits(group))
    };
    let has_fraction = |point: char| {
        unsigned.rsplit_once(point).is_some_and(|(whole, rest)| is_whole(whole, Some(point)) && are_digits(rest))
    };
    // Three points make an IP address.
    unsigned.matches('.').count() < 3 && (is_whole(unsigned, None) || [',', '.', '．'].into_iter().any(has_fraction))
}

/// Such as `31/01/2024`, `1.2.2024 09:30` or `31 Jan 2024`. With a short year, `1.2.24` may as well be a version.
fn is_local_date(value: &str, takes_short_year: bool) -> bool {
    let mut parts = value.split(['/', '.', '-', ' ', ',']).filter(|part| !part.is_empty());
    let is_number = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let is_day_or_month = |part: &str| {
        (part.len() <= 2 && is_number(part) && part.parse().is_ok_and(|number: u8| (1..=31).contains(&number)))
            || part.get(..3).is_some_and(|start| MONTHS.iter().any(|month| month.eq_ignore_ascii_case(start)))
    };
    let is_year = |part: &str| match part.len() {
        2 => is_number(part) && takes_short_year,
        4 => is_number(part) && (part.starts_with("19") || part.starts_with("20")),
        _ => false,
    };
    parts.next().is_some_and(is_day_or_month)
        && parts.next().is_some_and(is_day_or_month)
        && parts.next().is_some_and(is_year)
        && parts.next().is_none_or(|time| time.contains(':'))
}
