//! One lane's transactions on one connection.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::TryFutureExt;
use tokio_postgres::Client;
use tranche_common::{Error, LaneAttempt, Marker, Result, StagedFile, WriterId};

use super::Database;
use super::connection::{classify, describe, is_about_a_row};
use super::loader::Loader;
use super::markers::MarkerStatements;
use super::table::Table;
use super::tuples::Tuples;
use crate::sink::{LaneWriter, Origin, RejectedRow};

/// A row shorter than this fits any index.
const SAFE_INDEX_BYTES: usize = 2000;
const ABORT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct PostgresWriter {
    database: Arc<Database>,
    client: Client,
    table: Table,
    loader: Loader,
    statements: MarkerStatements,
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
        let table = Table::inspect(&client, &database.target).await?.ok_or_else(|| {
            Error::fatal(format!("the PostgreSQL table {} was dropped while the job ran", database.target.quoted()))
                .remedy("restore it, or restart the job to have it created empty")
        })?;
        let loader = Loader::new(&client, &database.target, &table).await.map_err(|error| classify(&error))?;
        let statements = database.markers.statements(&client).await?;
        let holder = (writer, claim.generation);
        Ok(Self { database, client, table, loader, statements, holder, marker: claim.marker, rank: 0, is_idle: true })
    }

    /// Applies `tuples` under a savepoint. If the server refuses them, halves them until it has found each row at
    /// fault, and then takes the others back too.
    async fn try_out(&mut self, tuples: &Tuples) -> Result<Vec<RejectedRow>, tokio_postgres::Error> {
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
                Err(error) if is_about_a_row(&error) => {
                    self.loader.cancel();
                    self.client.batch_execute("ROLLBACK TO part").await?;
                    if part.len() == 1 {
                        rejected.push(RejectedRow { row: part.start, reason: self.reason(&error) });
                    } else {
                        let middle = part.start.midpoint(part.end);
                        parts.extend([middle..part.end, part.start..middle]);
                    }
                }
                Err(error) => return Err(error),
            }
        }
        let end = if rejected.is_empty() { "RELEASE whole" } else { "ROLLBACK TO whole; RELEASE whole" };
        self.client.batch_execute(end).await?;
        Ok(rejected)
    }

    /// The context of an error in `COPY` ends in the column's name, whatever the server's language.
    fn reason(&self, error: &tokio_postgres::Error) -> String {
        let context = error.as_db_error().and_then(|refusal| refusal.where_()).unwrap_or_default();
        let target = &self.database.target;
        let column = target.columns.iter().enumerate().find(|(place, column)| {
            let copied_as = if target.key.is_empty() { column.name.clone() } else { format!("c{place}") };
            context.ends_with(&format!(" {copied_as}"))
        });
        match column {
            Some((_, column)) => format!("PostgreSQL refuses column `{}`: {}", column.name, describe(error)),
            None => format!("PostgreSQL refuses the row: {}", describe(error)),
        }
    }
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
        let begin = self.client.batch_execute("BEGIN; SET CONSTRAINTS ALL IMMEDIATE").map_err(|error| classify(&error));
        let lock = self.database.markers.hold(&self.client, &self.statements, self.holder, None);
        futures::try_join!(begin, lock).map(drop)
    }

    async fn write(&mut self, rows: &RecordBatch, _origin: Origin<'_>) -> Result<Vec<RejectedRow>> {
        if rows.num_rows() == 0 {
            return Ok(Vec::new());
        }
        let tuples = match Tuples::encode(rows, &self.database.target, &self.table, self.rank)? {
            Ok(tuples) => tuples,
            Err(rejected) => return Ok(rejected),
        };
        self.rank += rows.num_rows() as u64;
        let written = if self.table.has_rules || (self.table.has_index && tuples.longest() > SAFE_INDEX_BYTES) {
            self.try_out(&tuples).await
        } else {
            self.loader.send(&self.client, tuples.bytes(tuples.rows())).await.map(|()| Vec::new())
        };
        written.map_err(|error| classify(&error))
    }

    async fn commit(&mut self, marker: &Marker) -> Result<Vec<StagedFile>> {
        self.loader.apply(&self.client, false).await.map_err(|error| classify(&error))?;
        self.database.markers.hold(&self.client, &self.statements, self.holder, Some(marker)).await?;
        self.client.batch_execute("COMMIT").await.map_err(|error| classify(&error))?;
        self.marker = Some(marker.clone());
        self.is_idle = true;
        Ok(Vec::new())
    }

    async fn abort(&mut self) {
        self.loader.cancel();
        // If this fails, closing the connection has the same effect.
        let _ = tokio::time::timeout(ABORT_TIMEOUT, self.client.batch_execute("ROLLBACK")).await;
    }

    fn is_reusable(&self) -> bool {
        self.is_idle && !self.client.is_closed()
    }
}
