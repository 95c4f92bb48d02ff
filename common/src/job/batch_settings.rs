//! The part of a job file that decides what a batch makes of its records. The journal holds it, so that an unfinished
//! batch ends as it began, whatever the file says by then.

use std::collections::BTreeMap;

use toml::{Table, Value};

use super::output_pins::OutputPins;
use super::reader::variables;
use super::settings::Job;
use super::spec::JobSpec;
use crate::OutputId;

const TOP: [&str; 4] = ["mode", "order", "dialect", "state_ttl"];
/// The keys of an `[output.NAME]` that its plan depends on.
const OF_OUTPUT: [&str; 3] = ["sql", "mode", "key"];
/// A source's keys that steer only the driver.
const DRIVER_KEYS: [&str; 7] = ["start", "end", "max_rates", "hosts", "on_data_loss", "follow_clock", "max_drift"];
/// A source's keys that are taken from the current file: `on_bad_record` is how a user gets a batch past a bad record,
/// and `kafka` holds secrets.
const ALWAYS_CURRENT: [&str; 2] = ["on_bad_record", "kafka"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BatchSettings {
    /// TOML, with variables expanded. A source that has `kafka` settings of its own has an empty table of that name.
    pub text: String,
    /// The columns of each joined table.
    pub tables: BTreeMap<String, String>,
}

impl BatchSettings {
    /// `job` is what `spec` gave, with the columns of its tables fixed.
    pub fn of(spec: &JobSpec, job: &Job) -> Option<Self> {
        let mut file: Table = spec.text.parse().ok()?;
        // A job's only SQL is journaled apart.
        let has_views = file.contains_key("view");
        file.retain(|key, _| {
            ["source", "view", "output"].contains(&key) || TOP.contains(&key) || (has_views && key == "sql")
        });
        for (_, output) in file.get_mut("output").and_then(Value::as_table_mut).into_iter().flatten() {
            output.as_table_mut()?.retain(|key, _| OF_OUTPUT.contains(&key));
        }
        for (_, source) in file.get_mut("source")?.as_table_mut()? {
            let source = source.as_table_mut()?;
            let has_own_kafka = source.contains_key("kafka");
            source.retain(|key, _| !DRIVER_KEYS.contains(&key) && !ALWAYS_CURRENT.contains(&key));
            source.extend(has_own_kafka.then(|| ("kafka".to_owned(), Table::new().into())));
        }
        expand_all(&mut file, spec)?;
        let tables = job.tables.iter().map(|(name, table)| Some((name.clone(), table.schema.clone()?)));
        Some(Self { text: toml::to_string(&file).ok()?, tables: tables.collect::<Option<_>>()? })
    }

    /// `None` if a source is gone from `file`, and its `kafka` settings with it.
    fn put_into(&self, file: &mut Table) -> Option<()> {
        let mut earlier: Table = self.text.parse().ok()?;
        for (name, source) in earlier.get_mut("source")?.as_table_mut()? {
            let (source, current) = (source.as_table_mut()?, file.get("source")?.get(name));
            if source.remove("kafka").is_some() && current.is_none() {
                return None;
            }
            source.extend(ALWAYS_CURRENT.iter().filter_map(|&key| Some((key.to_owned(), current?.get(key)?.clone()))));
        }
        // A batch reads the version of a table that the checkpoint holds, so the path is never opened.
        let table = |(name, columns): (&String, &String)| {
            let keys = [("path", "unread.parquet".to_owned()), ("schema", literal(columns))];
            (name.clone(), Value::from(BTreeMap::from(keys)))
        };
        file.retain(|key, _| !TOP.contains(&key));
        file.extend(earlier);
        file.insert("table".to_owned(), self.tables.iter().map(table).collect::<Table>().into());
        Some(())
    }
}

impl JobSpec {
    /// The job as it was when a batch began, with the sinks that it has now. The rows of an output that is gone are
    /// discarded. 0.1.0 journaled no `settings`, and the file's then stand in.
    pub fn as_it_was(
        &self,
        sql: &str,
        settings: Option<&BatchSettings>,
        pinned_schemas: &BTreeMap<String, String>,
    ) -> Option<Self> {
        let mut file: Table = self.text.parse().ok()?;
        let mut sinks = take_sinks(&mut file, &self.pinned_schemas)?;
        file.remove("view");
        file.insert("sql".to_owned(), sql.into());
        file.extend(sinks.get(&OutputId::Sink).and_then(|sink| Some(("mode".to_owned(), sink.get("mode")?.clone()))));
        settings.map_or(Some(()), |settings| settings.put_into(&mut file))?;
        let mut sink_of = |name| {
            let discard = || Table::from_iter([("type".to_owned(), "discard".into())]);
            let mut sink = sinks.remove(&OutputPins(pinned_schemas).id_of(name)).unwrap_or_else(discard);
            sink.remove("mode");
            sink
        };
        if let Some(outputs) = file.get_mut("output").and_then(Value::as_table_mut) {
            for (name, output) in outputs {
                output.as_table_mut()?.extend(sink_of(OutputId::named(name)?));
            }
            file.remove("sql");
        } else {
            file.insert("sink".to_owned(), sink_of(OutputId::Sink).into());
        }
        Some(Self { text: toml::to_string(&file).ok()?, pinned_schemas: pinned_schemas.clone(), ..self.clone() })
    }
}

/// SQL has no variables.
fn expand_all(table: &mut Table, spec: &JobSpec) -> Option<()> {
    let mut values = table.iter_mut().filter(|(key, value)| *key != "sql" || !value.is_str());
    values.try_for_each(|(_, value)| expand(value, spec))
}

/// Takes the section of each output of results out of `file`, without its SQL.
fn take_sinks(file: &mut Table, pins: &BTreeMap<String, String>) -> Option<BTreeMap<OutputId, Table>> {
    let mut sections = Vec::from_iter(file.remove("sink").map(|sink| (OutputId::Sink, sink)));
    if let Some(Value::Table(outputs)) = file.remove("output") {
        for (name, section) in outputs {
            sections.push((OutputId::named(&name)?, section));
        }
    }
    let without_sql = |(name, section): (OutputId, Value)| {
        let mut section = section.as_table()?.clone();
        section.remove("sql");
        Some((OutputPins(pins).id_of(name), section))
    };
    sections.into_iter().map(without_sql).collect()
}

fn expand(value: &mut Value, spec: &JobSpec) -> Option<()> {
    match value {
        Value::String(text) => {
            *text = literal(&variables::expand(text, &|name| std::env::var(name).ok(), &spec.folder).ok()?);
        }
        Value::Array(items) => items.iter_mut().try_for_each(|item| expand(item, spec))?,
        Value::Table(table) => expand_all(table, spec)?,
        _ => {}
    }
    Some(())
}

/// What expands to `text`.
fn literal(text: &str) -> String {
    text.replace("${", "$${")
}

#[cfg(test)]
mod tests;
