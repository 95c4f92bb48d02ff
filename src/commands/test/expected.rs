//! `--expect`: rows are compared by their values, whatever their order and spelling.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};

use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tranche_common::{Error, Result, text};

use super::MAX_FILE_BYTES;
use crate::process::output;

pub struct Expected {
    path: PathBuf,
    /// By a row's canonical form, the number and the text of each line that has it.
    rows: BTreeMap<String, VecDeque<(usize, String)>>,
}

impl Expected {
    pub fn read(path: &Path) -> Result<Self> {
        let mut rows = BTreeMap::<_, VecDeque<_>>::new();
        let text = text::read_up_to(path, MAX_FILE_BYTES)?;
        for (number, line) in (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty()) {
            // Parsing it whole first bounds its depth.
            let row = serde_json::from_str::<Map<_, _>>(line).and_then(|_| canonical(line)).map_err(|error| {
                Error::bad_job(format!(
                    "{}: line {number} is not a JSON object, at column {}",
                    path.display(),
                    error.column()
                ))
                .remedy("write a row a line, as `tranche test` prints them")
            })?;
            rows.entry(row).or_default().push_back((number, line.to_owned()));
        }
        Ok(Self { path: path.to_owned(), rows })
    }

    /// Prints the rows that are missing from `lines`, then those that were not expected. Either is an error.
    pub fn compare(mut self, lines: &[String]) -> Result<()> {
        let mut extra = Vec::new();
        for line in lines {
            if self.rows.get_mut(&canonical(line).map_err(Error::bug)?).and_then(VecDeque::pop_front).is_none() {
                extra.push(line);
            }
        }
        let missing = BTreeMap::from_iter(self.rows.into_values().flatten());
        missing.values().try_for_each(|line| output::print(format!("- {}", output::printable(line))))?;
        extra.iter().try_for_each(|line| output::print(format!("+ {line}")))?;
        if missing.is_empty() && extra.is_empty() {
            eprintln!("The rows are as expected: {}.", lines.len());
            return Ok(());
        }
        let (path, missing, extra) = (self.path.display(), missing.len(), extra.len());
        Err(Error::fatal(format!("the rows differ from {path}: {missing} missing (-), {extra} not expected (+)")))
    }
}

/// Valid JSON with its members sorted, and one spelling for each string and number.
fn canonical(json: &str) -> serde_json::Result<String> {
    Ok(match json.as_bytes()[0] {
        b'{' => {
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(json)?;
            let member = |(name, value): (String, &RawValue)| Ok(format!("{name:?}:{},", canonical(value.get())?));
            format!("{{{}}}", members.into_iter().map(member).collect::<serde_json::Result<String>>()?)
        }
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(json)?;
            let item = |item: &RawValue| Ok(canonical(item.get())? + ",");
            format!("[{}]", items.into_iter().map(item).collect::<serde_json::Result<String>>()?)
        }
        b'-' | b'0'..=b'9' => number(json),
        _ => serde_json::from_str::<Value>(json)?.to_string(),
    })
}

/// Digits and an exponent. Going through a float would make different decimals, or large integers, equal.
fn number(text: &str) -> String {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let Ok(exponent) = exponent.parse::<i32>() else { return text.to_owned() };
    let (sign, unsigned) = mantissa.strip_prefix('-').map_or(("", mantissa), |unsigned| ("-", unsigned));
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = format!("{whole}{fraction}");
    let exponent = i64::from(exponent) + whole.len() as i64 - digits.trim_end_matches('0').len() as i64;
    match digits.trim_matches('0') {
        "" => "0".to_owned(),
        significant => format!("{sign}{significant}e{exponent}"),
    }
}

#[cfg(test)]
mod tests {
    use super::canonical;

    #[test]
    fn only_spelling_is_ignored() {
        let same = [
            vec!["1", "1.0", "10e-1", "0.01E+2"],
            vec!["10", "10.00", "1e1"],
            vec!["0.1", "1e-1"],
            vec!["-1"],
            vec!["0", "-0.0", "0e9"],
            vec!["9007199254740992"],
            vec!["9007199254740993"],
            vec![r#""1""#, r#""\u0031""#],
            vec![r#"{"a":[1,2],"b":null}"#, r#"{ "b": null, "a": [1.0, 2] }"#],
            vec![r#"{"a":[2,1],"b":null}"#],
            vec![r#"{"a":[1,2]}"#],
        ];
        let all = same.iter().enumerate().flat_map(|(group, texts)| texts.iter().map(move |text| (group, text)));
        for ((group, one), (other_group, other)) in
            all.clone().flat_map(|one| all.clone().map(move |other| (one, other)))
        {
            assert_eq!(canonical(one).unwrap() == canonical(other).unwrap(), group == other_group, "{one} {other}");
        }
    }
}
