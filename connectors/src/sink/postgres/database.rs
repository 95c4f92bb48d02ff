//! The sink's table and its markers, and what the driver does with them.

use std::collections::BTreeMap;

use async_trait::async_trait;
use futures::FutureExt;
use tokio_postgres::Client;
use tokio_postgres::types::Type;
use tranche_common::job::Secret;
use tranche_common::{Error, JobId, Marker, Result, TransactionalCommitter, Verify, WriterId};

use super::catalog;
use super::markers::PostgresMarkers;
use super::settings::PostgresSettings;
use super::table::PostgresTable;
use super::target::{OutputColumn, TargetTable};
use super::transaction::in_one_transaction;
use crate::postgres::errors::classify;
use crate::postgres::{check_url, connect};
use crate::sink::sink_type::SinkContext;

/// Two sessions that create one table at once would collide, even with IF NOT EXISTS. The number spells "tranche".
const LOCK_FOR_CREATING: &str = "SELECT pg_advisory_xact_lock(32776860087838821)";

/// What the lanes and the driver share of one sink.
pub(super) struct Database {
    url: Secret,
    pub target: TargetTable,
    pub markers: PostgresMarkers,
    adds_columns: bool,
}

impl Database {
    pub fn new(context: &SinkContext<'_>, settings: &PostgresSettings) -> Result<Self> {
        check_url(&settings.url)?;
        let target = TargetTable::new(context, &settings.table, &settings.key)?;
        let markers = PostgresMarkers::new(&context.job.name, context.output, &target);
        Ok(Self { url: settings.url.clone(), target, markers, adds_columns: settings.add_columns })
    }

    pub async fn connect(&self) -> Result<Client> {
        connect(&self.url).await
    }

    /// The part of the target that the table must fit as it is, and the columns that are to be added to it.
    async fn columns_to_add(&self, client: &Client) -> Result<(TargetTable, Vec<OutputColumn>)> {
        let name = self.target.quoted();
        let table = if self.adds_columns { catalog::table(client, &name).await } else { Ok(None) };
        let Some(table) = table.map_err(|error| classify(&error))? else {
            return Ok((self.target.clone(), Vec::new()));
        };
        let found = catalog::columns(client, table.get("oid")).await.map_err(|error| classify(&error))?;
        let found: Vec<&str> = found.iter().map(|column| column.get("attname")).collect();
        let (kept, missing) = self.target.split(&found);
        for OutputColumn { name: new, .. } in &missing {
            if let Some(twin) = found.iter().find(|old| old.to_lowercase() == new.to_lowercase()) {
                return Err(Error::bad_job(format!(
                    "the PostgreSQL table {name} has `{twin}`, and the query gives `{new}`"
                ))
                .remedy("rename it with AS; names keep their case"));
            } else if !table.get::<_, bool>("may_alter") {
                return Err(Error::fatal(format!(
                    "the PostgreSQL user may not add the column `{new}` to the table {name}"
                ))
                .remedy("make it the table's owner, or add the column yourself"));
            }
        }
        Ok((kept, missing))
    }

    async fn add_columns(&self, client: &Client, writers: u32) -> Result<()> {
        let (_, missing) = self.columns_to_add(client).await?;
        if missing.is_empty() {
            return Ok(());
        }
        // An earlier attempt's transaction would hold the table. Others' readers queue behind a wait, so it is short.
        self.markers.claim(client, &Vec::from_iter((0..writers).map(WriterId))).await?;
        let alter = format!("SET LOCAL lock_timeout = '1s'; {}", self.target.add_columns(&missing));
        let altered = in_one_transaction(client, client.batch_execute(&alter)).await;
        altered
            .map_err(|error| classify(&error).context(format!("adding columns to the table {}", self.target.quoted())))
    }

    async fn check_may_create(&self, client: &Client, table: &str) -> Result<()> {
        let query = "SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace \
                     WHERE nspname = coalesce($1::text, current_schema())";
        let schema = client.query_typed_opt(query, &[(&self.target.schema, Type::TEXT)]).await;
        match schema.map_err(|error| classify(&error))?.map(|row| row.get(0)) {
            Some(true) => Ok(()),
            Some(false) => Err(Error::fatal(format!("the PostgreSQL user may not create the table {table}"))
                .remedy("grant CREATE on the schema")),
            None => Err(Error::bad_job(format!("the schema of the PostgreSQL table {table} does not exist"))
                .remedy("create the schema, or write `table` as \"SCHEMA.TABLE\" with one that exists")),
        }
    }
}

async fn exists(client: &Client, table: &str) -> Result<bool> {
    Ok(catalog::oid(client, table).await.map_err(|error| classify(&error))?.is_some())
}

#[async_trait]
impl Verify for Database {
    async fn verify(&self) -> Result<()> {
        let client = self.connect().await?;
        // A pooler in statement mode refuses this.
        in_one_transaction(&client, async { Ok(()) }).await.map_err(|error| classify(&error))?;
        if PostgresTable::inspect(&client, &self.columns_to_add(&client).await?.0).await?.is_none() {
            self.check_may_create(&client, &self.target.quoted()).await?;
        }
        if !exists(&client, &self.markers.table).await? {
            self.check_may_create(&client, &self.markers.table).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl TransactionalCommitter for Database {
    async fn prepare(&self, job_id: JobId, writers: u32) -> Result<()> {
        let client = self.connect().await?;
        let name = self.target.quoted();
        if self.has_lost_rows(job_id).await? {
            tracing::warn!(table = name, "the table that this job wrote to is gone, so it is created again, empty");
        }
        let tables = [(name, self.target.create_table()), (self.markers.table.clone(), self.markers.create_table())];
        for (table, create) in tables {
            if !exists(&client, &table).await? {
                let created =
                    in_one_transaction(&client, client.batch_execute(&format!("{LOCK_FOR_CREATING}; {create}"))).await;
                created.map_err(|error| classify(&error).context(format!("creating the table {table}")))?;
            }
        }
        self.markers.insert_rows(&client, writers).await?;
        self.add_columns(&client, writers).await
    }

    async fn fence(&self, _job_id: JobId, writers: &[WriterId]) -> Result<BTreeMap<WriterId, Marker>> {
        let client = self.connect().await?;
        if !exists(&client, &self.markers.table).await? {
            return Ok(BTreeMap::new());
        }
        let claims = self.markers.claim(&client, writers).await?;
        Ok(claims.into_iter().filter_map(|(writer, claim)| Some((writer, claim.marker?))).collect())
    }

    async fn void(&self, writer: WriterId, void: &Marker) -> Result<Marker> {
        let client = self.connect().await?;
        let claim = self.markers.claim_one(&client, writer).await?;
        let standing = void.voiding(claim.marker.as_ref());
        if claim.marker.as_ref() != Some(&standing) {
            let stored = self.markers.hold(&client, (writer, claim.generation), Some(&standing));
            in_one_transaction(&client, stored.map(Ok)).await.map_err(|error| classify(&error))??;
        }
        Ok(standing)
    }

    async fn has_lost_rows(&self, job_id: JobId) -> Result<bool> {
        let has_table = exists(&self.connect().await?, &self.target.quoted()).await?;
        Ok(!has_table && self.earlier_job().await? == Some(job_id))
    }

    async fn earlier_job(&self) -> Result<Option<JobId>> {
        let client = self.connect().await?;
        if exists(&client, &self.markers.table).await? { self.markers.any_job(&client).await } else { Ok(None) }
    }
}
