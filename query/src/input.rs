//! What a query is planned from, and what it is run against.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use tranche_common::job::{Changes, Dialect, Mode, Order};
use tranche_common::{OutputId, Result};

use crate::batch::repeated;
use crate::shard::hashes_of;

/// In the name of a function that has a version, it stands before that. SQL calls the function by an alias.
pub const VERSION_MARK: char = '@';

#[derive(Clone, Debug)]
pub struct QueryInput {
    /// With the views that it reads: see [`Self::with_views`].
    pub sql: String,
    /// In the order in which `sql` has them.
    pub views: Vec<ViewLines>,
    pub mode: Mode,
    pub order: Order,
    pub dialect: Dialect,
    pub shards: u32,
    pub state_ttl: Option<Duration>,
    /// Runners name a source by its index here.
    pub sources: Vec<SourceTable>,
    /// The name and columns of each `[table]`.
    pub tables: Vec<(String, SchemaRef)>,
    pub functions: Functions,
    /// The `key` of the sink. It matters only in `changelog` mode.
    pub sink_key: Vec<String>,
    /// The job began under 0.1.0, whose state may have keys that were computed in floating point.
    pub may_have_float_keys: bool,
}

impl QueryInput {
    /// `text`, which stands for the SQL in a digest, with what else decides its meaning: the dialect, and the versions
    /// of the functions that it names.
    pub fn in_context(&self, text: &str) -> String {
        let sql = self.sql.to_lowercase();
        let is_named = |name: &&str| {
            name.split_once(VERSION_MARK).is_some_and(|(name, _)| {
                sql.split(|letter: char| !letter.is_alphanumeric() && letter != '_').any(|word| word == name)
            })
        };
        let versions =
            BTreeSet::from_iter(self.functions.scalar.iter().map(|function| function.name()).filter(is_named));
        let dialect = (self.dialect == Dialect::Spark).then_some("spark");
        Vec::from_iter(dialect.into_iter().chain(versions).chain([text])).join("\n")
    }
}

/// A view, and the lines of [`QueryInput::sql`] that are its text, from 1.
#[derive(Clone, Debug)]
pub struct ViewLines {
    pub name: String,
    pub lines: Range<usize>,
}

/// The query of one output.
#[derive(Clone, Debug)]
pub struct OutputInput {
    pub id: OutputId,
    /// The output's section as it is now.
    pub name: OutputId,
    /// Only outputs of one cohort share state.
    pub cohort: u64,
    pub input: QueryInput,
}

#[derive(Clone, Debug)]
pub struct SourceTable {
    pub name: String,
    /// That of a change source ends in the [hidden](tranche_common::change::is_hidden) columns of its envelope.
    pub schema: SchemaRef,
    pub changes: Option<Changes>,
    /// The column that drives the watermark.
    pub event_time: Option<String>,
    /// How far the watermark trails that column.
    pub lateness: Duration,
    /// Late records are named by [`Records::origin`], and not only counted.
    pub keeps_late_rows: bool,
}

/// Functions that a program adds to SQL. One with the name of a built-in replaces it.
#[derive(Clone, Debug, Default)]
pub struct Functions {
    pub scalar: Vec<Arc<ScalarUDF>>,
    pub aggregate: Vec<Arc<AggregateUDF>>,
}

/// The rows of each `[table]` that a batch sees. A join's index is kept for as long as the `Arc` is the same one.
pub type Tables = BTreeMap<String, Arc<Vec<RecordBatch>>>;

/// The parcels that came to a lane after a shuffle. They can be read again, so that work which runs out of memory can be
/// done in smaller pieces.
pub trait ShuffledRows: Send + Sync {
    /// A channel and its rows. They are sorted by sequence, then sending lane, then the order they were sent in.
    fn parcel(&self, place: usize) -> Option<Result<(u32, RecordBatch)>>;

    fn parcels(&self) -> Box<dyn Iterator<Item = Result<(u32, RecordBatch)>> + Send + '_> {
        Box::new((0..).map_while(|place| self.parcel(place)))
    }

    /// A hash of the rows that does not depend on their order. Absent if a column cannot be hashed or a parcel read.
    fn digest(&self) -> Option<u64> {
        self.parcels().try_fold(0, |digest, parcel| {
            let (channel, rows) = parcel.ok()?;
            let columns = [&[repeated(channel.into(), rows.num_rows())], rows.columns()].concat();
            Some(hashes_of(&columns, rows.num_rows()).ok()?.into_iter().fold(digest, u64::wrapping_add))
        })
    }
}

impl ShuffledRows for Vec<(u32, RecordBatch)> {
    fn parcel(&self, place: usize) -> Option<Result<(u32, RecordBatch)>> {
        self.get(place).cloned().map(Ok)
    }
}

/// The Kafka records behind the rows of a chunk, by row number.
pub trait Records {
    /// Asked for only under `order = "key"`.
    fn key(&self, row: u32) -> Option<&[u8]>;

    /// All that a dead letter needs of the record, in a form of the caller's choosing that differs between records.
    /// Asked for only if the source keeps late rows and the row may be late. It comes back in
    /// [`Emitted::late_origins`](crate::Emitted::late_origins), from the next stage if only the state can tell.
    fn origin(&self, row: u32) -> Vec<u8>;

    /// For each row, a number that only the rows of its record have, if any record gave several.
    fn shared(&self) -> Option<&[u32]> {
        None
    }
}
