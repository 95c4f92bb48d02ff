//! `[view.NAME]`, `[output.NAME]`, `[sink]` and `[dead_letter]`.

use std::collections::BTreeMap;

use super::keys;
use crate::job::connectors::{Connectors, SinkScope};
use crate::job::output_pins::OutputPins;
use crate::job::reader::{Field, Section};
use crate::job::settings::{Mode, OutputQuery};
use crate::job::sink::SinkSettings;
use crate::{OutputId, OutputName, Result};

/// Each costs every lane a transaction, and a connection.
const MAX_OUTPUTS: usize = 64;
const MAX_VIEWS: usize = 256;
const SQL_EXAMPLE: &str = "the query, like sql = \"SELECT * FROM orders\"";

#[derive(Default)]
pub(super) struct Outputs {
    pub queries: BTreeMap<OutputId, OutputQuery>,
    pub sinks: BTreeMap<OutputId, SinkSettings>,
}

impl Outputs {
    /// `scope` is for rows that are appended, and its `output` is ignored.
    pub fn read(
        top: &Section<'_>,
        scope: SinkScope<'_>,
        pins: &OutputPins<&BTreeMap<String, String>>,
        connectors: &dyn Connectors,
    ) -> Result<Self> {
        let mut outputs = Self::default();
        for (name, field) in sections_of_results(top)? {
            let (output, is_named) = (pins.id_of(name), name != OutputId::Sink);
            if let Some(other) = outputs.queries.get(&output) {
                let clash = format!("the {} and the {name} would share markers", other.name);
                return Err(field.key_error(clash).remedy(format!(
                    "an output that was renamed keeps those of its first name, so call no other `{}`",
                    output.label()
                )));
            }
            let (of_query, other_keys) =
                if is_named { (field.section()?, keys::OUTPUT) } else { (top.clone(), &[][..]) };
            let mode = of_query.choice("mode", Mode::ALL)?;
            outputs.add_sink(name, &field, &SinkScope { output, other_keys, mode, ..scope }, connectors)?;
            let sql = of_query.require("sql", SQL_EXAMPLE)?.literal()?.to_owned();
            outputs.queries.insert(output, OutputQuery { name, sql, mode });
        }
        if let Some(field) = top.get("dead_letter") {
            let output = OutputId::DeadLetter;
            outputs.add_sink(output, &field, &SinkScope { output, ..scope }, connectors)?;
        }
        Ok(outputs)
    }

    fn add_sink(
        &mut self,
        name: OutputId,
        field: &Field<'_>,
        scope: &SinkScope<'_>,
        connectors: &dyn Connectors,
    ) -> Result<()> {
        let sink = connectors.sink(field.section()?, scope)?;
        let rival = self.sinks.iter().find(|(_, other)| other.exclusive == sink.exclusive);
        if let Some(((other, _), shared)) = rival.zip(sink.exclusive.as_ref()) {
            let (other, name) = (String::from(self.queries[other].name), String::from(name));
            let clash = format!("[{other}] and [{name}] have the same `{}`", shared.key);
            return Err(field.key_error(clash).remedy("give each its own"));
        }
        self.sinks.insert(scope.output, sink);
        Ok(())
    }
}

fn sections_of_results<'a>(top: &Section<'a>) -> Result<Vec<(OutputId, Field<'a>)>> {
    let Some(field) = top.get("output") else {
        return Ok(vec![(OutputId::Sink, top.require("sink", "a [sink] section, with type = \"console\" for one")?)]);
    };
    top.refuse(&["sql", "mode", "sink"], "cannot stand beside [output.NAME]", "move it into an [output.NAME]")?;
    let named = |field: Field<'a>| match OutputId::named(field.key) {
        Some(name) => Ok((name, field)),
        None => Err(field
            .key_error("an output's name becomes part of a topic's name, and this one cannot")
            .remedy(format!("use up to {} ASCII letters, digits, `_` and `-`", OutputName::MAX_LENGTH))),
    };
    let sections = named_sections(&field, MAX_OUTPUTS)?;
    if sections.is_empty() {
        return Err(field.key_error("each output needs a name").remedy("write a section [output.NAME] for each"));
    }
    sections.into_iter().map(named).collect()
}

/// `is_taken` says whether a source or a table has a name.
pub(super) fn views(field: &Field<'_>, is_taken: impl Fn(&str) -> bool) -> Result<BTreeMap<String, String>> {
    let view = |field: Field<'_>| {
        if is_taken(field.key) {
            let clash = format!("`{}` names both a view and a source or table", field.key);
            return Err(field.key_error(clash).remedy("rename one"));
        }
        if field.key.is_empty() || field.key.contains(char::is_control) {
            return Err(field.key_error("SQL cannot use this name").remedy("give the view a plainer one"));
        }
        let sql = field.section()?.allow(keys::VIEW)?.require("sql", SQL_EXAMPLE)?.literal()?;
        Ok((field.key.to_owned(), sql.to_owned()))
    };
    named_sections(field, MAX_VIEWS)?.into_iter().map(view).collect()
}

fn named_sections<'a>(field: &Field<'a>, most: usize) -> Result<Vec<Field<'a>>> {
    let (kind, sections) = (field.key, Vec::from_iter(field.section().iter().flat_map(Section::fields)));
    if !field.is_table() || !sections.iter().all(Field::is_table) {
        let remedy = format!("write a section [{kind}.NAME] for each");
        return Err(field.key_error(format!("each {kind} needs a name")).remedy(remedy));
    }
    if sections.len() > most {
        let problem = format!("the job has {} {kind}s, and may have {most}", sections.len());
        return Err(field.key_error(problem).remedy("divide it into several jobs"));
    }
    Ok(sections)
}

pub(super) fn all_sql(views: &BTreeMap<String, String>, queries: &BTreeMap<OutputId, OutputQuery>) -> String {
    if let Some(only) = queries.values().find(|query| query.name == OutputId::Sink && views.is_empty()) {
        return only.sql.clone();
    }
    let views = views.iter().map(|(name, sql)| format!("-- view {name}\n{sql}\n"));
    views.chain(queries.values().map(|query| format!("-- {}\n{}\n", query.name, query.sql))).collect()
}

/// The SQL of the output `name`, out of a job's [`Job::sql`](crate::job::Job::sql).
pub fn sql_of(all_sql: &str, name: OutputId) -> &str {
    let Some((_, rest)) = all_sql.split_once(&format!("-- {name}\n")) else { return all_sql };
    rest.split_once("\n-- output ").map_or(rest.strip_suffix('\n').unwrap_or(rest), |(own, _)| own)
}
