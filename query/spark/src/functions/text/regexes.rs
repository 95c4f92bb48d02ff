//! Functions of Java's regular expressions, and LIKE.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Like};
use fancy_regex::Captures;

use super::super::{Function, custom, maps, strict, within_limit};
use super::java_regex::JavaRegex;
use crate::SqlResult;
use crate::lower::kernel::{Body, Fault, Outcome, Row};
use crate::lower::value::Value;
use crate::lower::{Arg, Call};

const LIKE: &str = "text STRING, pattern STRING, escape STRING? -> BOOLEAN";

pub(crate) const FUNCTIONS: &[Function] = &[
    custom("like", LIKE, "Whether it fits a pattern with `%` and `_`", like),
    custom("ilike", LIKE, "As `like`, in any case", |call| {
        let lowered = call
            .args
            .iter()
            .enumerate()
            .map(|(place, of)| if place < 2 { call.call("lower", [of.clone()]) } else { Ok(of.clone()) });
        call.call("like", lowered.collect::<SqlResult<Vec<_>>>()?)
    }),
    strict("rlike regexp regexp_like", "text STRING, regex STRING -> BOOLEAN", "Whether some part matches", |row| {
        Ok(JavaRegex::of(row.text(1))?.is_match(row.text(0))?.into())
    }),
    strict("regexp_count", "text STRING, regex STRING -> INT", "How many matches there are", |row| {
        Ok(JavaRegex::of(row.text(1))?
            .matches(row.text(0))
            .try_fold(0, |count, found| found.map(|_| count + 1))?
            .into())
    }),
    strict(
        "regexp_extract",
        "text STRING, regex STRING, group INT? -> STRING",
        "A group of the first match, by default 1, or empty text",
        |row| Ok(groups(row, row.int_or(2, 1), 1)?.pop().unwrap_or("").into()),
    ),
    strict(
        "regexp_extract_all",
        "text STRING, regex STRING, group INT? -> ARRAY<STRING>",
        "That group of each match",
        |row| Ok(Value::list(groups(row, row.int_or(2, 1), usize::MAX)?)),
    ),
    strict("regexp_substr", "text STRING, regex STRING -> STRING", "The first match, or null", |row| {
        Ok(groups(row, 0, 1)?.pop().filter(|found| !found.is_empty()).into())
    }),
    strict(
        "regexp_instr",
        "text STRING, regex STRING -> INT",
        "Where the first match begins, from 1, or else 0",
        |row| {
            let first = JavaRegex::of(row.text(1))?.matches(row.text(0)).next().transpose()?;
            Ok(first.map_or(0, |found| row.text(0)[..span(&found).start].chars().count() + 1).into())
        },
    ),
    strict(
        "regexp_replace",
        "text STRING, regex STRING, with STRING, start INT? -> STRING",
        "With each match replaced. `$1` is its first group",
        replaced,
    ),
    strict("split", "text STRING, regex STRING, most INT? -> ARRAY<STRING>", "The parts between the matches", |row| {
        Ok(Value::list(split(row.text(0), row.text(1), row.int_or(2, 0))?))
    }),
    strict(
        "str_to_map",
        "text STRING, between STRING?, within STRING? -> MAP<STRING,STRING>",
        "The entries of text like `a:1,b:2`",
        |row| {
            let entry = |text| {
                let parts = split(text, row.text_or(2, ":"), 2)?;
                Ok(Value::list([parts.first().copied(), parts.get(1).copied()]))
            };
            maps::map_from(
                split(row.text(0), row.text_or(1, ","), 0)?.into_iter().map(entry).collect::<Result<_, Fault>>()?,
                row.result,
            )
        },
    ),
];

