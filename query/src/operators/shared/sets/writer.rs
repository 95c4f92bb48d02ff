//! Before the shuffle: each row is sent as it is to be logged.

use arrow::array::{Array, RecordBatch};
use tranche_common::Error;

use crate::batch::{int64s, repeated};
use crate::error::{SqlResult, carry};
use crate::operators::interface::weights::weights_of;
use crate::operators::interface::{KeyedLayout, Port, Shuffle, ShuffleWriter};
use crate::rows::{Chunk, TrackedRows};
use crate::shard::shards_of;

/// State is stored by bucket, so this never changes.
const BUCKETS: u32 = 64;

/// Gives a key to rows that have none, so that they can be spread over lanes and passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Buckets {
    /// A row's values decide its bucket.
    OneEach,
    /// Every bucket gets every row.
    All,
}

pub(crate) struct ChangeWriter {
    parcel: KeyedLayout,
    buckets: Option<Buckets>,
}

impl ChangeWriter {
    pub fn new(port: &Port, buckets: Option<Buckets>) -> Self {
        Self { parcel: port.parcel.clone(), buckets }
    }
}

impl ShuffleWriter for ChangeWriter {
    fn write(&mut self, rows: TrackedRows, chunk: Chunk, shuffle: &mut Shuffle) -> SqlResult<()> {
        let rows = alike_rows_as_one(rows.batch)?;
        let ((columns, weights), len) = (rows.columns().split_at(rows.num_columns() - 1), rows.num_rows());
        if weights[0].null_count() > 0 {
            let error = Error::bad_record("a record of a source with envelope = \"diff\" has no _diff");
            return Err(carry(error.remedy("list the columns in `schema`, so that on_bad_record applies to it")));
        }
        let mut send = |bucket: &[_]| {
            shuffle.send(&self.parcel.assemble([weights, bucket, columns].concat(), len)?, chunk.sequence)
        };
        match self.buckets {
            None => send(&[]),
            Some(Buckets::OneEach) => send(&[int64s(shards_of(columns, len, BUCKETS)?.into_iter().map(i64::from))]),
            Some(Buckets::All) => (0..BUCKETS).try_for_each(|bucket| send(&[repeated(bucket.into(), len)])),
        }
    }
}

/// Rows with no columns differ only in their weights.
fn alike_rows_as_one(rows: RecordBatch) -> SqlResult<RecordBatch> {
    if rows.num_columns() > 1 || rows.column(0).null_count() > 0 {
        return Ok(rows);
    }
    Ok(RecordBatch::try_new(rows.schema(), vec![repeated(weights_of(&rows).values().iter().sum(), 1)])?)
}
