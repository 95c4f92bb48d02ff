//! One lane's transactions on one connection.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;
use tranche_common::{Error, LaneAttempt, Marker, Result, StagedFile, WriterId};

use super::catalog;
use super::database::Database;
use super::loader::{LoadError, Loader};
use super::table::PostgresTable;
use super::target::TargetTable;
use super::transaction::BEGIN;
use super::tuples::Tuples;
use crate::postgres::errors::classify;
use crate::sink::contract::{LaneWriter, Origin, RejectedRow};

/// A row shorter than this fits any index.
const SAFE_INDEX_BYTES: usize = 2000;
const ABORT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct PostgresWriter {
    database: Arc<Database>,
    client: Client,
    /// The table as it was when it was last inspected.
    version: catalog::Version,
    table: PostgresTable,
    loader: Loader,
    /// The writer, and the generation that it claimed.
    holder: (WriterId, i64),
    marker: Option<Marker>,
    /// How many rows this transaction has taken.
    rank: u64,
    is_idle: bool,
}

impl PostgresWriter {
    pub async fn open(database: Arc<Database>, writer: WriterId) -> Result<Self> {
        let client = database.connect().await?;
        let claim = database.markers.claim_one(&client, writer).await?;
        let target = &database.target;
        // Read first, so that a change between the two makes the version stale, and not the table.
        let version = catalog::version(&client, &target.quoted()).await.map_err(|error| classify(&error))?;
        let (version, table) =
            version.zip(PostgresTable::inspect(&client, target).await?).ok_or_else(|| dropped(target))?;
        let (loader, holder) = (Loader::new(target, &table), (writer, claim.generation));
        Ok(Self { database, client, version, table, loader, holder, marker: claim.marker, rank: 0, is_idle: true })
    }

    /// Binary `COPY` names no types, so bytes that were made for a column's old type would be stored as another value.
    /// This takes the lock that `COPY` would, which keeps out `ALTER` until the commit, and only then looks at the
    /// table.
    async fn lock_table(&mut self) -> Result<()> {
        let (client, target) = (&self.client, &self.database.target);
        let name = target.quoted();
        let lock = format!("LOCK TABLE ONLY {name} IN ROW EXCLUSIVE MODE");
        let (locked, version) = futures::join!(client.batch_execute(&lock), catalog::version(client, &name));
        let version = match locked.and(version) {
            Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => None,
            version => version.map_err(|error| classify(&error))?,
        };
        let version = version.ok_or_else(|| dropped(target))?;
        if version != self.version {
            self.table = PostgresTable::inspect(client, target).await?.ok_or_else(|| dropped(target))?;
            (self.version, self.loader) = (version, Loader::new(target, &self.table));
        }
        self.loader.start(client).await.map_err(|error| classify(&error))
    }

    /// The lock does not keep the table's name from passing to another, as when its schema is renamed.
    async fn check_same_table(&self) -> Result<()> {
        let name = self.database.target.quoted();
        match catalog::oid(&self.client, &name).await.map_err(|error| classify(&error))? {
            Some(oid) if oid == self.version.oid => Ok(()),
            _ => Err(Error::retry(format!("the PostgreSQL table {name} was replaced while a lane wrote to it"))),
        }
    }

    /// Applies `tuples` under a savepoint. If the server refuses them, halves them until it has found each row at
    /// fault, and then takes the others back too.
    async fn apply_or_bisect(&mut self, tuples: &Tuples) -> Result<Vec<RejectedRow>, LoadError> {
        self.loader.apply(&self.client, true).await?;
        self.client.batch_execute("SAVEPOINT whole; SAVEPOINT part").await?;
        let mut rejected = Vec::new();
        let mut parts = vec![tuples.rows()];
        while let Some(part) = parts.pop() {
            let applied = match self.loader.send(&self.client, tuples.bytes(part.clone())).await {
                Ok(()) => self.loader.apply(&self.client, true).await,
                failed => failed,
            };
            match applied {
                Ok(()) if parts.is_empty() => {}
                Ok(()) => self.client.batch_execute("RELEASE part; SAVEPOINT part").await?,
                Err(refusal) => {
                    let Some(reason) = refusal.reason(&self.database.target, &self.table) else { return Err(refusal) };
                    self.loader.cancel();
                    self.client.batch_execute("ROLLBACK TO part").await?;
                    if part.len() == 1 {
                        rejected.push(RejectedRow { row: part.start, reason });
                    } else {
                        let middle = part.start.midpoint(part.end);
                        parts.extend([middle..part.end, part.start..middle]);
                    }
                }
            }
        }
        let end = if rejected.is_empty() { "RELEASE whole" } else { "ROLLBACK TO whole; RELEASE whole" };
        self.client.batch_execute(end).await?;
        Ok(rejected)
    }
}

fn dropped(target: &TargetTable) -> Error {
    Error::fatal(format!("the PostgreSQL table {} was dropped or renamed while the job ran", target.quoted()))
        .remedy("restore it, or restart the job to have it created empty")
}

#[async_trait]
impl LaneWriter for PostgresWriter {
    fn marker(&self) -> Option<&Marker> {
        self.marker.as_ref()
    }

    async fn begin(&mut self, _attempt: LaneAttempt) -> Result<()> {
        self.is_idle = false;
        self.rank = 0;
        // A deferred constraint would fail the commit, when it is too late to find the row.
        let begin = format!("{BEGIN}; SET CONSTRAINTS ALL IMMEDIATE");
        let lock = self.database.markers.hold(&self.client, self.holder, None);
        let (begun, locked) = futures::join!(self.client.batch_execute(&begin), lock);
        begun.map_err(|error| classify(&error)).and(locked)
    }

    async fn write(&mut self, rows: &RecordBatch, _origin: Origin<'_>) -> Result<Vec<RejectedRow>> {
        if rows.num_rows() == 0 {
            return Ok(Vec::new());
        }
        if !self.loader.has_started() {
            self.lock_table().await?;
        }
        let tuples = match Tuples::encode(rows, &self.database.target, &self.table, self.rank)? {
            Ok(tuples) => tuples,
            Err(rejected) => return Ok(rejected),
        };
        self.rank += rows.num_rows() as u64;
        let written = if self.table.has_rules || (self.table.has_index && tuples.longest() > SAFE_INDEX_BYTES) {
            self.apply_or_bisect(&tuples).await
        } else {
            self.loader.send(&self.client, tuples.bytes(tuples.rows())).await.map(|()| Vec::new())
        };
        Ok(written?)
    }

    async fn confirm(&mut self) -> Result<()> {
        self.loader.apply(&self.client, true).await?;
        self.database.markers.hold(&self.client, self.holder, None).await
    }

    async fn commit(&mut self, marker: &Marker) -> Result<Vec<StagedFile>> {
        self.loader.apply(&self.client, false).await?;
        let has_written = self.loader.has_started();
        self.loader.stop();
        let is_same = async { if has_written { self.check_same_table().await } else { Ok(()) } };
        let (is_same, stored) =
            futures::join!(is_same, self.database.markers.hold(&self.client, self.holder, Some(marker)));
        is_same.and(stored)?;
        self.client.batch_execute("COMMIT").await.map_err(|error| classify(&error))?;
        self.marker = Some(marker.clone());
        self.is_idle = true;
        Ok(Vec::new())
    }

    async fn abort(&mut self) {
        self.loader.stop();
        // If this fails, closing the connection has the same effect.
        let _ = tokio::time::timeout(ABORT_TIMEOUT, self.client.batch_execute("ROLLBACK")).await;
    }

    fn is_reusable(&self) -> bool {
        self.is_idle && !self.client.is_closed()
    }
}
