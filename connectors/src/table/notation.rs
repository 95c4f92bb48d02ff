//! A CSV file's own way to write missing values, numbers and dates, turned into the one that columns read.

use std::fmt::Write;

use chrono::format::{Fixed, Item, Numeric, Parsed, StrftimeItems, parse, parse_and_remainder};
use chrono::{DateTime, Datelike};
use tranche_common::job::Notation;
use tranche_common::{Error, Result};

use crate::decode::time;

/// What R, spreadsheets and databases write. As a number or a date they can mean nothing else, but as text `NA` is
/// Namibia.
const USUAL_NULLS: [&str; 7] = ["NA", "N/A", "n/a", "#N/A", "NULL", "null", "\\N"];
/// The marks that may stand between thousands.
pub(super) const GROUP_MARKS: [char; 6] = [',', '.', '\'', '’', '\u{A0}', '\u{202F}'];

pub(super) struct Translator<'a> {
    null: Option<&'a [String]>,
    pub decimal: Option<char>,
    date_format: Option<DateFormat>,
}

impl<'a> Translator<'a> {
    pub fn new(notation: &'a Notation) -> Result<Self> {
        let date_format = notation.date_format.as_deref().map(DateFormat::new).transpose()?;
        Ok(Self { null: notation.null.as_deref(), decimal: notation.decimal, date_format })
    }

    pub fn has_date_format(&self) -> bool {
        self.date_format.is_some()
    }

    pub fn is_null(&self, field: &str, is_text: bool) -> bool {
        let value = field.trim_ascii();
        (!is_text && value.is_empty())
            || match self.null {
                Some(texts) => texts.iter().any(|text| text == value || text == field),
                None => !is_text && USUAL_NULLS.contains(&value),
            }
    }

    /// With a point before its fraction and no marks between its thousands. `None` if `decimal` is not set, or the
    /// marks do not stand where it says.
    pub fn number(&self, field: &str) -> Option<String> {
        let (point, value) = (self.decimal?, field.trim_ascii());
        let (sign, unsigned) = without_minus(value).map_or(("", value), |unsigned| ("-", unsigned));
        let (whole, fraction) =
            unsigned.split_once(point).map_or((unsigned, None), |(whole, rest)| (whole, Some(rest)));
        let is_mark = |mark: char| mark == ' ' || GROUP_MARKS.contains(&mark);
        let mark = whole.chars().find(|&mark| is_mark(mark));
        let groups: Vec<_> = whole.split(|character| Some(character) == mark).collect();
        let is_grouped = (1..=3).contains(&groups[0].len())
            && !groups[0].starts_with('0')
            && groups.iter().all(|group| group.bytes().all(|byte| byte.is_ascii_digit()))
            && groups[1..].iter().all(|group| group.len() == 3);
        if (mark.is_some() && !is_grouped) || fraction.is_some_and(|fraction| fraction.contains(is_mark)) {
            return None;
        }
        let fraction = fraction.map(|digits| format!(".{digits}")).unwrap_or_default();
        Some(format!("{sign}{}{fraction}", groups.concat()))
    }

    /// In RFC 3339's order. A time may follow a pattern that has none. `None` if the field does not fit `date_format`.
    pub fn date(&self, field: &str) -> Option<String> {
        let (format, value, mut parsed) = (self.date_format.as_ref()?, field.trim_ascii(), Parsed::new());
        // Digits that have lost a leading zero could be parted in several ways.
        if value.len() != format.width && value.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let rest = parse_and_remainder(&mut parsed, value, format.items.iter()).ok()?;
        // `%Y` also takes two digits, as a year of the first century.
        let date = parsed.to_naive_date().ok().filter(|date| date.year() >= 1000)?;
        let text = match (parsed.hour_mod_12(), parsed.to_fixed_offset()) {
            (None, _) => format!("{date}{rest}"),
            (Some(_), Ok(offset)) => format!("{date} {}{rest}{offset}", parsed.to_naive_time().ok()?),
            (Some(_), Err(_)) => format!("{date} {}{rest}", parsed.to_naive_time().ok()?),
        };
        time::parse_timestamp(text.as_bytes()).map(|_| text)
    }
}

struct DateFormat {
    items: Vec<Item<'static>>,
    /// The length of a date whose fields all have their full number of digits.
    width: usize,
}

impl DateFormat {
    fn new(pattern: &str) -> Result<Self> {
        // To chrono, `%f` counts nanoseconds. After a point, people mean a fraction by it.
        let pattern = &pattern.replace(".%f", "%.f");
        let refuse = |why: &str, remedy: &str| Err(Error::bad_job(format!("`date_format` {why}")).remedy(remedy));
        let items: Vec<_> = StrftimeItems::new(pattern).map(Item::to_owned).collect();
        if items.contains(&Item::Fixed(Fixed::TimezoneName)) {
            return refuse(
                "has %Z, but a name such as CST stands for several zones",
                "use %z for an offset, or write UTC in its place if all times are in UTC; or list the column as TEXT in \
                 `schema` and parse it in SQL",
            );
        }
        if items.iter().any(|item| matches!(item, Item::Numeric(Numeric::Nanosecond, _))) {
            return refuse(
                "has %f, which counts nanoseconds, so .123 would be read as .000000123",
                "write %.f for a point and a fraction, or %3f, %6f or %9f for that many digits",
            );
        }
        // 2001-11-23 12:34:56
        let (sample, mut text) = (DateTime::from_timestamp_nanos(1_006_518_896_000_000_000), String::new());
        let mut parsed = Parsed::new();
        let is_read =
            write!(text, "{}", sample.format(pattern)).is_ok() && parse(&mut parsed, &text, items.iter()).is_ok();
        let parts = [parsed.hour_div_12(), parsed.hour_mod_12(), parsed.minute(), parsed.second(), parsed.nanosecond()];
        if is_read && parts.iter().any(Option::is_some) && parsed.to_naive_time().is_err() {
            return refuse("has only a part of a time of day", "give it %H and %M, or %I, %M and %p");
        }
        Ok(Self { items, width: text.len() })
    }
}

/// The digits of `-12`, `−12`, or an accountant's `(12)` or `12-`.
pub(super) fn without_minus(value: &str) -> Option<&str> {
    let bracketed = value.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    bracketed.or(value.strip_prefix(['-', '−'])).or(value.strip_suffix('-'))
}
