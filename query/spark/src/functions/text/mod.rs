//! Functions of text. Those that take bytes too count them as the others count characters.

pub(super) mod encodings;
mod java_regex;
pub(super) mod regexes;
pub(super) mod urls;

use arrow::datatypes::DataType;
use datafusion_spark::function::string;

use super::{Function, custom, lenient, library, strict, within_limit};
use crate::SqlResult;
use crate::lower::kernel::{Body, Fault, Outcome, Row};
use crate::lower::types::{STRING, array_of, item_of, widest};
use crate::lower::value::Value;
use crate::lower::{Arg, Call};

const TEXT: &str = "text STRING -> STRING";
const TRIM: &str = "characters STRING?, text STRING? -> STRING";
const SEARCH: &str = "text S, part S -> BOOLEAN";
const PAD: &str = "text S, length INT, padding S? -> S";

pub(super) const FUNCTIONS: &[Function] = &[
    strict("length len char_length character_length", "text S -> INT", "How many characters or bytes", |row| {
        Ok(length(row.at(0)).into())
    }),
    strict("octet_length", "text S -> INT", "How many bytes", |row| Ok(row.bytes(0).len().into())),
    strict("bit_length", "text S -> INT", "How many bits", |row| Ok((row.bytes(0).len() * 8).into())),
    strict("lower lcase", TEXT, "In lower case", |row| Ok(row.text(0).to_lowercase().into())),
    strict("upper ucase", TEXT, "In upper case", |row| Ok(row.text(0).to_uppercase().into())),
    strict("initcap", TEXT, "With a capital after each space", |row| {
        let capital = |word: &str| {
            String::from_iter(word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)))
        };
        Ok(Vec::from_iter(row.text(0).to_lowercase().split(' ').map(capital)).join(" ").into())
    }),
    custom(
        "concat",
        "part ANY... -> ANY",
        "Joins texts, bytes or arrays. Null if one is null. Also written `||`",
        concat,
    ),
    custom(
        "concat_ws",
        "separator STRING, part ANY... -> STRING",
        "Joins texts and arrays of them, leaving out nulls",
        concat_ws,
    ),
    strict(
        "substring substr",
        "text S, start INT, length INT? -> S",
        "A part, from 1, or from the end if negative",
        |row| Ok(substring(row.at(0), row.int(1), row.int_or(2, i32::MAX.into()))),
    ),
    strict("left", "text S, length INT -> S", "The first characters", |row| Ok(substring(row.at(0), 1, row.int(1)))),
    strict("right", "text STRING, length INT -> STRING", "The last characters", |row| {
        Ok(substring(row.at(0), -row.int(1), row.int(1)))
    }),
    strict("overlay", "text S, part S, start INT, length INT? -> S", "Writes a part over the text", |row| {
        let covered = Some(row.int_or(3, -1)).filter(|&given| given >= 0).unwrap_or(length(row.at(1)));
        let (before, after) =
            (substring(row.at(0), 1, row.int(2) - 1), substring(row.at(0), row.int(2) + covered, i32::MAX.into()));
        Ok(like(row.at(0), [before.bytes(), row.bytes(1), after.bytes()].concat()))
    }),
    strict("trim", TRIM, "Without spaces, or these characters, at its ends", |row| trimmed(row, true, true)),
    strict("ltrim", TRIM, "As `trim`, at the start", |row| trimmed(row, true, false)),
    strict("rtrim", TRIM, "As `trim`, at the end", |row| trimmed(row, false, true)),
    strict("btrim", "text STRING, characters STRING? -> STRING", "As `trim`, with the text first", |row| {
        Ok(row.text(0).trim_matches(|letter| row.text_or(1, " ").contains(letter)).into())
    }),
    strict("lpad", PAD, "Filled at the start, or cut, to a length", |row| padded(row, true)),
    strict("rpad", PAD, "Filled at the end, or cut, to a length", |row| padded(row, false)),
    strict("repeat", "text STRING, times INT -> STRING", "The text so many times", |row| {
        within_limit(row.int(1) * row.text(0).len() as i64)?;
        Ok(row.text(0).repeat(row.int(1).max(0) as usize).into())
    }),
    strict("space", "length INT -> STRING", "So many spaces", |row| Ok(" ".repeat(within_limit(row.int(0))?).into())),
    strict("reverse", "text S -> S", "Backwards", |row| match row.at(0) {
        Value::Text(text) => Ok(String::from_iter(text.chars().rev()).into()),
        bytes => Ok(Vec::from_iter(bytes.bytes().iter().rev().copied()).into()),
    }),
    strict("replace", "text STRING, part STRING, with STRING? -> STRING", "With each such part replaced", |row| {
        match row.text(1) {
            "" => Ok(row.at(0).into()),
            part => {
                if row.text(2).len() > part.len() {
                    within_limit((row.text(0).matches(part).count() * row.text(2).len()) as i64)?;
                }
                Ok(row.text(0).replace(part, row.text(2)).into())
            }
        }
    }),
    strict(
        "translate",
        "text STRING, from STRING, to STRING -> STRING",
        "With each of some characters replaced, or removed",
        |row| {
            let other = |letter| {
                row.text(1)
                    .chars()
                    .position(|of| of == letter)
                    .map_or(Some(letter), |place| row.text(2).chars().nth(place))
            };
            Ok(String::from_iter(row.text(0).chars().filter_map(other)).into())
        },
    ),
    lenient(
        "mask",
        "text STRING, upper STRING?, lower STRING?, digit STRING?, other STRING? -> STRING",
        "Hides letters and digits",
        masked,
    ),
    strict("contains", SEARCH, "Whether the part is in the text", |row| match row.at(0) {
        Value::Text(text) => Ok(text.contains(row.text(1)).into()),
        _ => Ok((row.bytes(1).is_empty() || row.bytes(0).windows(row.bytes(1).len()).any(|part| part == row.bytes(1)))
            .into()),
    }),
    strict("startswith", SEARCH, "Whether the text begins so", |row| Ok(row.bytes(0).starts_with(row.bytes(1)).into())),
    strict("endswith", SEARCH, "Whether the text ends so", |row| Ok(row.bytes(0).ends_with(row.bytes(1)).into())),
    strict("instr", "text STRING, part STRING -> INT", "Where the part begins, from 1, or else 0", |row| {
        Ok(locate(row.text(1), row.text(0), 1).into())
    }),
    lenient("locate position", "part STRING, text STRING, start INT? -> INT", "As `instr`, from a start", |row| {
        let is_null = row.at(0).is_null() || row.at(1).is_null();
        Ok((!is_null || row.get(2).is_some_and(Value::is_null))
            .then(|| locate(row.text(0), row.text(1), row.int_or(2, 1)))
            .into())
    }),
    strict(
        "find_in_set",
        "item STRING, list STRING -> INT",
        "Its place among items with commas between them, or else 0",
        |row| Ok(row.text(1).split(',').position(|item| item == row.text(0)).map_or(0, |place| place + 1).into()),
    ),
    strict(
        "split_part",
        "text STRING, delimiter STRING, place INT -> STRING",
        "One of the parts, from 1, or from the end if negative",
        |row| {
            let parts =
                if row.text(1).is_empty() { vec![row.text(0)] } else { row.text(0).split(row.text(1)).collect() };
            let place = super::arrays::place_from_one(row.int(2), parts.len())?;
            Ok(place.map_or("", |place| parts[place]).into())
        },
    ),
    strict(
        "substring_index",
        "text STRING, delimiter STRING, count INT -> STRING",
        "The first parts, or the last if negative",
        up_to_delimiter,
    ),
    strict(
        "levenshtein",
        "one STRING, other STRING, most INT? -> INT",
        "The count of edits between them, or -1 if past the most",
        |row| {
            let edits = datafusion::common::utils::datafusion_strsim::levenshtein(row.text(0), row.text(1)) as i64;
            Ok(if edits > row.int_or(2, edits) { -1 } else { edits }.into())
        },
    ),
    lenient("elt", "place INT, text S... -> S", "One of the texts, from 1", |row| {
        match usize::try_from(row.int(0)).ok().filter(|&place| place > 0) {
            _ if row.at(0).is_null() => Ok(Value::Null),
            place => Ok(place
                .and_then(|place| row.get(place))
                .ok_or_else(|| format!("elt has no text at {}", row.int(0)))?
                .into()),
        }
    }),
    library("ascii", "text STRING -> INT", "The code of the first character", string::ascii),
    library("char chr", "code BIGINT -> STRING", "The character of a code, modulo 256", string::char),
    custom("format_string printf", "format STRING, value ANY... -> STRING", "As Java's `String.format`", format_string),
    library("luhn_check", "digits STRING -> BOOLEAN", "Whether the check digit is right", string::luhn_check),
    library("quote", TEXT, "In single quotes", string::quote),
    library("soundex", TEXT, "The Soundex code", string::soundex),
];

