//! A job file's tables and values, each knowing its line, so that every mistake can be shown in place.

mod excerpt;
mod stand_ins;
pub(super) mod variables;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};
use variables::Variables;

use crate::store::Location;
use crate::{Error, Result};

/// Anything longer is a slip of the unit, and would overflow the arithmetic on instants.
const MAX_DURATION: Duration = Duration::from_secs(100 * 366 * 86_400);

/// Keys that stand together in a job file.
#[derive(Clone, Debug)]
pub struct KeyGroup {
    /// Completes "that key belongs".
    pub place: &'static str,
    pub keys: Vec<&'static str>,
}

#[derive(Clone, Copy)]
pub(super) struct Document<'a> {
    pub file_name: &'a str,
    /// Where relative paths start.
    pub folder: &'a Path,
    pub text: &'a str,
    pub variables: &'a Variables<'a>,
    /// The keys of each section, for saying where a misplaced key belongs.
    pub key_groups: &'a [KeyGroup],
    pub has_stand_ins: bool,
}

/// A TOML table.
#[derive(Clone)]
pub struct Section<'a> {
    document: Document<'a>,
    /// Dotted, and empty at the top level.
    path: String,
    span: Option<Range<usize>>,
    table: &'a DeTable<'a>,
}

/// One key's value.
#[derive(Clone)]
pub struct Field<'a> {
    document: Document<'a>,
    pub key: &'a str,
    path: String,
    key_span: Range<usize>,
    value: &'a Spanned<DeValue<'a>>,
}

impl Document<'_> {
    /// Gives `read` the file's top level.
    pub fn read<T>(self, read: impl FnOnce(Section<'_>) -> Result<T>) -> Result<T> {
        let mut table = DeTable::parse(self.text).map_err(|error| {
            let remedy = if self.text.contains(['\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}', '\u{a0}']) {
                "the file has curly quotes or no-break spaces; replace them with plain ones"
            } else {
                "mend the line; text goes in \"quotes\", and text with backslashes in 'single quotes'"
            };
            self.error(error.span(), format!("not valid TOML: {}", error.message())).remedy(remedy)
        })?;
        if self.has_stand_ins {
            stand_ins::put_in(table.get_mut(), self);
        }
        read(Section { document: self, path: String::new(), span: None, table: table.get_ref() })
    }

    fn error(&self, span: Option<Range<usize>>, message: impl std::fmt::Display) -> Error {
        let place =
            span.map_or_else(|| self.file_name.to_owned(), |span| excerpt::show(self.file_name, self.text, span));
        Error::bad_job(format!("{message}\n --> {place}"))
    }
}

impl<'a> Section<'a> {
    /// Refuses any other key, naming the nearest of these.
    pub fn allow(self, known: &[&str]) -> Result<Self> {
        let Some(unknown) = self.fields().find(|field| !known.contains(&field.key)) else {
            return Ok(self);
        };
        let error = unknown.key_error(format!("unknown key `{}` {}", unknown.key, self.place()));
        let groups = self.document.key_groups.iter().filter(|group| group.keys.contains(&unknown.key));
        let places: Vec<_> = groups.map(|group| group.place).collect();
        Err(if let Some(nearest) = nearest(unknown.key, known.iter().copied()) {
            error.remedy(format!("did you mean `{nearest}`?"))
        } else if !places.is_empty() {
            error.remedy(format!("that key belongs {}", places.join(", or ")))
        } else {
            error.remedy(format!("the keys here are {}", known.join(", ")))
        })
    }

    /// In the order of the file.
    pub fn fields(&self) -> impl Iterator<Item = Field<'a>> + use<'a> {
        let field = |(key, value): (&'a Spanned<toml::de::DeString<'a>>, _)| Field {
            document: self.document,
            key: key.get_ref(),
            path: if self.path.is_empty() {
                key.get_ref().to_string()
            } else {
                format!("{}.{}", self.path, key.get_ref())
            },
            key_span: key.span(),
            value,
        };
        let mut fields: Vec<_> = self.table.iter().map(field).collect();
        fields.sort_by_key(|field| field.key_span.start);
        fields.into_iter()
    }

