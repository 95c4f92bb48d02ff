//! One batch's work on a range of keys that are not in memory.

use arrow::array::RecordBatch;
use tranche_columnar::batch_bytes;

use super::log::StateLog;
use super::ranges::KeyRange;
use super::search::{Search, Wanted};
use super::stage::KeyedStage;
use crate::batch::coalesce;
use crate::error::SqlResult;
use crate::input::ShuffledRows;
use crate::operators::interface::{Allowance, KeyedLayout, OperatorClock, Reads, Store};
use crate::shard::hashes_of;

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
            let (rows, hashes) = rows_in(stage, range, &stage.operator.ports()[port as usize].parcel, &parcel)?;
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

/// What `batch` has of `range`, and the hash of each of those rows.
pub(super) fn rows_in(
    stage: &KeyedStage,
    range: &KeyRange,
    layout: &KeyedLayout,
    batch: &RecordBatch,
) -> SqlResult<(RecordBatch, Vec<u64>)> {
    let hashes = (0..).zip(hashes_of(layout.keys(batch), batch.num_rows())?);
    let (rows, hashes): (Vec<u32>, Vec<u64>) =
        hashes.filter(|&(_, hash)| range.contains(hash, stage.shard_count)).unzip();
    Ok((range.take(batch, rows)?, hashes))
}