fn length(text: &Value) -> i64 {
    if let Value::Text(text) = text { text.chars().count() as i64 } else { text.bytes().len() as i64 }
}

/// `bytes` as text, if `model` is.
fn like<'a>(model: &Value, bytes: Vec<u8>) -> Value<'a> {
    if let Value::Text(_) = model { String::from_utf8(bytes).ok().into() } else { bytes.into() }
}

fn substring<'a>(whole: &'a Value, start: i64, count: i64) -> Value<'a> {
    let start = if start < 0 { length(whole) + start } else { (start - 1).max(0) };
    let (start, count) = (start.max(0) as usize, (start + count - start.max(0)).max(0) as usize);
    if let Value::Text(text) = whole {
        let offset = |text: &str, count| text.char_indices().nth(count).map_or(text.len(), |(offset, _)| offset);
        let rest = &text[offset(text, start)..];
        return if count >= rest.len() { rest } else { &rest[..offset(rest, count)] }.into();
    }
    let rest = whole.bytes().get(start..).unwrap_or_default();
    rest[..count.min(rest.len())].into()
}

fn concat(mut call: Call) -> SqlResult<Arg> {
    let types = || call.args.iter().map(|part| &part.of);
    let of = match widest(types()) {
        Some(array @ DataType::List(_)) => array,
        _ if types().any(DataType::is_nested) => return Err(call.misused()),
        _ if !call.args.is_empty() && types().all(|of| *of == DataType::Binary) => DataType::Binary,
        _ => STRING,
    };
    call.args = call.args.into_iter().map(|part| part.to(&of)).collect::<SqlResult<_>>()?;
    let body = Body::Strict(|row| match row.result {
        DataType::List(_) => Ok(Value::list(row.all().flat_map(Value::items))),
        DataType::Binary => Ok(Vec::from_iter(row.all().flat_map(Value::bytes).copied()).into()),
        _ => Ok(String::from_iter(row.all().map(Value::text)).into()),
    });
    call.kernel(of, body)
}

