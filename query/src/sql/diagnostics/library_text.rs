//! All that is read out of DataFusion's and sqlparser's messages. They have no kind or code for these mistakes, so only
//! the text tells, and an upgrade may reword it.

use super::place::Place;

/// The first name in single quotes, or nothing.
pub(super) fn first_quoted(cause: &str) -> &str {
    cause.split('\'').nth(1).unwrap_or_default()
}

pub(super) fn unknown_table(cause: &str) -> Option<&str> {
    cause.starts_with("table '").then(|| first_quoted(cause).trim_start_matches("datafusion.public."))
}

/// The name that was written, and the nearest one that DataFusion knows.
pub(super) fn unknown_function(cause: &str) -> Option<(&str, Option<&str>)> {
    cause.starts_with("Invalid function").then(|| (first_quoted(cause), cause.split('\'').nth(3)))
}

/// The name and argument types of a call that fits none of its function's signatures.
pub(super) fn mistyped_call(cause: &str) -> Option<(&str, &str)> {
    let lists_signatures =
        ["failed to match any signature", "Failed to coerce arguments"].iter().any(|words| cause.contains(words));
    cause.split_once("argument types '").filter(|_| lists_signatures)?.1.split_once(")'")?.0.split_once('(')
}

pub(super) fn says_unsupported(cause: &str) -> bool {
    cause.contains("support")
}

pub(super) fn says_names_clash(reason: &str) -> bool {
    reason.contains("require unique expression names")
}

/// Absent unless the message prints a syntax tree. Then the first place that the tree names, if that can be read.
pub(super) fn dumped_tree(cause: &str) -> Option<Option<Place>> {
    Some(cause.split_once("Span(Location(")?.1.split_once(')').and_then(|(place, _)| {
        let (line, column) = place.split_once(',')?;
        Some((line.parse().ok()?, column.parse().ok()?))
    }))
}

/// A syntax error without the place that it ends in, and that place.
pub(super) fn located(message: &str) -> Option<(&str, Place)> {
    let (message, place) = message.rsplit_once(" at Line: ")?;
    let (line, column) = place.split_once(", Column: ")?;
    Some((message, (line.parse().ok()?, column.parse().ok()?)))
}

pub(super) fn says_unknown_operator(message: &str) -> bool {
    message.starts_with("No infix parser")
}

/// A remedy for a refusal that gives none.
pub(super) fn remedy_for(cause: &str) -> Option<&'static str> {
    const AS_OF: &str = "write a ASOF JOIN b MATCH_CONDITION (a.ts >= b.ts) ON a.k = b.k, which keeps a row with no match; \
                         put any other condition in a subquery of b, or in WHERE";
    let remedies = [
        ("Expected: MATCH_CONDITION", AS_OF),
        ("Expected: JOIN, found: LEFT", AS_OF),
        ("ASOF ON accepts only", AS_OF),
        ("Interval Expression with last_field", "write the units in the text, as in INTERVAL '1 minute 30 seconds'"),
        (
            "* Interval(",
            "an interval cannot be multiplied; add microseconds, as in to_timestamp_micros(CAST(ts AS BIGINT) + n * 1000000)",
        ),
    ];
    remedies.into_iter().find(|(words, _)| cause.contains(words)).map(|(_, remedy)| remedy)
}

pub(super) fn says_still_correlated(cause: &str) -> bool {
    let left_over = ["OuterReferenceColumn", "undecorrelated", "ScalarSubquery", "InSubquery", "Exists"];
    cause.starts_with("Physical plan does not support") && left_over.iter().any(|name| cause.contains(name))
}
