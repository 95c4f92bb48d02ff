//! What the server's catalog says about a table.

use tokio_postgres::types::{Kind, Type};
use tokio_postgres::{Client, Error, Row};

const TABLE: &str = "
    SELECT c.oid, c.relkind IN ('r', 'p') AS is_table, c.relhasindex,
        has_table_privilege(c.oid, 'INSERT') AS may_insert,
        has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'UPDATE') AS may_upsert,
        has_database_privilege(current_database(), 'TEMPORARY') AS may_stage,
        has_table_privilege(c.oid, 'DELETE') AS may_delete, pg_has_role(c.relowner, 'USAGE') AS may_alter,
        c.relkind = 'p' OR c.relispartition OR c.relhastriggers OR c.relrowsecurity
            OR current_setting('server_encoding') <> 'UTF8'
            OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype IN ('c', 'x', 'f'))
            OR EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indexprs IS NOT NULL) AS has_rules
    FROM pg_class c WHERE c.oid = to_regclass($1)";

/// A domain is named by its base type, because a delete sends nulls that the domain may forbid.
const COLUMNS: &str = "
    SELECT attname::text, attnotnull, atthasdef OR attidentity <> '' OR typdefault IS NOT NULL AS has_default,
        attgenerated <> '' AS is_generated, attidentity = 'a' AS is_identity, typtype = 'd' AS is_domain,
        base, modifier, format_type(base, modifier) AS type_name, format_type(base, -1) AS unbounded_name
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid, LATERAL (
        WITH RECURSIVE layers (base, modifier, depth) AS (
            SELECT atttypid, atttypmod, 0
            UNION ALL
            SELECT typbasetype, typtypmod, depth + 1 FROM layers JOIN pg_type t ON t.oid = base WHERE t.typtype = 'd')
        SELECT * FROM layers ORDER BY depth DESC LIMIT 1) AS innermost
    WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

const UNIQUE_INDEXES: &str = "
    SELECT indimmediate AND indisvalid AND indpred IS NULL AND indexprs IS NULL AS is_plain,
        ARRAY(SELECT attname::text FROM pg_attribute
              WHERE attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])) AS columns
    FROM pg_index WHERE indrelid = $1 AND indisunique";

const TYPE: &str = "
    SELECT typname::text, typtype = 'e' AS is_enum, typbasetype,
        CASE typcategory WHEN 'A' THEN typelem ELSE 0 END AS element
    FROM pg_type WHERE oid = $1";

/// A row of the catalog gets a new `xmin` whenever it is changed.
const VERSION: &str = "
    SELECT c.oid, concat(c.xmin,
        ARRAY(SELECT concat(xmin, format_type(atttypid, -1)) FROM pg_attribute
              WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum),
        ARRAY(SELECT xmin FROM pg_constraint WHERE conrelid = c.oid ORDER BY oid),
        ARRAY(SELECT xmin FROM pg_index WHERE indrelid = c.oid ORDER BY indexrelid))
    FROM pg_class c WHERE c.oid = to_regclass($1)";

/// A table's version differs once the table has been replaced, or its columns, constraints or indexes altered.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Version {
    pub oid: u32,
    stamps: String,
}

pub(super) async fn version(client: &Client, table: &str) -> Result<Option<Version>, Error> {
    let row = client.query_typed_opt(VERSION, &[(&table, Type::TEXT)]).await?;
    Ok(row.map(|row| Version { oid: row.get(0), stamps: row.get(1) }))
}

pub(super) async fn oid(client: &Client, table: &str) -> Result<Option<u32>, Error> {
    Ok(client.query_typed_one("SELECT to_regclass($1)::oid", &[(&table, Type::TEXT)]).await?.get(0))
}

pub(super) async fn table(client: &Client, table: &str) -> Result<Option<Row>, Error> {
    client.query_typed_opt(TABLE, &[(&table, Type::TEXT)]).await
}

pub(super) async fn columns(client: &Client, table: u32) -> Result<Vec<Row>, Error> {
    client.query_typed(COLUMNS, &[(&table, Type::OID)]).await
}

pub(super) async fn unique_indexes(client: &Client, table: u32) -> Result<Vec<Row>, Error> {
    client.query_typed(UNIQUE_INDEXES, &[(&table, Type::OID)]).await
}

/// The client's own look-up would leave named statements in the session.
pub(super) async fn type_of(client: &Client, oid: u32) -> Result<Type, Error> {
    if let Some(built_in) = Type::from_oid(oid) {
        return Ok(built_in);
    }
    let row = client.query_typed_one(TYPE, &[(&oid, Type::OID)]).await?;
    let kind = match (row.get("typbasetype"), row.get("element")) {
        (0, 0) if row.get("is_enum") => Kind::Enum(Vec::new()),
        (0, 0) => Kind::Simple,
        (0, element) => Kind::Array(Box::pin(type_of(client, element)).await?),
        (base, _) => Kind::Domain(Box::pin(type_of(client, base)).await?),
    };
    Ok(Type::new(row.get("typname"), oid, kind, String::new()))
}
