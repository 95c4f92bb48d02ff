//! The table as the server has it, and whether the query's output fits it.

use tokio_postgres::types::Type;
use tokio_postgres::{Client, Row};
use tranche_common::{Error, Result};

use super::catalog;
use super::rounding::Precision;
use super::target::{OutputColumn, TargetTable, list};
use super::types::{CopyFormat, is_label, is_parsed_by_server};
use crate::postgres::errors::classify;

pub(super) struct PostgresTable {
    /// One for each of the target's columns.
    pub columns: Vec<PostgresColumn>,
    /// The server may refuse a row for a reason that cannot be seen from here.
    pub has_rules: bool,
    pub has_index: bool,
    /// Rows reach the table through a temporary table.
    pub is_staged: bool,
}

pub(super) struct PostgresColumn {
    pub wire: CopyFormat,
    pub type_oid: u32,
    pub type_name: String,
    /// Set if values are sent as text for the server to parse. This is the column's type with no length: a cast to
    /// `bit(3)` would cut a value that an assignment refuses.
    pub parsed_as: Option<String>,
    pub grain: Option<Precision>,
    pub is_required: bool,
    /// `GENERATED ALWAYS AS IDENTITY` and outside an upsert's key. Such a column can be inserted, but never updated.
    pub is_fixed: bool,
    has_rules: bool,
}

impl PostgresTable {
    /// `None` if there is no such table, and a `BadJob` if it does not fit.
    pub async fn inspect(client: &Client, target: &TargetTable) -> Result<Option<Self>> {
        let name = target.quoted();
        let misfit = |why: String| misfit(target, &why);
        let Some(table) = catalog::table(client, &name).await.map_err(|error| classify(&error))? else {
            return Ok(None);
        };
        if !table.get::<_, bool>("is_table") {
            return Err(misfit("it is not a plain or partitioned table".to_owned()).remedy("name a table"));
        }
        let oid: u32 = table.get("oid");
        let found = catalog::columns(client, oid).await.map_err(|error| classify(&error))?;
        let found_names: Vec<&str> = found.iter().map(|column| column.get("attname")).collect();

        for (column, name) in found.iter().zip(&found_names) {
            let is_written = target.columns.iter().any(|output| output.name == *name);
            if !is_written && column.get("attnotnull") && !column.get::<_, bool>("has_default") {
                return Err(misfit(format!("its column `{name}` is NOT NULL with no default, and the query lacks it"))
                    .remedy("add the column to the query, or give it a default"));
            }
        }
        let mut columns = Vec::new();
        for (place, output) in target.columns.iter().enumerate() {
            let column = &found[found_names.iter().position(|name| *name == output.name).ok_or_else(|| {
                misfit(format!("it has no column `{}`, only {}", output.name, found_names.join(", "))).remedy(
                    "add the column to the table, set add_columns = true, or rename it with AS; names keep their case",
                )
            })?];
            let stored = catalog::type_of(client, column.get("base")).await.map_err(|error| classify(&error))?;
            columns.push(PostgresColumn::new(target, place, column, &stored)?);
        }

        let is_staged = !target.key.is_empty() || columns.iter().any(|column| column.parsed_as.is_some());
        check_privileges(&table, target, is_staged)?;
        let has_rules = check_unique_indexes(client, oid, target).await?
            || table.get("has_rules")
            || columns.iter().any(|column| column.has_rules)
            || found.iter().any(|column| column.get("is_generated"));
        Ok(Some(Self { columns, has_rules, has_index: table.get("relhasindex"), is_staged }))
    }
}

impl PostgresColumn {
    fn new(target: &TargetTable, place: usize, found: &Row, stored: &Type) -> Result<Self> {
        let OutputColumn { name, data_type, created_as, .. } = &target.columns[place];
        if found.get("is_generated") {
            return Err(misfit(target, &format!("its column `{name}` is generated"))
                .remedy("leave the column out of the query"));
        }
        let (type_name, modifier): (String, i32) = (found.get("type_name"), found.get("modifier"));
        let (is_upserted, is_key) = (!target.key.is_empty(), target.key.contains(&place));
        // A temporary table with a column of an enum would keep a migration from dropping that type.
        let binary = CopyFormat::between(data_type, stored).filter(|_| !(is_upserted && is_label(stored)));
        let parsed_as: Option<String> = binary.is_none().then(|| found.get("unbounded_name"));
        let wire = binary.or_else(|| CopyFormat::as_text(data_type, stored)).ok_or_else(|| {
            misfit(target, &format!("its column `{name}` is {type_name}, and the query gives {created_as}"))
                .remedy("cast the column in the query, or alter the table")
        })?;
        let is_fixed = is_upserted && !is_key && found.get("is_identity");
        let has_rules = is_fixed
            || parsed_as.is_some()
            || found.get("is_domain")
            || (modifier != -1 && type_name != *created_as)
            || is_parsed_by_server(data_type, stored);
        let (grain, is_required) = (Precision::of(data_type, stored, modifier), is_key || found.get("attnotnull"));
        Ok(Self { wire, type_oid: stored.oid(), type_name, parsed_as, grain, is_required, is_fixed, has_rules })
    }
}

fn misfit(target: &TargetTable, why: &str) -> Error {
    Error::bad_job(format!("the PostgreSQL table {} does not fit the query: {why}", target.quoted()))
}

fn check_privileges(table: &Row, target: &TargetTable, is_staged: bool) -> Result<()> {
    let needs = [
        ("may_insert", true, "INSERT on it"),
        ("may_upsert", !target.key.is_empty(), "SELECT and UPDATE on it"),
        ("may_stage", is_staged, "TEMPORARY on the database"),
        ("may_delete", target.delete.is_some(), "DELETE on it"),
    ];
    match needs.iter().find(|(granted, is_needed, _)| *is_needed && !table.get::<_, bool>(granted)) {
        Some((_, _, privilege)) => {
            Err(Error::fatal(format!("the PostgreSQL user may not write to the table {}", target.quoted()))
                .remedy(format!("grant {privilege}")))
        }
        None => Ok(()),
    }
}

/// An upsert needs a unique index on exactly its key. Returns whether there is another, which a row could break.
async fn check_unique_indexes(client: &Client, oid: u32, target: &TargetTable) -> Result<bool> {
    let indexes = catalog::unique_indexes(client, oid).await.map_err(|error| classify(&error))?;
    let key: Vec<&str> = target.key.iter().map(|&place| target.columns[place].name.as_str()).collect();
    let is_on_key = |index: &Row| {
        let columns: Vec<&str> = index.get("columns");
        index.get("is_plain") && columns.len() == key.len() && key.iter().all(|name| columns.contains(name))
    };
    if !key.is_empty() && !indexes.iter().any(is_on_key) {
        let names = list(key.iter().map(|name| format!("`{name}`")));
        return Err(Error::bad_job(format!("the PostgreSQL table {} has no unique index on {names}", target.quoted()))
            .remedy(format!("run CREATE UNIQUE INDEX ON {} ({})", target.quoted(), target.key_list())));
    }
    Ok(!indexes.iter().all(is_on_key))
}
