//! URLs as `java.net.URI` reads them. The libraries that follow browsers change a URL's case, port and path.

use datafusion_spark::function::url;

use super::super::{Function, library, strict, trying};
use super::java_regex::JavaRegex;
use crate::lower::kernel::{Outcome, Row};
use crate::lower::value::Value;

const PART: &str = "url STRING, part STRING, key STRING? -> STRING";
const TEXT: &str = "text STRING -> STRING";

pub(crate) const FUNCTIONS: &[Function] = &[
    strict("parse_url", PART, "Its HOST, PATH, QUERY, REF, PROTOCOL, FILE, AUTHORITY or USERINFO", part),
    trying("try_parse_url", PART, part),
    library("url_encode", TEXT, "As a web form sends it", url::url_encode),
    strict("url_decode", TEXT, "The text that a web form sent", decoded),
    trying("try_url_decode", TEXT, decoded),
];

#[derive(Default)]
struct Url<'a> {
    scheme: Option<&'a str>,
    authority: Option<&'a str>,
    path: Option<&'a str>,
    query: Option<&'a str>,
    fragment: Option<&'a str>,
}

fn split_off(text: &str, mark: char) -> (&str, Option<&str>) {
    text.split_once(mark).map_or((text, None), |(before, after)| (before, Some(after)))
}

impl<'a> Url<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let is_illegal = |letter: char| letter.is_control() || letter.is_whitespace() || "\"<>\\^`{|}".contains(letter);
        let (rest, fragment) = split_off(text, '#');
        if text.contains(is_illegal) || unescaped(text).is_none() || fragment.is_some_and(|of| of.contains('#')) {
            return None;
        }
        let (scheme, rest) = match rest.split_once(':').filter(|(scheme, _)| !scheme.contains(['/', '?'])) {
            Some((scheme, rest)) => {
                let is_name = scheme.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-.".contains(letter));
                (is_name && scheme.starts_with(char::is_alphabetic) && !rest.is_empty())
                    .then_some((Some(scheme), rest))?
            }
            None => (None, rest),
        };
        if scheme.is_some() && !rest.starts_with('/') {
            return Some(Self { scheme, fragment, ..Self::default() });
        }
        let (place, query) = split_off(rest, '?');
        let (authority, path) =
            place.strip_prefix("//").map_or(("", place), |of| of.split_at(of.find('/').unwrap_or(of.len())));
        let is_valid = !path.contains(['[', ']']) && (rest != "//" || fragment.is_some());
        is_valid.then_some(Self {
            scheme,
            authority: Some(authority).filter(|of| !of.is_empty()),
            path: Some(path),
            query,
            fragment,
        })
    }

    /// The user and the host, unless the authority is no server's.
    fn server(&self) -> Option<(Option<&'a str>, &'a str)> {
        let (user, address) =
            self.authority?.split_once('@').map_or((None, self.authority?), |(user, rest)| (Some(user), rest));
        let (host, port) = address.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((address, ""));
        let labels = Vec::from_iter(host.strip_suffix('.').unwrap_or(host).split('.'));
        let is_label = |label: &&str| {
            !label.is_empty()
                && label.trim_matches('-') == *label
                && label.chars().all(|of| of.is_ascii_alphanumeric() || of == '-')
        };
        let is_name = labels.iter().all(is_label)
            && (labels.len() == 1 || labels[labels.len() - 1].starts_with(char::is_alphabetic));
        let is_address = host.parse::<std::net::Ipv4Addr>().is_ok() || (host.starts_with('[') && host.ends_with(']'));
        ((is_name || is_address) && port.bytes().all(|digit| digit.is_ascii_digit())).then_some((user, host))
    }
}

fn part(row: Row) -> Outcome {
    if row.get(2).is_some() && row.text(1) != "QUERY" {
        return Ok(Value::Null);
    }
    let url = Url::parse(row.text(0))
        .ok_or_else(|| format!("'{}' is no URL; try_parse_url gives null for such text", row.text(0)))?;
    Ok(match (row.text(1), url.query) {
        // The key is a regular expression.
        ("QUERY", Some(query)) if row.get(2).is_some() => {
            let found = JavaRegex::of(&format!("(&|^){}=([^&]*)", row.text(2)))?.matches(query).next().transpose()?;
            found.and_then(|found| Some(found.get(2)?.as_str())).into()
        }
        ("QUERY", query) => query.into(),
        ("FILE", Some(query)) => format!("{}?{query}", url.path.unwrap_or_default()).into(),
        ("PATH" | "FILE", _) => url.path.into(),
        ("HOST", _) => url.server().map(|(_, host)| host).into(),
        ("USERINFO", _) => url.server().and_then(|(user, _)| user).into(),
        ("AUTHORITY", _) => url.authority.into(),
        ("PROTOCOL", _) => url.scheme.into(),
        ("REF", _) => url.fragment.into(),
        _ => Value::Null,
    })
}

/// Absent if a `%` lacks its two digits.
fn unescaped(text: &str) -> Option<Vec<u8>> {
    let mut parts = text.split('%');
    let mut bytes = Vec::from(parts.next()?);
    for part in parts {
        let (digits, rest) = part.split_at_checked(2).filter(|(digits, _)| !digits.starts_with('+'))?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    Some(bytes)
}

fn decoded(row: Row) -> Outcome {
    let malformed = || format!("'{}' has a % without two digits; try_url_decode gives null for such text", row.text(0));
    Ok(String::from_utf8_lossy(&unescaped(&row.text(0).replace('+', " ")).ok_or_else(malformed)?).into_owned().into())
}
