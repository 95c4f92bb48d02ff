//! What a lane keeps between batches.
//!
//! The log holds each batch's partial results, one row for each key that it touched, and state is those rows merged in
//! order. So a batch costs what it touches, and a snapshot is just fewer rows of the same kind.
//!
//! Memory is a cache of the log. One store holds the lane's *resident* shards. The others are run in *passes*: a pass
//! takes a range of key hashes, replays into an empty store only the keys that the batch needs, and throws the store
//! away. An operator cannot tell a pass from a restart, so every operator spills.
//!
//! | module | job |
//! |---|---|
//! | `block`, `filter` | cut logged rows into blocks that a search can pass over |
//! | `log`, `search` | the files of a lane's log, and finding rows in them |
//! | `ranges`, `pass` | how wide each pass is, and its work |
//! | `part` | a key that is too large for a pass, some of its values at a time |
//! | `resident` | the shards in memory |
//! | `step` | one batch |
//! | `scan` | all of the state, a range at a time, for a snapshot or a reader |

mod block;
mod filter;
mod log;
mod part;
mod pass;
mod ranges;
mod resident;
mod scan;
mod search;
mod stage;
mod step;

use futures::future::BoxFuture;
use tranche_common::{BatchClock, Result, ShardSet, Timestamp};

pub use self::log::{BlockInfo, BlockReader, LogFile, StateLog};
use self::resident::Resident;
pub use self::scan::StateScan;
pub(crate) use self::stage::KeyedStage;
pub(crate) use self::step::Step;
use crate::emitted::BlockSummary;
use crate::error::{SqlResult, at_run_time};

/// The state of all the shards of one lane.
pub struct LaneState {
    stage: KeyedStage,
    shards: ShardSet,
    resident: Resident,
    /// How many hashes the last pass would have taken next.
    pass_width: u128,
    last_batch: Traffic,
}

/// What a batch asked of the state.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// Rows, or partial results, that came to the operator.
    pub lookups: u64,
    /// Those whose shard was not in memory.
    pub misses: u64,
    pub bytes_read: u64,
}

impl LaneState {
    /// With no shards yet. The operator keeps state.
    pub(crate) fn new(stage: KeyedStage) -> SqlResult<Self> {
        let (shards, last_batch) = Default::default();
        Ok(Self { resident: Resident::new(&stage)?, stage, shards, pass_width: ranges::ALL_HASHES, last_batch })
    }

    /// Makes `shards` the lane's. Of what is in memory, at most the shards that are `current` stay.
    pub fn assign(&mut self, shards: &ShardSet, current: &ShardSet) -> Result<()> {
        self.shards = shards.clone();
        self.resident.retain(&self.stage, &current.intersection(shards)).map_err(at_run_time)
    }

    /// Moves some shards from `log` into memory, if there is room. It reads little more than a batch would without
    /// them, so a restart does not wait for all of the state. `clock` is that of the batch that is to follow.
    pub fn warm_up<'a>(&'a mut self, log: &'a dyn StateLog, clock: BatchClock) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let (absent, last_read) = (self.on_disk(), self.last_batch.bytes_read);
            let clock = self.stage.operator.clock(clock);
            self.resident.load_some(&self.stage, &absent, log, clock, last_read).await.map_err(at_run_time)
        })
    }

    /// The shards that are not in memory.
    pub fn on_disk(&self) -> ShardSet {
        self.shards.without(self.resident.shards())
    }

    pub fn memory_bytes(&self) -> u64 {
        self.resident.bytes()
    }

    /// Those in memory. A key counts once for each of its windows. Keys that have expired count until they are swept.
    pub fn keys(&self) -> u64 {
        self.resident.store().keys() as u64
    }

    pub fn last_batch(&self) -> Traffic {
        self.last_batch
    }

    /// The watermark that would close the earliest open window, once a batch with `clock` has run on `log` and logged
    /// `delta`. For shards on disk it may be too early.
    pub fn next_due<'a>(
        &self,
        log: &'a dyn StateLog,
        delta: &'a [BlockSummary],
        clock: BatchClock,
    ) -> BoxFuture<'a, Result<Option<Timestamp>>> {
        let (stage, on_disk, in_memory) = (self.stage.clone(), self.on_disk(), self.resident.store().next_end());
        Box::pin(async move {
            let Some(timing) = stage.operator.timing() else { return Ok(None) };
            let mut due = in_memory;
            if !on_disk.is_empty() && timing.waits_for_watermark {
                let watermark = stage.operator.clock(clock).watermark;
                let blocks = log.files().await?.iter().flat_map(|file| file.blocks_of(&on_disk));
                let summaries = blocks.map(|(_, block)| &block.summary).chain(delta);
                let logged = summaries.filter_map(|summary| summary.next_due(stage.operator.as_ref(), watermark));
                due = logged.chain(due).min();
            }
            Ok(due.map(|due| Timestamp(due.saturating_add(timing.delay))))
        })
    }
}