    pub fn get(&self, key: &str) -> Option<Field<'a>> {
        self.fields().find(|field| field.key == key)
    }

    /// `example` is a line that would supply the key.
    pub fn require(&self, key: &str, example: &str) -> Result<Field<'a>> {
        let missing = || self.error(format!("`{key}` is missing {}", self.place())).remedy(format!("add {example}"));
        self.get(key).ok_or_else(missing)
    }

    pub fn optional<T>(&self, key: &str, read: impl FnOnce(&Field<'a>) -> Result<T>) -> Result<Option<T>> {
        self.get(key).as_ref().map(read).transpose()
    }

    /// The first of `choices` is the default.
    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<T> {
        Ok(self.optional(key, |field| field.choice(choices))?.unwrap_or(choices[0].1))
    }

    /// Refuses the first of `keys` that is present: a key is never ignored.
    pub fn refuse(&self, keys: &[&str], why: &str, remedy: &str) -> Result<()> {
        match keys.iter().find_map(|key| self.get(key)) {
            Some(field) => Err(field.key_error(format!("`{}` {why}", field.path)).remedy(remedy)),
            None => Ok(()),
        }
    }

    pub fn error(&self, message: impl std::fmt::Display) -> Error {
        self.document.error(self.span.clone(), message)
    }

    fn place(&self) -> String {
        if self.path.is_empty() { "at the top level".to_owned() } else { format!("in [{}]", self.path) }
    }
}

impl<'a> Field<'a> {
    /// `problem` follows the key's name.
    pub fn error(&self, problem: impl std::fmt::Display) -> Error {
        self.document.error(Some(self.value.span()), format!("`{}` {problem}", self.path))
    }

    pub fn key_error(&self, message: impl std::fmt::Display) -> Error {
        self.document.error(Some(self.key_span.clone()), message)
    }

    /// Locates `error` and hides the value, since a key that is not understood may hold any secret.
    pub fn locate_without_value(&self, error: Error) -> Error {
        let place = excerpt::show_without_value(self.document.file_name, self.document.text, self.key_span.clone());
        Error { message: format!("{}\n --> {place}", error.message), ..error }
    }

    fn wrong_type(&self, wanted: &str, example: &str) -> Error {
        self.error(format!("must be {wanted}, not {}", self.value.get_ref().type_str()))
            .remedy(format!("write it like {example}"))
    }

    pub fn is_table(&self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn is_list(&self) -> bool {
        self.value.get_ref().is_array()
    }

    pub fn section(&self) -> Result<Section<'a>> {
        let table = self.value.get_ref().as_table();
        let table = table.ok_or_else(|| self.wrong_type("a table", &format!("[{}]", self.path)))?;
        Ok(Section { document: self.document, path: self.path.clone(), span: Some(self.key_span.clone()), table })
    }

