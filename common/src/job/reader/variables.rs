//! `${VAR}`, `${VAR:-default}` and `${file:PATH}`. What a variable holds is text, and is not expanded again.

use std::path::Path;

use crate::store::local_path;
use crate::{Error, Result};

/// Defaults and paths may hold variables of their own, this deep.
const MAX_NESTING: usize = 8;

/// Looks a variable up.
pub(in crate::job) type Variables<'a> = dyn Fn(&str) -> Option<String> + 'a;

pub(in crate::job) fn expand(text: &str, variables: &Variables<'_>, folder: &Path) -> Result<String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let end = closing_brace(after)?;
        expanded.extend([before, &look_up(&after[..end], variables, folder)?]);
        rest = &after[end + 1..];
    }
    Ok(expanded + rest)
}

fn closing_brace(text: &str) -> Result<usize> {
    let mut depth = 1;
    for (at, letter) in text.char_indices() {
        match letter {
            '{' if text[..at].ends_with('$') => depth += 1,
            '}' if depth == 1 => return Ok(at),
            '}' => depth -= 1,
            _ => {}
        }
        if depth > MAX_NESTING {
            return Err(Error::bad_job(format!("nests variables more than {MAX_NESTING} deep")).remedy("nest fewer"));
        }
    }
    Err(Error::bad_job("has a `${` that is never closed")
        .remedy("close it with `}`, or write `$${` for a literal `${`"))
}

fn look_up(reference: &str, variables: &Variables<'_>, folder: &Path) -> Result<String> {
    if let Some(path) = reference.strip_prefix("file:") {
        let text = local_path(&expand(path, variables, folder)?, folder).and_then(|path| crate::text::read(&path));
        return Ok(text.map_err(|error| error.context("needs a file"))?.trim_end_matches('\n').to_owned());
    }
    let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, text)| (name, Some(text)));
    if name.is_empty() || !name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_') {
        return Err(Error::bad_job("has a `${...}` that names no variable")
            .remedy("write ${NAME}, ${NAME:-default} or ${file:PATH}, or `$${` for a literal `${`"));
    }
    // As in a shell, a default also stands in for a variable that is set but empty.
    match (variables(name), default) {
        (Some(value), default) if !value.is_empty() || default.is_none() => Ok(value),
        (_, Some(default)) => expand(default, variables, folder),
        (_, None) => Err(Error::bad_job(format!("needs the variable {name}, which is not set"))
            .remedy(format!("set {name} for every driver and executor, or give a default: ${{{name}:-value}}"))),
    }
}
