//! Date patterns. DataFusion reads those of `strftime`, and takes the letters of Java's and PostgreSQL's for plain
//! text.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable};

use crate::error::{SqlResult, refusal};
use crate::exprs::literal_text;
use crate::functions::parsing::{is_parser, with_fraction};

/// Each field of Java's and PostgreSQL's patterns, before any that it starts with.
#[rustfmt::skip]
const FIELDS: &[(&str, &str)] = &[
    ("yyyy", "%Y"), ("YYYY", "%Y"), ("uuuu", "%Y"), ("IYYY", "%G"), ("yy", "%y"), ("YY", "%y"),
    ("MMMM", "%B"), ("Month", "%B"), ("MONTH", "%B"), ("month", "%B"),
    ("MMM", "%b"), ("Mon", "%b"), ("MON", "%b"), ("mon", "%b"), ("MM", "%m"),
    ("EEEE", "%A"), ("Day", "%A"), ("DAY", "%A"), ("day", "%A"), ("EEE", "%a"), ("Dy", "%a"), ("DY", "%a"),
    ("DDD", "%j"), ("dd", "%d"), ("DD", "%d"), ("IW", "%V"), ("ww", "%V"),
    ("HH24", "%H"), ("hh24", "%H"), ("HH12", "%I"), ("hh12", "%I"), ("HH", "%H"), ("hh", "%I"),
    ("MI", "%M"), ("mi", "%M"), ("mm", "%M"),
    ("SSSSSSSSS", "%9f"), ("SSSSSS", "%6f"), ("US", "%6f"), ("SSS", "%3f"), ("MS", "%3f"), ("ss", "%S"), ("SS", "%S"),
    ("AM", "%p"), ("PM", "%p"), ("XXX", "%:z"), ("OF", "%:z"), ("TZ", "%Z"), ("FM", ""),
    ("y", "%Y"), ("M", "%-m"), ("d", "%-d"), ("E", "%a"), ("H", "%-H"), ("h", "%-I"), ("m", "%-M"), ("s", "%-S"),
    ("a", "%p"), ("X", "%z"), ("Z", "%z"), ("z", "%Z"),
];
/// The fields that are no words, and so are a mistake even in a pattern that also has `%` fields.
const UNMISTAKABLE: [&str; 16] =
    ["yyyy", "YYYY", "yy", "YY", "MMMM", "MMM", "MM", "dd", "DD", "HH", "hh", "mm", "MI", "ss", "SSS", "SS"];

/// The arguments of `call` that are patterns for reading text.
pub(super) fn for_parsing(call: &Expr) -> &[Expr] {
    match call {
        Expr::ScalarFunction(call) if is_parser(call.name()) => call.args.get(1..).unwrap_or_default(),
        _ => &[],
    }
}

/// Whether text that fits `pattern` names its zone, or counts seconds since 1970.
pub(super) fn reads_an_instant(pattern: &str) -> bool {
    has_zone(pattern)
        || pieces(pattern).any(|(text, field)| field == "%s" || ["Z", "UTC", "GMT"].contains(&text.trim()))
}

fn has_zone(pattern: &str) -> bool {
    pieces(pattern).any(|(_, field)| field.ends_with(['z', 'Z', '+']))
}

pub(super) fn check(expr: &Expr, schema: &DFSchema) -> SqlResult<()> {
    let Expr::ScalarFunction(call) = expr else { return Ok(()) };
    let patterns = match (call.name(), &call.args[..]) {
        // The pattern of a duration is a word.
        ("to_char", [time, _]) if !matches!(time.get_type(schema), Ok(DataType::Duration(_))) => &call.args[1..],
        _ => for_parsing(expr),
    };
    for pattern in patterns.iter().flat_map(texts) {
        check_letters(pattern)?;
        if !["to_char", "to_date"].contains(&call.name()) {
            check_time_of_day(pattern)?;
        }
        if call.name() == "to_char"
            && has_zone(pattern)
            && matches!(call.args[0].get_type(schema)?, DataType::Timestamp(_, None))
        {
            return Err(refusal(
                pattern,
                format!("the date pattern '{pattern}' writes a zone, and this time has none"),
                "after AT TIME ZONE, add AT TIME ZONE with the same zone again; for UTC, write CAST(... AS TIMESTAMP)",
            ));
        }
    }
    let name = call.name();
    let counts_seconds = |pattern: &Expr| name == "to_timestamp" && literal_text(pattern) == Some("%s");
    if !for_parsing(expr).iter().all(counts_seconds) && call.args[0].get_type(schema)?.is_numeric() {
        let reason = format!("{name} would ignore its pattern, because its first argument is a number and not text");
        return Err(refusal(name, reason, "write CAST(x AS TEXT), or for a count since 1970 leave the pattern out"));
    }
    Ok(())
}

fn check_letters(pattern: &str) -> SqlResult<()> {
    if !is_foreign(pattern) {
        return Ok(());
    }
    let ours = translate(pattern);
    let remedy = match ours.contains('%') {
        true => format!("write '{ours}'; the fields are those of strftime, as in '%Y-%m-%d %H:%M:%S'"),
        false => "write the fields of strftime, as in '%Y-%m-%d %H:%M:%S'".to_owned(),
    };
    let reason =
        format!("the letters of the date pattern '{pattern}' would be taken as plain text: a field starts with %");
    Err(refusal(pattern, reason, remedy))
}

