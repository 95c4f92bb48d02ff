//! A schema that holds the output table and its markers, and is read with a plain SELECT.

use futures::TryStreamExt;
use tokio_postgres::Client;
use tranche_common::job::Secret;
use tranche_common::{Error, Result};

use crate::workload::OutputRow;

pub(crate) struct OutputSchema {
    client: Client,
    /// Chaos makes the name up from letters, digits and `_`, so it needs no quoting.
    name: String,
}

impl OutputSchema {
    pub async fn create(url: &str, name: &str, columns: &[&str]) -> Result<Self> {
        let client = tranche_connectors::postgres::connect(&Secret::new(url)).await?;
        let schema = Self { client, name: name.to_owned() };
        let columns: String = columns.iter().map(|column| format!(", {column} bigint")).collect();
        let create = format!("CREATE SCHEMA {name}; CREATE TABLE {} (arrival bigserial{columns})", schema.table());
        let created = schema.client.batch_execute(&create).await;
        created.map_err(|error| describe(error).remedy("connect as a user who may create a schema"))?;
        Ok(schema)
    }

    pub fn table(&self) -> String {
        format!("{}.output", self.name)
    }

    pub async fn read(&self) -> Result<Vec<OutputRow>> {
        let select = format!("SELECT * FROM {} ORDER BY arrival", self.table());
        let rows = self.client.query_raw(&select, std::iter::empty::<i64>()).await.map_err(describe)?;
        let parse = |row: tokio_postgres::Row| {
            let row = OutputRow::from_columns(|name| row.try_get(name).ok());
            std::future::ready(row.ok_or_else(|| Error::fatal(format!("{} has a row with no id", self.table()))))
        };
        rows.map_err(describe).and_then(parse).try_collect().await
    }

    pub async fn delete(&self) -> Result<()> {
        self.client.batch_execute(&format!("DROP SCHEMA {} CASCADE", self.name)).await.map_err(describe)
    }
}

fn describe(error: tokio_postgres::Error) -> Error {
    Error::fatal(error.as_db_error().map_or_else(|| error.to_string(), ToString::to_string)).context("PostgreSQL")
}
