//! The table as the server has it, and whether the query's output fits it.

use tokio_postgres::Client;
use tranche_common::{Error, Result};

use super::connection::classify;
use super::target::{Target, list};
use super::types::{Wire, is_parsed_by_server};

const TABLE: &str = "
    SELECT c.oid, c.relkind IN ('r', 'p') AS is_table, c.relhasindex,
        has_table_privilege(c.oid, 'INSERT') AS may_insert,
        has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'UPDATE')
            AND has_database_privilege(current_database(), 'TEMPORARY') AS may_upsert,
        has_table_privilege(c.oid, 'DELETE') AS may_delete,
        c.relkind = 'p' OR c.relispartition OR c.relhastriggers OR c.relrowsecurity
            OR current_setting('server_encoding') <> 'UTF8'
            OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype IN ('c', 'x', 'f'))
            OR EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indexprs IS NOT NULL) AS has_rules
    FROM pg_class c WHERE c.oid = to_regclass($1)";

/// A domain is named by its base type, because a delete sends nulls that the domain may forbid.
const COLUMNS: &str = "
    SELECT attname::text, attnotnull,
        CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod) ELSE format_type(atttypid, atttypmod) END
            AS type_name,
        atthasdef OR attidentity <> '' OR typdefault IS NOT NULL AS has_default,
        attgenerated <> '' AS is_generated, atttypmod <> -1 AS is_bounded, typtype = 'd' AS is_domain
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

const UNIQUE_INDEXES: &str = "
    SELECT indimmediate AND indisvalid AND indpred IS NULL AND indexprs IS NULL AS is_plain,
        ARRAY(SELECT attname::text FROM pg_attribute
              WHERE attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])) AS columns
    FROM pg_index WHERE indrelid = $1 AND indisunique";

pub(super) struct Table {
    /// One for each of the target's columns.
    pub columns: Vec<Column>,
    /// The server may refuse a row for a reason that cannot be seen from here.
    pub has_rules: bool,
    pub has_index: bool,
}

pub(super) struct Column {
    pub wire: Wire,
    pub type_name: String,
    pub is_required: bool,
}

impl Table {
    /// `None` if there is no such table, and a `BadJob` if it does not fit.
    pub async fn inspect(client: &Client, target: &Target) -> Result<Option<Self>> {
        let name = target.quoted();
        let misfit = |why: String| Error::bad_job(format!("the PostgreSQL table {name} does not fit the query: {why}"));
        let Some(table) = client.query_opt(TABLE, &[&name]).await.map_err(|error| classify(&error))? else {
            return Ok(None);
        };
        if !table.get::<_, bool>("is_table") {
            return Err(misfit("it is not a plain or partitioned table".to_owned()).remedy("name a table"));
        }
        check_privileges(&table, target)?;
        let oid: u32 = table.get("oid");
        let found = client.query(COLUMNS, &[&oid]).await.map_err(|error| classify(&error))?;
        let found_names: Vec<&str> = found.iter().map(|column| column.get("attname")).collect();

        for (column, name) in found.iter().zip(&found_names) {
            let is_written = target.columns.iter().any(|output| output.name == *name);
            if !is_written && column.get("attnotnull") && !column.get::<_, bool>("has_default") {
                return Err(misfit(format!("its column `{name}` is NOT NULL with no default, and the query lacks it"))
                    .remedy("add the column to the query, or give it a default"));
            }
        }
        let mut places = Vec::new();
        for output in &target.columns {
            places.push(found_names.iter().position(|name| *name == output.name).ok_or_else(|| {
                misfit(format!("it has no column `{}`, only {}", output.name, found_names.join(", ")))
                    .remedy("add the column to the table, or rename it with AS; names keep their case")
            })?);
        }

        let select = format!("SELECT {} FROM {name}", target.column_list());
        let described = client.prepare(&select).await.map_err(|error| classify(&error))?;
        let mut has_rules: bool = table.get("has_rules");
        let mut columns = Vec::new();
        for (place, (output, described)) in target.columns.iter().zip(described.columns()).enumerate() {
            let column = &found[places[place]];
            let type_name: String = column.get("type_name");
            if column.get("is_generated") {
                return Err(misfit(format!("its column `{}` is generated", output.name))
                    .remedy("leave the column out of the query"));
            }
            let wire = Wire::between(&output.data_type, described.type_()).ok_or_else(|| {
                misfit(format!(
                    "its column `{}` is {type_name}, and the query gives {}",
                    output.name, output.created_as
                ))
                .remedy("cast the column in the query, or alter the table")
            })?;
            has_rules |= column.get("is_domain")
                || (column.get("is_bounded") && type_name != output.created_as)
                || is_parsed_by_server(&output.data_type, described.type_());
            let is_required = column.get("attnotnull") || target.key.contains(&place);
            columns.push(Column { wire, type_name, is_required });
        }
        has_rules |= found.iter().any(|column| column.get("is_generated"));
        has_rules |= check_unique_indexes(client, oid, target).await?;
        Ok(Some(Self { columns, has_rules, has_index: table.get("relhasindex") }))
    }
}

fn check_privileges(table: &tokio_postgres::Row, target: &Target) -> Result<()> {
    let needs = [
        ("may_insert", true, "INSERT on it"),
        ("may_upsert", !target.key.is_empty(), "SELECT and UPDATE on it, and TEMPORARY on the database"),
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
async fn check_unique_indexes(client: &Client, oid: u32, target: &Target) -> Result<bool> {
    let indexes = client.query(UNIQUE_INDEXES, &[&oid]).await.map_err(|error| classify(&error))?;
    let key: Vec<&str> = target.key.iter().map(|&place| target.columns[place].name.as_str()).collect();
    let is_on_key = |index: &tokio_postgres::Row| {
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
