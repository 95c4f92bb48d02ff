//! One batch's work on a range of keys that are not in memory.

use arrow::array::{RecordBatch, UInt32Array};
use tranche_columnar::batch_bytes;
use tranche_common::{ShardId, ShardSet};

use super::log::StateLog;
use super::ranges::KeyRange;
use super::search::{Search, Wanted};
use super::stage::KeyedStage;
use crate::batch::{coalesce, take_rows};
use crate::error::SqlResult;
use crate::input::ShuffledRows;
use crate::operators::interface::{Allowance, OperatorClock, Reads, Store};
use crate::shard::{hashes_of, shard_of_hash, shards_of};

/// A batch's parcels, cut down to the keys of one range.
#[derive(Default)]
pub(super) struct RangeInput {
    parcels: Vec<(u32, RecordBatch)>,
    /// One for each row.
    hashes: Vec<u64>,
}

impl RangeInput {
    /// The rows count against `allowance` from here on.
    pub fn gather(
        &mut self,
        stage: &KeyedStage,
        input: &dyn ShuffledRows,
        range: &KeyRange,
        allowance: &mut Allowance,
    ) -> SqlResult<()> {
        for parcel in stage.parcels(input) {
            let (port, parcel) = parcel?;
            let (rows, hashes) = rows_in(stage, range, port, &parcel)?;
            if !hashes.is_empty() {
                // Text is shared with the whole parcel, which may have been read from disk for this alone.
                let rows = tranche_columnar::trim(&rows)?;
                let bytes = batch_bytes(&rows) + size_of_val(&hashes[..]);
                self.parcels.push((port, rows));
                self.hashes.extend(hashes);
                allowance.hold(bytes)?;
            }
        }
        Ok(())
    }

    pub fn rows(&self) -> u64 {
        self.parcels.iter().map(|(_, rows)| rows.num_rows() as u64).sum()
    }

    pub fn parcels(&self) -> impl Iterator<Item = SqlResult<(u32, RecordBatch)>> {
        coalesce(self.parcels.iter().cloned().map(Ok))
    }

    /// The key of the first row, for an error.
    pub fn first_key(&self, stage: &KeyedStage) -> Option<String> {
        let (port, rows) = self.parcels.first()?;
        stage.operator.ports()[*port as usize].parcel.show_key(rows, 0).ok()
    }

    /// Replays into `store` all that the batch needs of the range. Gives the number of bytes read.
    pub async fn load(
        &mut self,
        (stage, range): (&KeyedStage, &KeyRange),
        log: &dyn StateLog,
        clock: OperatorClock,
        store: &mut dyn Store,
        allowance: &mut Allowance,
    ) -> SqlResult<u64> {
        let (mut keys, mut bytes_read) = (std::mem::take(&mut self.hashes), 0);
        let wanted = match stage.operator.reads() {
            Reads::Everything => Wanted::All,
            Reads::DueRows if clock.watermark == clock.closed => return Ok(0),
            Reads::DueRows => Wanted::Due(clock),
            Reads::Keys => {
                let waits = stage.operator.timing().is_some_and(|timing| timing.waits_for_watermark);
                if waits && clock.watermark > clock.closed {
                    let add = |_: &RecordBatch, hashes: &[u64]| {
                        keys.extend(hashes);
                        allowance.hold(size_of_val(hashes))
                    };
                    bytes_read += Search { stage, range, wanted: Wanted::Due(clock) }.visit(log, add).await?;
                }
                keys.sort_unstable();
                keys.dedup();
                Wanted::Keys(&keys)
            }
        };
        Ok(bytes_read + Search { stage, range, wanted }.replay(log, store, clock.closed, allowance).await?)
    }
}

/// The rows of a parcel that are in `range`, and their hashes.
pub(super) fn rows_in(
    stage: &KeyedStage,
    range: &KeyRange,
    port: u32,
    parcel: &RecordBatch,
) -> SqlResult<(RecordBatch, Vec<u64>)> {
    let hashes = hashes_of(stage.operator.ports()[port as usize].parcel.keys(parcel), parcel.num_rows())?;
    let is_in = |&(_, hash): &(u32, u64)| {
        range.hashes.contains(&hash) && range.shards.contains(ShardId(shard_of_hash(hash, stage.shard_count)))
    };
    let (rows, hashes): (Vec<u32>, Vec<u64>) = (0..).zip(hashes).filter(is_in).unzip();
    Ok((take_rows(parcel, &UInt32Array::from(rows))?, hashes))
}

/// The logged rows that belong to `shards`.
pub(super) fn rows_of_shards(stage: &KeyedStage, shards: &ShardSet, logged: &RecordBatch) -> SqlResult<RecordBatch> {
    let keys = stage.operator.logs()[stage.operator.log_of(logged)].keys(logged);
    let rows = (0..).zip(shards_of(keys, logged.num_rows(), stage.shard_count)?);
    take_rows(
        logged,
        &UInt32Array::from_iter_values(rows.filter(|&(_, shard)| shards.contains(ShardId(shard))).map(|(row, _)| row)),
    )
}
