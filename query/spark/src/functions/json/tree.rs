//! JSON as Spark reads it: strings may have single quotes, keys may repeat, and what follows the value is passed over.

use std::borrow::Cow;
use std::fmt;

use super::super::decimals::java_text;

const MAX_DEPTH: usize = 200;

pub(super) enum Json<'a> {
    Null,
    Bool(bool),
    /// As it was written.
    Number(&'a str),
    Text(Cow<'a, str>),
    Array(Vec<Json<'a>>),
    Object(Vec<(Cow<'a, str>, Json<'a>)>),
}

impl<'a> Json<'a> {
    /// Only `from_json` reads NaN and the infinities, and only the others read a control character in a string.
    pub fn parse(text: &'a str, is_typed: bool) -> Option<Self> {
        Reader { rest: text, is_typed }.value(0)
    }

    /// A string has no quotes.
    pub fn bare(&self) -> Cow<'a, str> {
        if let Self::Text(text) = self { text.clone() } else { self.to_string().into() }
    }
}

struct Reader<'a> {
    rest: &'a str,
    is_typed: bool,
}

impl<'a> Reader<'a> {
    fn skip(&mut self, mark: &str) -> bool {
        self.rest = self.rest.trim_start_matches([' ', '\t', '\n', '\r']);
        self.rest.strip_prefix(mark).map(|after| self.rest = after).is_some()
    }

    fn value(&mut self, depth: usize) -> Option<Json<'a>> {
        if depth > MAX_DEPTH {
            None
        } else if self.skip("[") {
            self.until("]", |reader| reader.value(depth + 1)).map(Json::Array)
        } else if self.skip("{") {
            self.until("}", |reader| Some((reader.text()?, reader.skip(":").then(|| reader.value(depth + 1))??)))
                .map(Json::Object)
        } else if self.rest.starts_with(['"', '\'']) {
            self.text().map(Json::Text)
        } else {
            let length =
                self.rest.bytes().take_while(|mark| mark.is_ascii_alphanumeric() || b"+-.".contains(mark)).count();
            let word;
            (word, self.rest) = self.rest.split_at(length);
            match word {
                "null" => Some(Json::Null),
                "true" | "false" => Some(Json::Bool(word == "true")),
                "NaN" | "Infinity" | "-Infinity" | "+Infinity" | "+INF" | "-INF" => {
                    self.is_typed.then_some(Json::Number(word))
                }
                _ => is_number(word).then_some(Json::Number(word)),
            }
        }
    }

    fn until<T>(&mut self, end: &str, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.skip(end) {
            (items.is_empty() || self.skip(",")).then_some(())?;
            items.push(item(self)?);
        }
        Some(items)
    }

    fn text(&mut self) -> Option<Cow<'a, str>> {
        let quote = if self.skip("\"") { '"' } else { self.skip("'").then_some('\'')? };
        let mut text = Cow::Borrowed("");
        loop {
            let (plain, after) = self.rest.split_at(self.rest.find([quote, '\\'])?);
            if self.is_typed && plain.bytes().any(|byte| byte < b' ') {
                return None;
            }
            text += plain;
            self.rest = &after[1..];
            if after.starts_with(quote) {
                return Some(text);
            }
            let mut units = vec![self.escaped()?];
            while let Some(after) = self.rest.strip_prefix('\\') {
                self.rest = after;
                units.push(self.escaped()?);
            }
            text.to_mut().extend(char::decode_utf16(units).map(|letter| letter.unwrap_or('?')));
        }
    }

    fn escaped(&mut self) -> Option<u16> {
        let escape;
        (escape, self.rest) = self.rest.split_at_checked(if self.rest.starts_with('u') { 5 } else { 1 })?;
        match escape.strip_prefix('u') {
            Some(digits) => u16::from_str_radix(digits, 16).ok(),
            None => "\"'\\/bfnrt".find(escape).map(|place| b"\"'\\/\x08\x0c\n\r\t"[place].into()),
        }
    }
}

fn is_number(word: &str) -> bool {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|digit| digit.is_ascii_digit());
    let (number, exponent) = word.split_once(['e', 'E']).unwrap_or((word, "0"));
    let unsigned = number.strip_prefix('-').unwrap_or(number);
    let (whole, places) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
    [whole, places, exponent.strip_prefix(['+', '-']).unwrap_or(exponent)].into_iter().all(is_digits)
        && (whole == "0" || !whole.starts_with('0'))
}

pub(super) fn quoted(text: &str) -> String {
    let mut out = String::from('"');
    for letter in text.chars() {
        match "\"\\\x08\x0c\n\r\t".find(letter) {
            Some(place) => out.extend(['\\', b"\"\\bfnrt"[place].into()]),
            None if letter < ' ' => out += &format!("\\u{:04X}", u32::from(letter)),
            None => out.push(letter),
        }
    }
    out + "\""
}

/// With no spaces. A fraction is written as Java writes its DOUBLE.
impl fmt::Display for Json<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => out.write_str("null"),
            Self::Bool(flag) => flag.fmt(out),
            Self::Number(digits) if digits.contains(['.', 'e', 'E']) => {
                java_text(digits.parse().unwrap_or(f64::NAN), false).fmt(out)
            }
            Self::Number(digits) => digits.fmt(out),
            Self::Text(text) => quoted(text).fmt(out),
            Self::Array(items) => write!(out, "[{}]", Vec::from_iter(items.iter().map(Self::to_string)).join(",")),
            Self::Object(entries) => {
                write!(
                    out,
                    "{{{}}}",
                    Vec::from_iter(entries.iter().map(|(key, value)| format!("{}:{value}", quoted(key)))).join(",")
                )
            }
        }
    }
}
