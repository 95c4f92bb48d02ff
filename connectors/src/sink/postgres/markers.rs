//! `tranche_markers`: a row for each writer, which holds its marker and is its lock.
//!
//! A writer's transaction starts by locking its row, provided the row still has the writer's generation. To shut it
//! out, raise the generation, and terminate whoever holds the lock. So an idle writer fails at its next start, and a
//! busy one is rolled back.

use std::collections::BTreeMap;

use tokio_postgres::Client;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tranche_common::{Error, JobId, Marker, OutputId, Result, WriterId};

use super::target::TargetTable;
use super::transaction::in_one_transaction;
use crate::postgres::errors::classify;

/// The first three parameters of every statement here.
const OF_THIS_SINK: &str = "job = $1 AND sink = $2 AND target = $3";

pub(super) struct PostgresMarkers {
    pub table: String,
    job: String,
    sink: String,
    target: String,
}

/// A writer's row, just after its earlier holders were shut out.
pub(super) struct FencedWriter {
    pub generation: i64,
    pub marker: Option<Marker>,
}

type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

impl PostgresMarkers {
    pub fn new(job: &str, output: OutputId, target: &TargetTable) -> Self {
        let sink = if output == OutputId::Sink { "output".to_owned() } else { output.into() };
        Self { table: target.beside("tranche_markers"), job: job.to_owned(), sink, target: target.name.clone() }
    }

    fn parameters<'a>(&'a self, others: &[Parameter<'a>]) -> Vec<Parameter<'a>> {
        let own: [Parameter<'a>; 3] = [(&self.job, Type::TEXT), (&self.sink, Type::TEXT), (&self.target, Type::TEXT)];
        [&own, others].concat()
    }

    pub fn create_table(&self) -> String {
        format!(
            "CREATE TABLE IF NOT EXISTS {} (job text, sink text, target text, writer bigint, \
             generation bigint NOT NULL DEFAULT 0, marker text, PRIMARY KEY (job, sink, target, writer))",
            self.table
        )
    }

    pub async fn insert_rows(&self, client: &Client, writers: u32) -> Result<()> {
        // ON CONFLICT alone would wait for a paused writer that has updated its row.
        let insert = format!(
            "INSERT INTO {table} (job, sink, target, writer) \
             SELECT $1::text, $2::text, $3::text, wanted FROM generate_series(0, $4::bigint - 1) AS wanted \
             WHERE NOT EXISTS (SELECT FROM {table} WHERE {OF_THIS_SINK} AND writer = wanted) ON CONFLICT DO NOTHING",
            table = self.table
        );
        let writers = i64::from(writers);
        let inserted =
            in_one_transaction(client, client.execute_typed(&insert, &self.parameters(&[(&writers, Type::INT8)])))
                .await;
        inserted.map(drop).map_err(|error| classify(&error))
    }

    /// Shuts out the holders of `writers`. A writer with no row is left out of the answer.
    pub async fn claim(&self, client: &Client, writers: &[WriterId]) -> Result<BTreeMap<WriterId, FencedWriter>> {
        let table = &self.table;
        let terminate = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid() \
             AND backend_xid::text IN (SELECT xmax::text FROM {table} WHERE {OF_THIS_SINK} AND writer = ANY ($4))"
        );
        let raise = format!(
            "UPDATE {table} SET generation = generation + 1 WHERE {OF_THIS_SINK} AND writer = ANY ($4) \
             RETURNING writer, generation, marker"
        );
        let writers: Vec<i64> = writers.iter().map(|writer| writer.0.into()).collect();
        let parameters = self.parameters(&[(&writers, Type::INT8_ARRAY)]);
        let shut_out = || async {
            // A holder may take its lock between the last two statements, so the last must not wait for long.
            let (limited, terminated, raised) = futures::join!(
                client.batch_execute("SET LOCAL lock_timeout = '100ms'"),
                client.execute_typed(&terminate, &parameters),
                client.query_typed(&raise, &parameters)
            );
            limited.and(terminated).and(raised)
        };
        let mut tries_left = 100;
        let rows = loop {
            match in_one_transaction(client, shut_out()).await {
                Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) && tries_left > 0 => tries_left -= 1,
                raised => break raised.map_err(|error| classify(&error).context(format!("locking {table}")))?,
            }
        };

        let claim = |row: &tokio_postgres::Row| {
            let marker = row.get::<_, Option<&str>>("marker").map(|text| self.parse(text)).transpose()?;
            Ok((
                WriterId(row.get::<_, i64>("writer") as u32),
                FencedWriter { generation: row.get("generation"), marker },
            ))
        };
        rows.iter().map(claim).collect()
    }

    pub async fn claim_one(&self, client: &Client, writer: WriterId) -> Result<FencedWriter> {
        self.claim(client, &[writer]).await?.remove(&writer).ok_or_else(|| {
            Error::fatal(format!("the row of writer {writer} was deleted from {} while the job ran", self.table))
                .remedy("restore the row from a backup, or start the job again with a new checkpoint and --new")
        })
    }

    pub async fn any_job(&self, client: &Client) -> Result<Option<JobId>> {
        let select = format!(
            "SELECT marker FROM {} WHERE {OF_THIS_SINK} AND marker IS NOT NULL ORDER BY writer LIMIT 1",
            self.table
        );
        let row = client.query_typed_opt(&select, &self.parameters(&[])).await;
        row.map_err(|error| classify(&error))?.map(|row| Ok(self.parse(row.get(0))?.job_id)).transpose()
    }

    /// Locks the row, or stores a marker in it, unless the writer has been shut out since it claimed `generation`.
    pub async fn hold(
        &self,
        client: &Client,
        (writer, generation): (WriterId, i64),
        marker: Option<&Marker>,
    ) -> Result<()> {
        let (table, number) = (&self.table, i64::from(writer.0));
        let own_row = format!("{OF_THIS_SINK} AND writer = $4 AND generation = $5");
        let holder = self.parameters(&[(&number, Type::INT8), (&generation, Type::INT8)]);
        let rows = match marker {
            None => client.execute_typed(&format!("SELECT FROM {table} WHERE {own_row} FOR UPDATE"), &holder).await,
            Some(marker) => {
                let text = serde_json::to_string(marker).map_err(Error::bug)?;
                let store = format!("UPDATE {table} SET marker = $6 WHERE {own_row}");
                client.execute_typed(&store, &[&holder[..], &[(&text, Type::TEXT)]].concat()).await
            }
        };
        match rows.map_err(|error| classify(&error))? {
            0 => Err(Error::fenced(format!("a newer attempt has taken writer {writer} of {}", self.table))),
            _ => Ok(()),
        }
    }

    fn parse(&self, text: &str) -> Result<Marker> {
        serde_json::from_str(text).map_err(|error| {
            Error::fatal(format!("{} holds a marker that cannot be read: {error}", self.table))
                .remedy("run the version of Tranche that wrote it, or restore the table from a backup")
        })
    }
}
