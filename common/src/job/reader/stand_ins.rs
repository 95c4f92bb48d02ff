//! Takes the servers out of a job file, so that a job that runs on files needs none of their variables.
//!
//! The parsed file is edited and not its text, so a mistake in the rest is still shown at its line.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Document, variables};

/// These say only where, when and how fast records are fetched.
const OF_THE_JOB: &[&str] = &["kafka", "group", "rate", "schedule"];
const OF_A_SOURCE: &[&str] = &["kafka", "start", "end", "max_rates", "hosts"];
const SUBSCRIPTION: &[&str] = &["topics", "pattern", "assign"];
/// These decide an output's rows.
const KEPT_OF_AN_OUTPUT: &[&str] = &["sql", "mode", "key"];

pub(super) fn put_in(top: &mut DeTable<'_>, document: Document<'_>) {
    let lacks_variable = |table: &DeTable<'_>, key: &str| table.get(key).is_some_and(|value| is_unset(value, document));
    remove(top, OF_THE_JOB);
    let mut kafka = DeTable::new();
    set(&mut kafka, "bootstrap.servers", "stand-in.invalid:9092");
    top.insert(Spanned::new(0..0, "kafka".into()), Spanned::new(0..0, DeValue::Table(kafka)));
    set(top, "checkpoint", "stand-in");
    if lacks_variable(top, "name") {
        set(top, "name", "stand-in");
    }
    if let Some(registry) = section(top, "registry") {
        remove(registry, &["username", "password"]);
        set(registry, "url", "http://stand-in.invalid");
    }
    for source in named_sections(top, "source") {
        remove(source, OF_A_SOURCE);
        if SUBSCRIPTION.iter().any(|key| lacks_variable(source, key)) {
            remove(source, SUBSCRIPTION);
            set(source, "topics", "stand-in");
        }
    }
    for table in named_sections(top, "table") {
        for (key, stand_in) in [("url", "stand-in"), ("query", "stand-in"), ("path", "s3://stand-in/table")] {
            if lacks_variable(table, key) {
                set(table, key, stand_in);
            }
        }
    }
    named_sections(top, "output").for_each(discard);
    for key in ["sink", "dead_letter"] {
        section(top, key).into_iter().for_each(discard);
    }
}

fn discard(output: &mut DeTable<'_>) {
    let is_kept = |key: &str| KEPT_OF_AN_OUTPUT.contains(&key);
    *output = std::mem::take(output).into_iter().filter(|(key, _)| is_kept(key.get_ref())).collect();
    set(output, "type", "discard");
}

fn is_unset(value: &Spanned<DeValue<'_>>, document: Document<'_>) -> bool {
    match value.get_ref() {
        DeValue::String(text) => variables::expand(text, document.variables, document.folder).is_err(),
        DeValue::Array(items) => items.iter().any(|item| is_unset(item, document)),
        DeValue::Table(table) => table.values().any(|item| is_unset(item, document)),
        _ => false,
    }
}

fn set(table: &mut DeTable<'_>, key: &'static str, text: &'static str) {
    table.insert(Spanned::new(0..0, key.into()), Spanned::new(0..0, DeValue::String(text.into())));
}

fn remove(table: &mut DeTable<'_>, keys: &[&str]) {
    for &key in keys {
        table.remove(key);
    }
}

fn section<'t, 'i>(table: &'t mut DeTable<'i>, key: &str) -> Option<&'t mut DeTable<'i>> {
    as_table(table.get_mut(key)?)
}

fn named_sections<'t, 'i>(table: &'t mut DeTable<'i>, key: &str) -> impl Iterator<Item = &'t mut DeTable<'i>> {
    section(table, key).into_iter().flat_map(|all| all.iter_mut()).filter_map(|(_, value)| as_table(value))
}

fn as_table<'t, 'i>(value: &'t mut Spanned<DeValue<'i>>) -> Option<&'t mut DeTable<'i>> {
    if let DeValue::Table(table) = value.get_mut() { Some(table) } else { None }
}