fn like(call: Call) -> SqlResult<Arg> {
    if call.args.len() == 2 && call.constant_text(1).is_ok_and(|pattern| !pattern.contains('\\')) {
        let [text, pattern] = call.first().map(|operand| Box::new(operand.expr));
        return call.typed(Expr::Like(Like::new(false, text, pattern, None, false)));
    }
    let body = Body::Strict(|row| {
        let (mut regex, mut letters, escape) = (r"(?s)\A".to_owned(), row.text(1).chars(), row.text_or(2, "\\"));
        let is_escape = |letter: char| escape.chars().eq([letter]);
        let misplaced =
            || Fault::Setting(format!("in the pattern '{}', {escape} must come before %, _ or itself", row.text(1)));
        while let Some(letter) = letters.next() {
            let escaped = is_escape(letter)
                .then(|| letters.next().filter(|&next| "%_".contains(next) || is_escape(next)).ok_or_else(misplaced));
            regex += &match (letter, escaped.transpose()?) {
                ('%', None) => ".*".to_owned(),
                ('_', None) => ".".to_owned(),
                (_, escaped) => format!(r"\x{{{:x}}}", u32::from(escaped.unwrap_or(letter))),
            };
        }
        Ok(JavaRegex::of(&(regex + r"\z"))?.is_match(row.text(0))?.into())
    });
    call.kernel(DataType::Boolean, body)
}

fn span(found: &Captures<str>) -> std::ops::Range<usize> {
    found.get(0).map_or(0..0, |whole| whole.range())
}

fn groups<'a>(row: Row<'a>, group: i64, most: usize) -> Result<Vec<&'a str>, Fault> {
    let regex = JavaRegex::of(row.text(1))?;
    if !(0..=regex.groups() as i64).contains(&group) {
        return Err(Fault::Setting(format!(
            "the regular expression '{}' has no group {group}; 0 is the whole match",
            row.text(1)
        )));
    }
    regex
        .matches(row.text(0))
        .take(most)
        .map(|found| Ok(found?.get(group as usize).map_or("", |part| part.as_str())))
        .collect()
}

fn replaced(row: Row) -> Outcome {
    let (regex, whole) = (JavaRegex::of(row.text(1))?, row.text(0));
    let skipped =
        usize::try_from(row.int_or(3, 1) - 1).map_err(|_| Fault::Setting("regexp_replace starts from 1".to_owned()))?;
    let start = whole.char_indices().nth(skipped).map(|(start, _)| start);
    let Some(start) = start.or((skipped == 0).then_some(0)) else { return Ok(whole.into()) };
    let (mut out, text, mut copied) = (whole[..start].to_owned(), &whole[start..], 0);
    for found in regex.matches(text) {
        let found = found?;
        out += &text[copied..span(&found).start];
        copied = span(&found).end;
        let mistake = || {
            Fault::Setting(format!(r"the replacement '{}' has a $ that names no group, or ends in a \", row.text(2)))
        };
        expand(row.text(2), &found, regex.groups(), &mut out).ok_or_else(mistake)?;
        within_limit(out.len() as i64 - whole.len() as i64)?;
    }
    Ok((out + &text[copied..]).into())
}

fn expand(replacement: &str, found: &Captures<str>, groups: usize, out: &mut String) -> Option<()> {
    let mut letters = replacement.chars().peekable();
    while let Some(letter) = letters.next() {
        let group = match letter {
            '$' if letters.next_if_eq(&'{').is_some() => {
                found.name(&String::from_iter(letters.by_ref().take_while(|&of| of != '}')))
            }
            '$' => {
                // It has as many digits as still name a group.
                let longer = |group: usize, digit: &char| {
                    Some(group * 10 + digit.to_digit(10)? as usize).filter(|&of| of <= groups)
                };
                let mut group = longer(0, &letters.next()?)?;
                while let Some(more) = letters.peek().and_then(|digit| longer(group, digit)) {
                    group = more;
                    letters.next();
                }
                found.get(group)
            }
            _ => {
                out.push(if letter == '\\' { letters.next()? } else { letter });
                None
            }
        };
        *out += group.map_or("", |group| group.as_str());
    }
    Some(())
}

fn split<'a>(text: &'a str, pattern: &str, most: i64) -> Result<Vec<&'a str>, Fault> {
    let most = if most > 0 { most as usize } else { usize::MAX };
    if pattern.len() == 1 && !pattern.contains(|mark| r".$|()[{^?*+\".contains(mark)) {
        return Ok(text.splitn(most, pattern).collect());
    }
    let (mut parts, mut start) = (Vec::new(), 0);
    for found in JavaRegex::of(pattern)?.matches(text) {
        let found = span(&found?);
        if parts.len() + 1 == most || (pattern.is_empty() && found.end == text.len()) {
            break;
        } else if found.end > 0 {
            parts.push(&text[start..found.start]);
            start = found.end;
        }
    }
    parts.push(&text[start..]);
    Ok(parts)
}
