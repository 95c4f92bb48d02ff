//! The SQL of a temporary table that rows pass through, to be merged by key or to have their text parsed.
//!
//! Its columns are `c0`, `c1` and so on, so that no name of the user's can clash with `rank` or `is_delete`.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::table::{PostgresColumn, PostgresTable};
use super::target::{TargetTable, list, quote};
use super::types::CopyFormat;

pub(super) struct Staging {
    pub name: String,
    /// Does nothing in a session that has the table.
    pub create: String,
    /// Each parses one column, whose place it has. The merge would fail too, but without naming the column.
    pub parses: Vec<(usize, String)>,
    /// Applies the last change of each key to the table, or with no key every row.
    pub merge: String,
    /// Each finds rows whose identity column, at that place, kept another value through the merge.
    pub stale_identities: Vec<(usize, String)>,
}

impl Staging {
    pub fn new(target: &TargetTable, table: &PostgresTable) -> Self {
        let columns = || table.columns.iter().enumerate();
        let definition = list(columns().map(|(place, column)| format!("c{place} {}", staged_type(column))));
        // The name follows the types, so a table that a session has kept is never taken for another.
        let mut hasher = DefaultHasher::new();
        (&definition, Vec::from_iter(columns().map(|(_, column)| column.type_oid))).hash(&mut hasher);
        let name = format!("pg_temp.tranche_changes_{:016x}", hasher.finish());

        let values = list(columns().map(|(place, column)| format!("{} AS c{place}", value(place, column))));
        let typed = format!("(SELECT {values}, rank, is_delete FROM {name}) AS typed");
        // In the order of their keys, so that two lanes with keys in common wait instead of deadlocking.
        let changes = match list(target.key.iter().map(|place| format!("c{place}"))).as_str() {
            "" => format!("(SELECT * FROM {typed} ORDER BY rank) AS change"),
            key => format!("(SELECT DISTINCT ON ({key}) * FROM {typed} ORDER BY {key}, rank DESC) AS change"),
        };
        let parse = |(place, column)| (place, format!("SELECT count({}) FROM {name}", value(place, column)));
        let stale_identity = |(place, _)| {
            let (table, differs) = (target.quoted(), compare(target, place, "<>"));
            let filter = format!("NOT change.is_delete AND {} AND {differs}", same_key(target));
            (place, format!("SELECT FROM {table} AS existing JOIN {changes} ON {filter} LIMIT 1"))
        };
        Self {
            create: format!(
                "CREATE TEMPORARY TABLE IF NOT EXISTS {name} ({definition}, rank bigint, is_delete boolean) \
                 ON COMMIT DELETE ROWS"
            ),
            parses: columns().filter(|(_, column)| column.parsed_as.is_some()).map(parse).collect(),
            merge: merge(target, table, &typed, &changes),
            stale_identities: columns().filter(|(_, column)| column.is_fixed).map(stale_identity).collect(),
            name,
        }
    }
}

fn staged_type(column: &PostgresColumn) -> &str {
    match (&column.parsed_as, &column.wire) {
        (None, _) => &column.type_name,
        (Some(_), CopyFormat::Array { .. }) => "text[]",
        (Some(_), _) => "text",
    }
}

/// An array is parsed from its text too, since a cast of its items would cut them to a domain's length.
fn value(place: usize, column: &PostgresColumn) -> String {
    column.parsed_as.as_ref().map_or_else(|| format!("c{place}"), |name| format!("c{place}::text::{name}"))
}

fn merge(target: &TargetTable, table: &PostgresTable, typed: &str, changes: &str) -> String {
    let (name, places) = (target.quoted(), 0..target.columns.len());
    let insert = format!(
        "INSERT INTO {name} AS existing ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {changes} WHERE NOT is_delete",
        target.column_list(),
        list(places.clone().map(|place| format!("c{place}"))),
    );
    if target.key.is_empty() {
        return insert;
    }
    let updated = places.filter(|place| !target.key.contains(place) && !table.columns[*place].is_fixed);
    let action = match list(updated.map(|place| format!("{0} = excluded.{0}", quote(&target.columns[place].name)))) {
        updates if updates.is_empty() => "NOTHING".to_owned(),
        updates => format!("UPDATE SET {updates}"),
    };
    let upsert = format!("{insert} ON CONFLICT ({}) DO {action}", target.key_list());
    if target.delete.is_none() {
        return upsert;
    }
    // A key that is deleted and comes back starts afresh, as it would in two batches.
    let key = list(target.key.iter().map(|place| format!("c{place}")));
    let deletes = format!("(SELECT DISTINCT {key} FROM {typed} WHERE is_delete ORDER BY {key}) AS change");
    format!("DELETE FROM {name} AS existing USING {deletes} WHERE {}; {upsert}", same_key(target))
}

fn same_key(target: &TargetTable) -> String {
    target.key.iter().map(|&place| compare(target, place, "=")).collect::<Vec<_>>().join(" AND ")
}

fn compare(target: &TargetTable, place: usize, operator: &str) -> String {
    format!("existing.{} {operator} change.c{place}", quote(&target.columns[place].name))
}