/// Checks the time of day in a pattern for reading. DataFusion takes a time that lacks a part for midnight.
fn check_time_of_day(pattern: &str) -> SqlResult<()> {
    let as_read = with_fraction(pattern);
    let fields: Vec<&str> = pieces(&as_read).map(|(_, field)| field).collect();
    if fields.contains(&"%f") {
        let reason =
            format!("%f in the date pattern '{pattern}' counts nanoseconds, so .123 would be read as .000000123");
        let remedy = "write %.f for a point and a fraction, or %3f, %6f or %9f for that many digits";
        return Err(refusal(pattern, reason, remedy));
    }
    let has = |letters: &str| fields.iter().any(|field| field.ends_with(|last| letters.contains(last)));
    let has_hour = has("HkRTXrc+") || (has("Il") && has("pP"));
    let is_whole = has("s") || (has_hour && has("MRTXrc+") && (has("STXrc+") || !has("f")));
    if has("HkIlpPMSf") && !is_whole {
        let reason = format!("the date pattern '{pattern}' has only a part of a time of day, which would be dropped");
        let remedy = "give it %H and %M, or %I, %M and %p; for an hour alone, add ':00' to the text with || and ':%M' \
                      to the pattern";
        return Err(refusal(pattern, reason, remedy));
    }
    Ok(())
}

/// Each stretch of plain text, with the `%` field that follows it. The last may have none.
fn pieces(mut pattern: &str) -> impl Iterator<Item = (&str, &str)> {
    std::iter::from_fn(move || {
        let (text, rest) = pattern.split_at(pattern.find('%').unwrap_or(pattern.len()));
        let last = rest.char_indices().skip(1).find(|&(_, mark)| !mark.is_ascii_digit() && !"-_.:#".contains(mark));
        let (field, rest) = rest.split_at(last.map_or(rest.len(), |(place, last)| place + last.len_utf8()));
        pattern = rest;
        (!text.is_empty() || !field.is_empty()).then_some((text, field))
    })
}

/// The literals that `expr` may give.
fn texts(expr: &Expr) -> Vec<&str> {
    match expr {
        Expr::Cast(cast) => texts(&cast.expr),
        Expr::Case(case) => case
            .when_then_expr
            .iter()
            .map(|(_, then)| then)
            .chain(&case.else_expr)
            .flat_map(|then| texts(then))
            .collect(),
        other => literal_text(other).into_iter().collect(),
    }
}

fn is_foreign(pattern: &str) -> bool {
    if !pattern.contains('%') {
        return pattern.contains(char::is_alphabetic);
    }
    pieces(pattern).any(|(text, field)| {
        let mut words: Vec<&str> =
            text.split(|letter: char| !letter.is_ascii_alphabetic()).filter(|word| !word.is_empty()).collect();
        // Just before its own field it is a label, as in `dd=%d` or `mm=%m`.
        let own = field.chars().last().map(|letter| letter.to_ascii_lowercase());
        words.pop_if(|word| {
            word.chars().all(|letter| Some(letter.to_ascii_lowercase()) == own) || (*word == "MI" && own == Some('m'))
        });
        words.into_iter().any(|word| is_made_of_fields(word.trim_start_matches('T').trim_end_matches(['T', 'Z'])))
    })
}

fn is_made_of_fields(word: &str) -> bool {
    let mut rest = word;
    while let Some(after) = UNMISTAKABLE.iter().find_map(|field| rest.strip_prefix(field)) {
        rest = after;
    }
    rest.is_empty() && !word.is_empty()
}

fn translate(pattern: &str) -> String {
    // PostgreSQL's fields have no case, so `mm` is a month wherever `mi` is the minute or there is no hour.
    let lower = pattern.to_lowercase();
    let mm_is_month = lower.contains("mi") || !(lower.contains('h') || lower.contains('s'));
    let (mut ours, mut rest) = (String::new(), pattern);
    while let Some(first) = rest.chars().next() {
        let after = &rest[first.len_utf8()..];
        let (text, length) = match (first, FIELDS.iter().find(|(theirs, _)| rest.starts_with(theirs))) {
            ('\'' | '"', _) => after.split_once(first).map_or(("", 1), |(quoted, _)| (quoted, quoted.len() + 2)),
            ('%', _) => {
                let length = after.find(|letter: char| letter.is_ascii_alphabetic()).map_or(1, |place| place + 2);
                (&rest[..length], length)
            }
            (_, Some(("mm" | "MM", _))) if ours.ends_with("H:") || ours.ends_with("I:") => ("%M", 2),
            (_, Some(("mm", _))) if mm_is_month => ("%m", 2),
            (_, Some((theirs, field))) => (*field, theirs.len()),
            (_, None) => (&rest[..first.len_utf8()], first.len_utf8()),
        };
        ours.push_str(text);
        rest = &rest[length..];
    }
    ours
}
