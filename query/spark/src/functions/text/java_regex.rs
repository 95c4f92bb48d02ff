//! Java's regular expressions, rewritten where Rust's would match something else.

use std::rc::Rc;

use fancy_regex::{Captures, Regex};

use super::super::Cache;
use crate::lower::kernel::Fault;

const LINE_ENDS: &str = r"\n\r\x{85}\x{2028}\x{2029}";

const NOT_IN_CRLF: &str = r"(?!(?<=\r)\n)";

pub(super) struct JavaRegex(Regex);

impl JavaRegex {
    pub fn of(pattern: &str) -> Result<Rc<Self>, Fault> {
        thread_local!(static COMPILED: Cache<JavaRegex> = Cache::new());
        COMPILED.with(|compiled| {
            compiled.get(pattern, |pattern| {
                let invalid =
                    |cause: String| Fault::Setting(format!("the regular expression '{pattern}' cannot run: {cause}"));
                Regex::new(&rewritten(pattern).map_err(invalid)?).map(Self).map_err(|error| invalid(error.to_string()))
            })
        })
    }

    pub fn groups(&self) -> usize {
        self.0.captures_len() - 1
    }

    pub fn is_match(&self, text: &str) -> Result<bool, Fault> {
        self.0.is_match(text).map_err(|error| gave_up(text, &error))
    }

    /// As in Java, an empty match may follow another match at once.
    pub fn matches<'t>(&self, text: &'t str) -> impl Iterator<Item = Result<Captures<'t, str>, Fault>> {
        let mut next = Some(0);
        std::iter::from_fn(move || {
            let found =
                self.0.captures_from_pos(text, next.take()?).map_err(|error| gave_up(text, &error)).transpose()?;
            if let Some(whole) = found.as_ref().ok().and_then(|found| found.get(0)) {
                let step = if whole.range().is_empty() {
                    text[whole.end()..].chars().next().map(char::len_utf8)
                } else {
                    Some(0)
                };
                next = step.map(|step| whole.end() + step);
            }
            Some(found)
        })
    }
}

fn gave_up(text: &str, error: &fancy_regex::Error) -> Fault {
    Fault::Setting(format!("a regular expression gave up on the text '{text}': {error}"))
}

fn rewritten(pattern: &str) -> Result<String, String> {
    let flags = String::from_iter(
        pattern.split("(?").skip(1).flat_map(|rest| rest.chars().take_while(|flag| "idmsuxU-".contains(*flag))),
    );
    if let Some(flag) = flags.chars().find(|flag| "dU".contains(*flag)) {
        return Err(format!("the flag {flag} is not supported"));
    }
    let (mut out, mut rest, mut depth) = (String::new(), pattern, 0_usize);
    while let Some(first) = rest.chars().next() {
        rest = &rest[first.len_utf8()..];
        match first {
            '\\' if let Some(quoted) = rest.strip_prefix('Q') => {
                let (quoted, after) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
                quoted.chars().for_each(|letter| out += &literal(letter));
                rest = after;
            }
            '\\' if let Some((name, after)) =
                rest.strip_prefix(['p', 'P']).and_then(|rest| rest.strip_prefix('{')?.split_once('}')) =>
            {
                const POSIX: [&str; 13] = [
                    "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank", "Cntrl",
                    "XDigit", "Space",
                ];
                let (letter, not) = (&rest[..1], if rest.starts_with('P') { "^" } else { "" });
                out += &if POSIX.contains(&name) {
                    format!("[{not}[:{}:]]", name.to_lowercase())
                } else {
                    format!(r"\{letter}{{{name}}}")
                };
                rest = after;
            }
            '\\' if let Some(letter) = rest.chars().next() => {
                rest = &rest[letter.len_utf8()..];
                out += &escape(letter)?;
            }
            '.' if depth == 0 && !flags.contains('s') => out += &format!("[^{LINE_ENDS}]"),
            '$' if depth == 0 && !flags.contains('m') => out += &escape('Z')?,
            '$' if depth == 0 => out += &format!(r"(?=[{LINE_ENDS}]|\z){NOT_IN_CRLF}"),
            '^' if depth == 0 && flags.contains('m') => out += &format!(r"(?<![^{LINE_ENDS}])(?!\z){NOT_IN_CRLF}"),
            ':' if depth > 1 && out.ends_with('[') => {
                return Err(r"Java writes a class such as [:alpha:] as \p{Alpha}".to_owned());
            }
            // Without the flag u, Java ignores the case of ASCII alone.
            _ if !first.is_ascii()
                && flags.contains('i')
                && !flags.contains('u')
                && (first.is_lowercase() || first.is_uppercase()) =>
            {
                match depth {
                    0 => out += &format!("(?-i:{first})"),
                    _ => return Err(format!("{first} in a class needs the flag u beside i")),
                }
            }
            // In a class, Rust takes these two for operators when they are doubled.
            '~' if depth > 0 => out += &literal(first),
            '-' if depth > 0 && out.ends_with('-') => out += &literal(first),
            _ => {
                depth = match first {
                    '[' => depth + 1,
                    ']' if !out.ends_with('[') && !out.ends_with("[^") => depth.saturating_sub(1),
                    _ => depth,
                };
                out.push(first);
            }
        }
    }
    Ok(out)
}

fn literal(letter: char) -> String {
    format!(r"\x{{{:x}}}", u32::from(letter))
}

/// Java's classes are of ASCII.
fn escape(letter: char) -> Result<String, String> {
    let members = match letter.to_ascii_lowercase() {
        'd' => "0-9",
        'w' => "0-9A-Za-z_",
        's' => r"\x20\t\n\x0B\f\r",
        'h' => r"\t\p{Zs}",
        'v' => r"\n\x0B\f\r\x{85}\x{2028}\x{2029}",
        _ if letter == 'Z' => return Ok(format!(r"(?=(?:\r\n|[{LINE_ENDS}])?\z){NOT_IN_CRLF}")),
        _ if "0cKXNgOo".contains(letter) => return Err(format!(r"\{letter} is not supported")),
        _ if letter.is_ascii_alphanumeric() => return Ok(format!(r"\{letter}")),
        _ => return Ok(literal(letter)),
    };
    Ok(format!("[{}{members}]", if letter.is_ascii_uppercase() { "^" } else { "" }))
}