fn concat_ws(mut call: Call) -> SqlResult<Arg> {
    if call.args.iter().any(|part| item_of(&part.of).unwrap_or(&part.of).is_nested()) {
        return Err(call.misused());
    }
    let as_text = |part: Arg| if part.of.is_nested() { part.to(&array_of(STRING)) } else { part.to(&STRING) };
    call.args = call.args.into_iter().map(as_text).collect::<SqlResult<_>>()?;
    let body = Body::Lenient(|row| {
        let parts = row
            .all()
            .skip(1)
            .flat_map(|part| if let Value::List(items) = part { items } else { std::slice::from_ref(part) });
        let texts = Vec::from_iter(parts.filter(|part| !part.is_null()).map(Value::text));
        Ok((!row.at(0).is_null()).then(|| texts.join(row.text(0))).into())
    });
    call.kernel(STRING, body)
}

fn trimmed(row: Row, at_start: bool, at_end: bool) -> Outcome {
    let (characters, text) = row.get(1).map_or((" ", row.text(0)), |text| (row.text(0), text.text()));
    let text = text.trim_start_matches(|letter| at_start && characters.contains(letter));
    Ok(text.trim_end_matches(|letter| at_end && characters.contains(letter)).into())
}

fn padded(row: Row, is_before: bool) -> Outcome {
    let (text, wanted) = (row.at(0), within_limit(row.int(1))? as i64);
    let default = like(text, vec![if *row.result == STRING { b' ' } else { 0 }]);
    let (padding, missing) = (row.get(2).unwrap_or(&default), wanted - length(text));
    if missing <= 0 || padding.bytes().is_empty() {
        return Ok(substring(text, 1, wanted));
    }
    let mut filling = padding.bytes().repeat((missing / length(padding)) as usize);
    filling.extend(substring(padding, 1, missing % length(padding)).bytes());
    Ok(like(text, if is_before { [&filling, text.bytes()].concat() } else { [text.bytes(), &filling].concat() }))
}

