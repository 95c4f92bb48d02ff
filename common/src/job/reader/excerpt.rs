//! The line of a job file that an error points at.

use std::ops::Range;

const MAX_SHOWN_CHARS: usize = 160;
/// A line with one of these may hold a secret that was typed into the file.
const SECRET_HINTS: [&str; 9] =
    ["password", "secret", "token", "jaas", "key.pem", "oauthbearer", ".auth.", "url", "://"];
/// These hold columns, which are often named like the hints.
const PUBLIC_KEYS: [&str; 2] = ["sql", "schema"];

/// `file:line`, then the line with a mark under `span`.
pub(super) fn show(file_name: &str, text: &str, span: Range<usize>) -> String {
    render(file_name, text, span, |line| if may_hold_secret(line) { hide_value(line) } else { line.to_owned() })
}

pub(super) fn show_without_value(file_name: &str, text: &str, span: Range<usize>) -> String {
    render(file_name, text, span, hide_value)
}

fn render(file_name: &str, text: &str, span: Range<usize>, censor: fn(&str) -> String) -> String {
    let start = text.floor_char_boundary(span.start);
    let line_start = text[..start].rfind('\n').map_or(0, |end| end + 1);
    let number = 1 + text[..line_start].matches('\n').count();
    let whole_line = text[line_start..].lines().next().unwrap_or_default();
    let line: String = censor(whole_line).replace('\t', " ").chars().take(MAX_SHOWN_CHARS).collect();
    let width = line.chars().count();
    let column = text[line_start..start].chars().count().min(width);
    let marked = text[start..text.floor_char_boundary(span.end).max(start)].chars().count().min(width - column).max(1);
    let gutter = " ".repeat(number.to_string().len());
    let mark = format!("{}{}", " ".repeat(column), "^".repeat(marked));
    format!("{file_name}:{number}\n{gutter} |\n{number} | {line}\n{gutter} | {mark}")
}

fn may_hold_secret(line: &str) -> bool {
    if line.split_once('=').is_some_and(|(key, _)| PUBLIC_KEYS.contains(&key.trim())) {
        return false;
    }
    let lowered = line.to_lowercase();
    // A misspelt key is the likeliest reason for showing the line at all.
    let is_misspelt_hint = |word: &str| strsim::damerau_levenshtein(word, "password") <= 2;
    SECRET_HINTS.iter().any(|hint| lowered.contains(hint))
        || lowered.split(|letter: char| !letter.is_alphabetic()).any(is_misspelt_hint)
}

/// The `=` may be what is missing, so a space ends the key too.
fn hide_value(line: &str) -> String {
    let start = line.len() - line.trim_start().len();
    match line[start..].find(['=', ':', ' ', '\t']) {
        Some(length) => format!("{} = <hidden>", &line[..start + length]),
        None => line.to_owned(),
    }
}
