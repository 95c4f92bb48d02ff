//! Sinks that a program writes.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use tranche_common::Result;

/// A store that can commit rows and a short text together. That is all that exactly-once output asks of it.
///
/// Each lane of a batch writes through a named *writer*. With its rows it stores a *marker*, which says that this lane
/// of this batch is done. After any crash, Tranche opens the writer again and reads the marker to learn whether the
/// rows are already there.
///
/// Return [`Error::outage`](tranche_common::Error::outage) while the store is away, and the job waits for it.
/// [`Error::retry`](tranche_common::Error::retry) spends one of a lane's attempts, and
/// [`Error::fatal`](tranche_common::Error::fatal) stops the job.
#[async_trait]
pub trait Sink: Send + Sync + 'static {
    /// Checks that the store is reachable and fits the query, and writes nothing. `tranche check` and a starting driver
    /// call it.
    async fn verify(&self) -> Result<()> {
        Ok(())
    }

    /// Creates what is missing, such as tables. The driver calls it before any writer is opened, and may call it again.
    async fn prepare(&self) -> Result<()> {
        Ok(())
    }

    /// Opens the writer of this name, and returns it with the last marker that was committed under the name.
    ///
    /// `open` must first shut out whoever opened the name before, in any process, so that their `commit` fails with
    /// [`Error::fenced`](tranche_common::Error::fenced), and only then read the marker. Raising a number in the
    /// marker's row, which `commit` checks, does both. Names are few and stable, and follow the job's `name`.
    async fn open(&self, writer: &str) -> Result<(Box<dyn SinkWriter>, Option<String>)>;
}

/// Writes one lane, batch after batch: any number of `write`s, then a `commit`.
///
/// A writer is dropped after an error, or when its lane is given up, and what it has not committed must then never
/// appear.
#[async_trait]
pub trait SinkWriter: Send {
    /// Takes some of the lane's rows, in order.
    async fn write(&mut self, rows: &RecordBatch) -> Result<()>;

    /// Makes the rows since the last commit visible and stores `commit.marker`, both or neither, even with no rows.
    async fn commit(&mut self, commit: &Commit) -> Result<()>;
}

/// What a sink is made from.
#[derive(Clone)]
#[non_exhaustive]
pub struct SinkSetup {
    pub job_name: String,
    /// The columns of the rows that it will get.
    pub schema: SchemaRef,
    /// `[sink.options]`, with variables expanded.
    pub options: BTreeMap<String, String>,
}

/// The end of one lane of one batch. A sink for dead letters may get a further one of the same batch, with more of
/// them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Commit {
    pub batch: u64,
    /// What the lane read. Empty for a lane after a shuffle, whose rows come from all partitions.
    pub ranges: Vec<OffsetRange>,
    /// Opaque. [`Sink::open`] must return it unchanged.
    pub marker: String,
}

/// `[from, until)` of one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OffsetRange {
    pub source: String,
    pub topic: String,
    pub partition: i32,
    pub from: i64,
    pub until: i64,
}