fn masked(row: Row) -> Outcome {
    if let Some(long) = row.all().skip(1).find(|mark| !mark.is_null() && length(mark) != 1) {
        return Err(Fault::Setting(format!("mask hides with one character, and not with '{}'", long.text())));
    }
    let hidden = |letter: char| {
        let (place, default) = match letter {
            _ if letter.is_uppercase() => (1, "X"),
            _ if letter.is_lowercase() => (2, "x"),
            _ if letter.is_numeric() => (3, "n"),
            _ => (4, ""),
        };
        row.text_or(place, default).chars().next().unwrap_or(letter)
    };
    Ok((!row.at(0).is_null()).then(|| String::from_iter(row.text(0).chars().map(hidden))).into())
}

fn locate(part: &str, text: &str, start: i64) -> usize {
    let Ok(skipped) = usize::try_from(start - 1) else { return 0 };
    let found = || {
        let (offset, _) = text.char_indices().nth(skipped)?;
        Some(skipped + text[offset..][..text[offset..].find(part)?].chars().count() + 1)
    };
    if part.is_empty() { 1 } else { found().unwrap_or(0) }
}

/// Delimiters may overlap.
fn up_to_delimiter(row: Row) -> Outcome {
    let (text, delimiter, count) = (row.text(0), row.text(1), row.int(2));
    let mut places = (0..text.len()).filter(|&place| text.as_bytes()[place..].starts_with(delimiter.as_bytes()));
    Ok(match count {
        _ if count == 0 || delimiter.is_empty() => "",
        1.. => places.nth(count as usize - 1).map_or(text, |place| &text[..place]),
        _ => places.nth_back(-count as usize - 1).map_or(text, |place| &text[place + delimiter.len()..]),
    }
    .into())
}

/// The library writes a fraction wrongly for `%s`, so that is given text.
fn format_string(mut call: Call) -> SqlResult<Arg> {
    let is_fraction = |value: &Arg| value.of.is_floating() || value.of.is_decimal();
    if call.args.iter().any(|value| value.of.is_nested() || value.of.is_temporal() || value.of.is_binary()) {
        return Err(call.misused());
    } else if call.args.iter().any(is_fraction) {
        let format = call.constant_text(0)?.replace("%%", "").replace("%n", "");
        let fields = format
            .split('%')
            .skip(1)
            .filter_map(|rest| rest.chars().find(|mark| mark.is_alphabetic() || "$<".contains(*mark)));
        for (place, letter) in (1..call.args.len()).zip(fields) {
            match letter {
                's' | 'S' if is_fraction(&call.args[place]) => {
                    call.args[place] = call.args[place].clone().to(&STRING)?
                }
                _ if "$<".contains(letter) || call.args[place].of.is_decimal() => return Err(call.misused()),
                _ => {}
            }
        }
    }
    call.kernel(STRING, Body::Library(string::format_string))
}
