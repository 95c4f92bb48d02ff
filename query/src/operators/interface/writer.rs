//! The half of an operator that comes before its shuffle.

use arrow::array::{ArrayRef, RecordBatch};

use super::carries::to_stored;
use super::layout::KeyedLayout;
use crate::emitted::Parcel;
use crate::error::SqlResult;
use crate::rows::{Chunk, TrackedRows};
use crate::shard::{Router, shards_of};

/// Turns the rows of one port into parcels, for one attempt of one lane.
pub(crate) trait ShuffleWriter: Send {
    /// `rows` are in the port's input layout, with canonical keys. They have origins if the operator has a timing.
    fn write(&mut self, rows: TrackedRows, chunk: Chunk, shuffle: &mut Shuffle) -> SqlResult<()>;

    /// Sends all that is still held.
    fn flush(&mut self, _shuffle: &mut Shuffle) -> SqlResult<()> {
        Ok(())
    }
}

/// Takes a port's parcels to the lanes that own their keys.
pub(crate) struct Shuffle<'a> {
    router: &'a Router,
    port: u32,
    parcel: &'a KeyedLayout,
    parcels: &'a mut Vec<Parcel>,
    late: &'a mut Vec<u32>,
}

impl<'a> Shuffle<'a> {
    pub fn new(
        router: &'a Router,
        port: u32,
        parcel: &'a KeyedLayout,
        parcels: &'a mut Vec<Parcel>,
        late: &'a mut Vec<u32>,
    ) -> Self {
        Self { router, port, parcel, parcels, late }
    }

    /// `batch` is in the port's parcel layout.
    pub fn send(&mut self, batch: &RecordBatch, sequence: u32) -> SqlResult<()> {
        let shards = |shards| shards_of(self.parcel.keys(batch), batch.num_rows(), shards);
        self.router.route(batch, (self.port, sequence), shards, self.parcels)
    }

    /// Sends columns whose values are partial results, without their carries if those are empty.
    pub fn send_partials(&mut self, columns: Vec<ArrayRef>, rows: usize, sequence: u32) -> SqlResult<()> {
        self.send(&to_stored(&self.parcel.assemble(columns, rows)?)?, sequence)
    }

    /// `row` is a number in the chunk.
    pub fn count_late(&mut self, row: u32) {
        self.late.push(row);
    }
}
