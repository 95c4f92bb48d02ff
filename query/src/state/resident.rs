//! The shards of a lane that are in memory.
//!
//! They come in a few at a time, and leave all together: to cut a table down takes as much memory again, just when
//! there is none. The log has all that they held.

use arrow::array::RecordBatch;
use datafusion::error::DataFusionError;
use tranche_common::{Reservation, ShardSet};

use super::log::{StateLog, bytes_of};
use super::pass::rows_in;
use super::ranges::KeyRange;
use super::search::{Search, Wanted};
use super::stage::KeyedStage;
use crate::error::{SqlResult, carry, is_out_of_memory, out_of_memory};
use crate::operators::interface::{Allowance, OperatorClock, Store};

/// How much of the log is loaded before a batch, at the least.
const LOAD_BYTES: u64 = 32 << 20;
/// A larger store that loses some shards is dropped, and comes back from the log.
const MOST_BYTES_TO_REBUILD: u64 = 64 << 20;
const LONGEST_PAUSE: u32 = 256;

pub(super) struct Resident {
    shards: ShardSet,
    store: Box<dyn Store>,
    allowance: Allowance,
    /// In the part of the budget that is for state between batches.
    share: Reservation,
    /// What a shard took when the store last ran out of memory.
    shard_bytes: u64,
    /// The batches that are to pass before shards are loaded again, and how many that was at first. Each time that
    /// memory runs out it doubles.
    pause: (u32, u32),
}

impl Resident {
    pub fn new(stage: &KeyedStage) -> SqlResult<Self> {
        Ok(Self {
            shards: ShardSet::default(),
            store: stage.operator.store()?,
            allowance: Allowance::new(stage.reserve(), 0..=u64::MAX),
            share: stage.memory.for_state().reserve("state"),
            shard_bytes: 0,
            pause: (0, 0),
        })
    }

    pub fn shards(&self) -> &ShardSet {
        &self.shards
    }

    pub fn bytes(&self) -> u64 {
        self.share.bytes()
    }

    pub fn store(&self) -> &dyn Store {
        self.store.as_ref()
    }

    pub fn store_and_allowance(&mut self) -> (&mut dyn Store, &mut Allowance) {
        (self.store.as_mut(), &mut self.allowance)
    }

    /// Charges for the store as it now is, or drops it if that is more than state may keep.
    pub fn settle(&mut self, stage: &KeyedStage) -> SqlResult<()> {
        let bytes = self.store.bytes();
        let to_share = |()| self.share.resize(bytes as u64).map_err(|error| out_of_memory(error, bytes as u64));
        let charged = self.allowance.set(bytes).and_then(to_share);
        charged.or_else(|error| self.give_way(stage, error))
    }

    /// Drops the store, if `error` says only that memory has run out.
    pub fn give_way(&mut self, stage: &KeyedStage, error: DataFusionError) -> SqlResult<()> {
        if !is_out_of_memory(&error) {
            return Err(error);
        }
        let shard_bytes = (self.store.bytes() / self.shards.len().max(1)) as u64;
        let pause = (self.pause.1 * 2).clamp(1, LONGEST_PAUSE);
        *self = Self { shard_bytes, pause: (pause, pause), ..Self::new(stage)? };
        Ok(())
    }

    /// Keeps at most `shards`.
    pub fn retain(&mut self, stage: &KeyedStage, shards: &ShardSet) -> SqlResult<()> {
        let kept = self.shards.intersection(shards);
        if kept == self.shards {
            return Ok(());
        }
        let Self { store, mut allowance, share, .. } = std::mem::replace(self, Self::new(stage)?);
        let bytes = share.bytes();
        if kept.is_empty() || bytes > MOST_BYTES_TO_REBUILD || allowance.set(2 * bytes as usize).is_err() {
            return Ok(());
        }
        let (range, operator) = (KeyRange::of_shards(kept.clone(), stage.shard_count), &stage.operator);
        for logged in store.export(None)? {
            let (rows, _) = rows_in(stage, &range, &operator.logs()[operator.log_of(&logged)], &logged)?;
            if rows.num_rows() > 0 {
                self.store.replay(&rows, i64::MIN)?;
            }
        }
        drop((allowance, share));
        self.shards = kept;
        self.settle(stage)
    }

    /// Loads the first few of the `absent` shards. The last batch read `last_read` bytes for want of them.
    pub async fn load_some(
        &mut self,
        stage: &KeyedStage,
        absent: &ShardSet,
        log: &dyn StateLog,
        clock: OperatorClock,
        last_read: u64,
    ) -> SqlResult<()> {
        let is_paused = self.pause.0 > 0;
        self.pause.0 -= u32::from(is_paused);
        if absent.is_empty() || is_paused {
            return Ok(());
        }
        let logged = bytes_of(log.files().await.map_err(carry)?, absent).div_ceil(absent.len() as u64);
        let in_memory = self.bytes().checked_div(self.shards.len() as u64).unwrap_or(2 * logged).max(self.shard_bytes);
        // What is left lets the shards grow for a while.
        let state = stage.memory.for_state();
        let room = (state.limit() / 4 * 3).saturating_sub(state.used());
        let [fitting, timely] = [(room, in_memory), (LOAD_BYTES.max(last_read / 2), logged)]
            .map(|(bytes, each)| bytes.checked_div(each).map_or(usize::MAX, |count| count as usize));
        let count = match stage.keeps_order {
            true if fitting < absent.len() => 0,
            true => absent.len(),
            false => fitting.min(timely),
        };
        let range = KeyRange::of_shards(absent.iter().take(count).collect(), stage.shard_count);
        if range.shards.is_empty() {
            return Ok(());
        }
        self.shards = self.shards.iter().chain(range.shards.iter()).collect();
        let alive = alive_keys(stage, &range, log, clock).await?;
        let search = Search { stage, range: &range, wanted: alive.as_deref().map_or(Wanted::All, Wanted::Keys) };
        match search.replay(log, self.store.as_mut(), clock.closed, &mut self.allowance).await {
            Ok(_) => self.settle(stage),
            Err(error) => self.give_way(stage, error),
        }
    }
}

/// The sorted hashes of the keys that have not ended. Absent if too few rows are old for that to spare much.
async fn alive_keys(
    stage: &KeyedStage,
    range: &KeyRange,
    log: &dyn StateLog,
    clock: OperatorClock,
) -> SqlResult<Option<Vec<u64>>> {
    let Some((column, after)) = stage.operator.alive_after(clock) else { return Ok(None) };
    let (mut keys, mut alive, mut rows) = (Vec::new(), 0, 0);
    let tidy = |keys: &mut Vec<u64>| {
        keys.sort_unstable();
        keys.dedup();
    };
    let note = |logged: &RecordBatch, hashes: &[u64]| {
        if keys.len() + hashes.len() > keys.capacity() {
            tidy(&mut keys);
            keys.reserve(keys.len());
        }
        let (times, before) = (stage.operator.logs()[stage.operator.log_of(logged)].times(logged, column), keys.len());
        keys.extend(hashes.iter().zip(times.values()).filter(|&(_, &time)| time > after).map(|(&hash, _)| hash));
        (alive, rows) = (alive + keys.len() - before, rows + hashes.len());
        Ok(())
    };
    Search { stage, range, wanted: Wanted::All }.visit(log, note).await?;
    if alive * 4 > rows * 3 {
        return Ok(None);
    }
    tidy(&mut keys);
    Ok(Some(keys))
}
