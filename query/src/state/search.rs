//! Finds logged rows by hash and by time, and reads only the blocks that may hold them.

use std::ops::RangeInclusive;

use arrow::array::RecordBatch;
use tranche_columnar::batch_bytes;

use super::filter::may_hold;
use super::log::{LogFile, StateLog};
use super::ranges::KeyRange;
use super::stage::KeyedStage;
use crate::emitted::BlockSummary;
use crate::error::{SqlResult, carry};
use crate::operators::interface::{Allowance, OperatorClock, Store, from_stored};
use crate::shard::hashes_of;

/// How much is read at once.
const READ_BYTES: u64 = 2 << 20;
const FILTERS_AT_ONCE: usize = 256;
/// With more keys in a block's range, one of them would get through its filter.
const MOST_KEYS_FOR_A_FILTER: usize = 32;

#[derive(Clone, Copy)]
pub(super) enum Wanted<'a> {
    All,
    /// The rows of the keys with these hashes, which are sorted and distinct.
    Keys(&'a [u64]),
    /// The rows that may give output in the batch with this clock.
    Due(OperatorClock),
}

pub(super) struct Search<'a> {
    pub stage: &'a KeyedStage,
    pub range: &'a KeyRange,
    pub wanted: Wanted<'a>,
}

impl Search<'_> {
    /// Adds the rows to `store`. Gives the number of bytes read.
    pub async fn replay(
        &self,
        log: &dyn StateLog,
        store: &mut dyn Store,
        closed: i64,
        allowance: &mut Allowance,
    ) -> SqlResult<u64> {
        let add = |logged: &RecordBatch, _: &[u64]| {
            allowance.set(store.bytes() + store.growth_bytes(logged.num_rows()) + batch_bytes(logged))?;
            store.replay(logged, closed)?;
            allowance.set(store.bytes())
        };
        self.visit(log, add).await
    }

    /// Shows `visit` the rows and their hashes. A key's rows come oldest first. Gives the number of bytes read.
    pub async fn visit(
        &self,
        log: &dyn StateLog,
        mut visit: impl FnMut(&RecordBatch, &[u64]) -> SqlResult<()> + Send,
    ) -> SqlResult<u64> {
        let mut total = 0;
        for file in log.files().await.map_err(carry)? {
            let (places, blocks) = (self.places_in(file).await?, file.reader.blocks());
            let range = KeyRange { shards: file.shards.intersection(&self.range.shards), ..self.range.clone() };
            let mut rest = &places[..];
            while !rest.is_empty() {
                let (mut count, mut bytes) = (0, 0);
                while count < rest.len() && bytes < READ_BYTES {
                    (count, bytes) = (count + 1, bytes + blocks[rest[count]].bytes);
                }
                for stored in file.reader.read_rows(&rest[..count]).await.map_err(carry)? {
                    let (rows, hashes) = self.select(stored, file, &range)?;
                    if rows.num_rows() > 0 {
                        visit(&rows, &hashes)?;
                    }
                }
                (rest, total) = (&rest[count..], total + bytes);
            }
        }
        Ok(total)
    }

    async fn places_in(&self, file: &LogFile) -> SqlResult<Vec<usize>> {
        let (mut places, mut in_doubt) = (Vec::new(), Vec::new());
        for (place, block) in file.blocks_of(&self.range.shards) {
            let Some(hashes) = self.hashes_in(&block.summary) else { continue };
            match self.wanted {
                Wanted::Keys(keys) => match within(keys, &hashes) {
                    [] => {}
                    few if few.len() <= MOST_KEYS_FOR_A_FILTER && block.summary.hashes.is_some() => {
                        in_doubt.push((place, few));
                    }
                    _ => places.push(place),
                },
                Wanted::Due(clock) => {
                    let due = block.summary.next_due(self.stage.operator.as_ref(), clock.closed);
                    places.extend(due.is_some_and(|due| due <= clock.watermark).then_some(place));
                }
                Wanted::All => places.push(place),
            }
        }
        for some in in_doubt.chunks(FILTERS_AT_ONCE) {
            let asked = Vec::from_iter(some.iter().map(|&(place, _)| place));
            for (&(place, keys), filter) in some.iter().zip(file.reader.read_filters(&asked).await.map_err(carry)?) {
                places.extend(keys.iter().any(|&key| may_hold(&filter, key)).then_some(place));
            }
        }
        places.sort_unstable();
        Ok(places)
    }

    /// The part of the range that a block can hold.
    fn hashes_in(&self, summary: &BlockSummary) -> Option<RangeInclusive<u64>> {
        let ((least, most), hashes) = (summary.hashes.unwrap_or((0, u64::MAX)), &self.range.hashes);
        Some(least.max(*hashes.start())..=most.min(*hashes.end())).filter(|shared| !shared.is_empty())
    }

    /// The wanted rows of `stored`, in their log's layout, and their hashes.
    fn select(&self, stored: RecordBatch, file: &LogFile, range: &KeyRange) -> SqlResult<(RecordBatch, Vec<u64>)> {
        let operator = self.stage.operator.as_ref();
        let log = operator.log_of(&stored);
        let layout = &operator.logs()[log];
        let stored = if file.edited.is_empty() { stored } else { operator.after_edit(&stored, &file.edited)? };
        let logged = from_stored(stored, layout.schema())?;
        let hashes = hashes_of(layout.keys(&logged), logged.num_rows())?;
        let is_in = |&row: &u32| range.contains(hashes[row as usize], self.stage.shard_count);
        let in_range = (0..hashes.len() as u32).filter(is_in);
        let rows: Vec<u32> = match self.wanted {
            Wanted::All => in_range.collect(),
            Wanted::Keys(keys) if hashes.is_sorted() => rows_of_keys(&hashes, keys).into_iter().filter(is_in).collect(),
            Wanted::Keys(keys) => in_range.filter(|&row| keys.binary_search(&hashes[row as usize]).is_ok()).collect(),
            Wanted::Due(OperatorClock { closed, watermark, .. }) => {
                let times = operator.due_column(log).map(|column| layout.times(&logged, column).values());
                let due = |row: u32| operator.due(log, times?[row as usize]);
                let is_due = |&row: &u32| due(row).is_some_and(|(first, last)| first <= watermark && last > closed);
                in_range.filter(is_due).collect()
            }
        };
        let own = rows.iter().map(|&row| hashes[row as usize]).collect();
        Ok((range.take(&logged, rows)?, own))
    }
}

fn within<'a>(sorted: &'a [u64], range: &RangeInclusive<u64>) -> &'a [u64] {
    let rest = &sorted[sorted.partition_point(|hash| hash < range.start())..];
    &rest[..rest.partition_point(|hash| hash <= range.end())]
}

/// Both are sorted.
fn rows_of_keys(hashes: &[u64], keys: &[u64]) -> Vec<u32> {
    let (mut rows, mut row) = (Vec::new(), 0);
    let Some((&first, &last)) = hashes.first().zip(hashes.last()) else { return rows };
    for &key in within(keys, &(first..=last)) {
        row += hashes[row..].iter().take_while(|&&hash| hash < key).count();
        while hashes.get(row) == Some(&key) {
            rows.push(row as u32);
            row += 1;
        }
    }
    rows
}