    /// With variables left as they are.
    pub fn literal(&self) -> Result<&'a str> {
        self.value.get_ref().as_str().ok_or_else(|| self.wrong_type("a string", "\"text\", in quotes"))
    }

    fn expanded(&self) -> Result<String> {
        variables::expand(self.literal()?, self.document.variables, self.document.folder)
            .map_err(|cause| Error { remedy: cause.remedy, ..self.error(cause.message) })
    }

    pub fn text(&self) -> Result<String> {
        let text = self.expanded()?;
        if text.trim().is_empty() {
            return Err(self.error("is empty").remedy("give it a value"));
        }
        Ok(text)
    }

    /// `text`, which is this field's value, as a path on this machine.
    pub fn local_path(&self, text: &str) -> Result<PathBuf> {
        crate::store::local_path(text, self.document.folder)
            .map_err(|cause| Error { remedy: cause.remedy, ..self.error(format!("is not usable: {}", cause.message)) })
    }

    pub fn location(&self) -> Result<Location> {
        Location::parse(&self.text()?, self.document.folder).map_err(|cause| Error {
            remedy: cause.remedy,
            ..self.error(format!("is not a location: {}", cause.message))
        })
    }

    /// A string, or a bare number, boolean or date as it is written.
    pub fn scalar(&self) -> Result<String> {
        match self.value.get_ref() {
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
                .map(|number| number.to_string())
                .map_err(|_| self.error("is too large").remedy("give a smaller number")),
            DeValue::Float(number) => Ok(number.as_str().to_owned()),
            DeValue::Boolean(flag) => Ok(flag.to_string()),
            DeValue::Datetime(time) => Ok(time.to_string()),
            _ => self.expanded(),
        }
    }

    /// Numbers and booleans may be strings too, so that a variable can supply them.
    fn parsed<T: std::str::FromStr>(&self) -> Result<Option<T>> {
        let is_compound = self.is_table() || self.value.get_ref().is_array();
        Ok(if is_compound { None } else { self.scalar()?.trim().parse().ok() })
    }

    pub fn integer(&self, range: std::ops::RangeInclusive<u64>) -> Result<u64> {
        self.parsed()?.filter(|number| range.contains(number)).ok_or_else(|| {
            self.error(format!("must be a whole number from {} to {}", range.start(), range.end()))
                .remedy("give such a number, or leave the key out")
        })
    }

    pub fn count(&self, range: std::ops::RangeInclusive<u32>) -> Result<u32> {
        Ok(self.integer(u64::from(*range.start())..=u64::from(*range.end()))? as u32)
    }

    pub fn number(&self) -> Result<f64> {
        let number = self.parsed::<f64>()?.filter(|number| number.is_finite() && *number >= 0.0);
        number.ok_or_else(|| self.error("must be a number, zero or more").remedy("write it like 0.5"))
    }

    pub fn boolean(&self) -> Result<bool> {
        self.parsed()?.ok_or_else(|| self.wrong_type("true or false", "true"))
    }

    pub fn duration(&self) -> Result<Duration> {
        let duration = self.parsed::<humantime::Duration>()?.map(Duration::from);
        duration.filter(|&duration| duration <= MAX_DURATION).ok_or_else(|| {
            self.error("must be a duration with its unit, of at most 100 years")
                .remedy("write it like \"250ms\", \"10s\", \"5m\", \"1h\" or \"7d\"")
        })
    }

    pub fn positive_duration(&self) -> Result<Duration> {
        let duration = self.duration()?;
        if duration.is_zero() {
            return Err(self.error("must be more than zero").remedy("give a longer time, or leave the key out"));
        }
        Ok(duration)
    }

    /// A number of bytes, with its unit or without.
    pub fn size(&self, range: std::ops::RangeInclusive<ByteSize>) -> Result<u64> {
        self.parsed::<ByteSize>()?.filter(|size| range.contains(size)).map(|size| size.0).ok_or_else(|| {
            self.error(format!(
                "must be a size from {} to {}",
                range.start().display().si(),
                range.end().display().iec()
            ))
            .remedy("write it with its unit, like \"64MB\"")
        })
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let text = self.scalar()?;
        choices.iter().find(|(name, _)| *name == text).map(|&(_, value)| value).ok_or_else(|| {
            let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
            let error = self.error(format!("must be one of {}", names.join(", ")));
            error.remedy(format!("did you mean \"{}\"?", nearest(&text, names.iter().copied()).unwrap_or(names[0])))
        })
    }

    /// A single value counts as a list of one.
    pub fn list<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        match self.value.get_ref().as_array() {
            Some(items) => items.iter().map(|value| read(&Self { value, ..self.clone() })).collect(),
            None => Ok(vec![read(self)?]),
        }
    }

    /// A list with at least one item, and none twice.
    pub fn set<T: Ord>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        let items = self.list(read)?;
        if items.is_empty() {
            return Err(self.error("is an empty list").remedy("list at least one item"));
        }
        if items.iter().collect::<std::collections::BTreeSet<_>>().len() < items.len() {
            return Err(self.error("lists an item twice").remedy("list each item once"));
        }
        Ok(items)
    }
}

fn nearest<'k>(typed: &str, known: impl Iterator<Item = &'k str>) -> Option<&'k str> {
    let typed = typed.to_lowercase();
    let scored = known.map(|name| (strsim::normalized_damerau_levenshtein(&typed, name), name));
    let close = scored.filter(|&(score, name)| score >= 0.6 || (typed.len() > 3 && name.contains(&typed)));
    close.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}
