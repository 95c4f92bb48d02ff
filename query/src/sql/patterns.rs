//! Date patterns. DataFusion reads those of `strftime`, and to it the letters of Java's and PostgreSQL's are plain text.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable};

use super::exprs::literal_text;
use crate::error::{SqlResult, refusal};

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
const UNMISTAKABLE: [&str; 10] = ["yyyy", "YYYY", "MM", "dd", "DD", "HH", "mm", "MI", "ss", "SSS"];

/// The arguments of `call` that are patterns for reading text.
pub(super) fn for_parsing(call: &Expr) -> &[Expr] {
    match call {
        Expr::ScalarFunction(call)
            if call.name().starts_with("to_timestamp")
                || ["to_date", "to_time", "to_unixtime"].contains(&call.name()) =>
        {
            call.args.get(1..).unwrap_or_default()
        }
        _ => &[],
    }
}

pub(super) fn check(expr: &Expr, schema: &DFSchema) -> SqlResult<()> {
    let Expr::ScalarFunction(call) = expr else { return Ok(()) };
    let patterns = match (call.name(), &call.args[..]) {
        // The pattern of a duration is a word.
        ("to_char", [time, _]) if !matches!(time.get_type(schema), Ok(DataType::Duration(_))) => &call.args[1..],
        _ => for_parsing(expr),
    };
    let Some(pattern) = patterns.iter().flat_map(texts).find(|pattern| is_foreign(pattern)) else { return Ok(()) };
    let ours = translate(pattern);
    let remedy = match ours.contains('%') {
        true => format!("write '{ours}'; the fields are those of strftime, as in '%Y-%m-%d %H:%M:%S'"),
        false => "write the fields of strftime, as in '%Y-%m-%d %H:%M:%S'".to_owned(),
    };
    let reason =
        format!("the letters of the date pattern '{pattern}' would be taken as plain text: a field starts with %");
    Err(refusal(pattern, reason, remedy))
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
    // Beside its own field it is a label, as in `dd=%d`.
    let is_label = |word: &str| pattern.to_lowercase().contains(&translate(word).to_lowercase());
    let mut words = pattern.split(|letter: char| !letter.is_ascii_alphabetic() && letter != '%');
    words.any(|word| UNMISTAKABLE.contains(&word) && !is_label(word))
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
            (_, Some(("mm", _))) if mm_is_month => ("%m", 2),
            (_, Some((theirs, field))) => (*field, theirs.len()),
            (_, None) => (&rest[..first.len_utf8()], first.len_utf8()),
        };
        ours.push_str(text);
        rest = &rest[length..];
    }
    ours
}
