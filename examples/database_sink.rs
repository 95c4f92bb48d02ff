//! `tranche` with a sink of its own, which stores rows and their offsets in one PostgreSQL transaction.
//!
//!     cargo run --example database_sink -- run JOB.toml
//!
//! ```toml
//! [sink]
//! type = "custom"
//! name = "ledger"
//! options = { url = "${DATABASE_URL}" }
//! ```

use std::process::ExitCode;

use tokio_postgres::{Client, NoTls};
use tranche::arrow::array::RecordBatch;
use tranche::arrow::json::ArrayWriter;
use tranche::{Commit, Engine, Error, Result, Sink, SinkSetup, SinkWriter, async_trait};

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS ledger_rows (fields JSONB NOT NULL);
    CREATE TABLE IF NOT EXISTS ledger_ranges (batch BIGINT, topic TEXT, partition INT, first BIGINT, until BIGINT);
    CREATE TABLE IF NOT EXISTS ledger_writers (name TEXT PRIMARY KEY, turn BIGINT NOT NULL, marker TEXT)";

struct Ledger {
    url: String,
}

struct LedgerWriter {
    client: Client,
    name: String,
    /// Opening the name again raises the stored turn, and this writer can then commit nothing.
    turn: i64,
    is_in_transaction: bool,
}

fn failure(error: tokio_postgres::Error) -> Error {
    match error.as_db_error() {
        // The server is short of resources, or is stopping or starting.
        Some(refusal) if ["53", "57"].contains(&&refusal.code().code()[..2]) => Error::outage(refusal),
        Some(refusal) => Error::retry(refusal),
        None => Error::outage(error),
    }
}

impl Ledger {
    fn new(setup: &SinkSetup) -> Result<Self> {
        let missing = || Error::bad_job("the ledger sink needs a database").remedy("set `url` in [sink.options]");
        Ok(Self { url: setup.options.get("url").ok_or_else(missing)?.clone() })
    }

    async fn connect(&self) -> Result<Client> {
        let (client, connection) = tokio_postgres::connect(&self.url, NoTls).await.map_err(failure)?;
        tokio::spawn(connection);
        // A paused process must not hold its writer's row for ever.
        client.batch_execute("SET idle_in_transaction_session_timeout = '30s'").await.map_err(failure)?;
        Ok(client)
    }
}

#[async_trait]
impl Sink for Ledger {
    async fn verify(&self) -> Result<()> {
        self.connect().await.map(drop)
    }

    async fn prepare(&self) -> Result<()> {
        self.connect().await?.batch_execute(TABLES).await.map_err(failure)
    }

    async fn open(&self, name: &str) -> Result<(Box<dyn SinkWriter>, Option<String>)> {
        let client = self.connect().await?;
        let take_turn = "INSERT INTO ledger_writers VALUES ($1, 1)
                         ON CONFLICT (name) DO UPDATE SET turn = ledger_writers.turn + 1 RETURNING turn, marker";
        let row = client.query_one(take_turn, &[&name]).await.map_err(failure)?;
        let writer = LedgerWriter { client, name: name.to_owned(), turn: row.get(0), is_in_transaction: false };
        Ok((Box::new(writer), row.get(1)))
    }
}

impl LedgerWriter {
    async fn transaction(&mut self) -> Result<&Client> {
        if !self.is_in_transaction {
            self.client.batch_execute("BEGIN").await.map_err(failure)?;
            self.is_in_transaction = true;
        }
        Ok(&self.client)
    }
}

#[async_trait]
impl SinkWriter for LedgerWriter {
    async fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let mut json = ArrayWriter::new(Vec::new());
        json.write(rows).and_then(|()| json.finish()).map_err(Error::fatal)?;
        let json = String::from_utf8(json.into_inner()).map_err(Error::fatal)?;
        let insert = "INSERT INTO ledger_rows SELECT jsonb_array_elements($1::TEXT::JSONB)";
        self.transaction().await?.execute(insert, &[&json]).await.map(drop).map_err(failure)
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        let client = self.transaction().await?;
        for range in &commit.ranges {
            let insert = "INSERT INTO ledger_ranges VALUES ($1, $2, $3, $4, $5)";
            let batch = commit.batch.cast_signed();
            client
                .execute(insert, &[&batch, &range.topic, &range.partition, &range.from, &range.until])
                .await
                .map_err(failure)?;
        }
        let mark = "UPDATE ledger_writers SET marker = $1 WHERE name = $2 AND turn = $3";
        if self.client.execute(mark, &[&commit.marker, &self.name, &self.turn]).await.map_err(failure)? == 0 {
            return Err(Error::fenced("another attempt has opened this writer"));
        }
        self.is_in_transaction = false;
        self.client.batch_execute("COMMIT").await.map_err(failure)
    }
}

fn main() -> ExitCode {
    Engine::new().sink("ledger", Ledger::new).main()
}
