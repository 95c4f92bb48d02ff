//! A CSV column's type, when no schema gives it.
//!
//! One `n/a`, a row of totals or a decimal comma would turn a column of numbers into TEXT, and a join on it would then
//! quietly match other rows. So such a column is refused, and only one that is plainly text becomes TEXT.

use crate::infer::Guess;

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
/// Between thousands. A plain space is left out, since telephone numbers have it.
const GROUP_MARKS: [char; 5] = [',', '.', '\'', '\u{A0}', '\u{202F}'];

#[derive(Clone)]
pub(super) struct Tally {
    pub guess: Guess,
    /// Numbers, dates and times, in any spelling.
    typed: usize,
    /// Values such as `n/a`, `Total` or `#REF!`.
    words: usize,
    /// A value such as `01067` or `12a` shows that the column is text.
    has_code: bool,
    /// The first value that is not read as it was meant, and where its row starts.
    odd: Option<(usize, String)>,
}

impl Tally {
    pub fn new() -> Self {
        Self { guess: Guess::Unknown, typed: 0, words: 0, has_code: false, odd: None }
    }

    pub fn observe(&mut self, field: &str, row_start: usize) {
        self.guess.observe_field(field);
        let value = field.trim();
        if self.has_code || value.is_empty() {
            return;
        }
        if self.guess != Guess::Text || is_plain(value) {
            self.typed += 1;
            return;
        }
        if is_local_number(value) || is_local_date(value) {
            self.typed += 1;
        } else if value.starts_with('#') || !value.contains(char::is_numeric) {
            self.words += 1;
        } else {
            self.has_code = true;
        }
        self.odd.get_or_insert_with(|| (row_start, value.to_owned()));
    }

    /// The value that keeps a column of numbers or dates from being read as one.
    pub fn obstacle(&self) -> Option<&(usize, String)> {
        self.odd.as_ref().filter(|_| !self.has_code && self.typed > self.words)
    }
}

fn is_plain(value: &str) -> bool {
    let mut alone = Guess::Unknown;
    alone.observe_field(value);
    alone != Guess::Text
}

/// Such as `1,5`, `1.234,5`, `1,234.5`, `(12)`, `12-` or `−12`.
fn is_local_number(value: &str) -> bool {
    let bracketed = value.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let unsigned = bracketed.or(value.strip_prefix(['-', '−'])).or(value.strip_suffix('-')).unwrap_or(value);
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
    unsigned.matches('.').count() < 3 && (is_whole(unsigned, None) || has_fraction(',') || has_fraction('.'))
}

/// Such as `31/01/2024`, `1.2.2024 09:30` or `31 Jan 2024`.
fn is_local_date(value: &str) -> bool {
    let mut parts = value.split(['/', '.', '-', ' ', ',']).filter(|part| !part.is_empty());
    let is_number = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let is_day_or_month = |part: &str| {
        (part.len() <= 2 && is_number(part) && part.parse().is_ok_and(|number: u8| (1..=31).contains(&number)))
            || part.get(..3).is_some_and(|start| MONTHS.iter().any(|month| month.eq_ignore_ascii_case(start)))
    };
    let is_year = |part: &str| part.len() == 4 && is_number(part) && (part.starts_with("19") || part.starts_with("20"));
    parts.next().is_some_and(is_day_or_month)
        && parts.next().is_some_and(is_day_or_month)
        && parts.next().is_some_and(is_year)
        && parts.next().is_none_or(|time| time.contains(':'))
}
