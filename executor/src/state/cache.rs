//! The shards that this executor's lanes held at the end of their last batch.
//!
//! An executor never learns which attempt won, and need not. A shard is reused only if the next order names the very
//! delta that is in memory, and the name of a delta belongs to one attempt. An attempt that logs nothing can still
//! close windows, so the batch and the watermark must follow on too. A batch that comes again is answered from its
//! [`LastRun`].

use dashmap::DashMap;
use parking_lot::Mutex;
use tranche_common::{
    BatchId, Error, LaneKey, LaneOrder, Result, ShardId, ShardSet, StateChange, StateFile, StateHead, Timestamp,
};
use tranche_query::{BlockSummary, Emitted, LaneState, ShuffledRows, StateLog};

use super::last_run::LastRun;
use super::log::{LaneLog, OpenFiles};
use super::reader::StateSource;
use crate::monitor::Monitor;

pub struct StateCache {
    entries: DashMap<LaneKey, Entry>,
    source: StateSource,
    monitor: Monitor,
}

struct Entry {
    version: StateVersion,
    /// Absent while a lane has checked the state out. The lock is there only because state is not `Sync`.
    state: Option<Mutex<LaneState>>,
    last_run: Option<(StateVersion, LastRun)>,
    open_files: OpenFiles,
    bytes: u64,
    keys: u64,
}

/// Says which state is in memory.
#[derive(Clone, Debug)]
struct StateVersion {
    shards: ShardSet,
    heads: Vec<StateHead>,
    /// The only batch that may start from this state.
    next_batch: BatchId,
    closed: Option<Timestamp>,
}

impl StateVersion {
    /// Identifies the state that `order` starts from.
    fn before(order: &LaneOrder, shards: &ShardSet) -> Self {
        let (shards, heads) = (shards.clone(), order.state.heads.clone());
        Self { shards, heads, next_batch: order.id.batch, closed: order.clock.closed }
    }

    /// Identifies the state that `order` leaves, if its attempt wins.
    fn after(order: &LaneOrder, shards: &ShardSet, delta: Option<&StateFile>) -> Self {
        let heads = match delta {
            Some(delta) => vec![StateHead { shards: shards.clone(), last_delta: delta.path.clone() }],
            None => order.state.heads.clone(),
        };
        Self { shards: shards.clone(), heads, next_batch: order.id.batch.next(), closed: order.clock.watermark }
    }

    /// Identifies the state that `order` leaves while its delta is not durable, which no later batch can use.
    fn unlogged(order: &LaneOrder) -> Self {
        Self::after(order, &ShardSet::default(), None)
    }

    fn is_same(&self, other: &Self) -> bool {
        self.shards == other.shards && self.shared_with(other) == other.shards
    }

    /// The shards whose state is the same in both.
    fn shared_with(&self, other: &Self) -> ShardSet {
        if (self.next_batch, self.closed) != (other.next_batch, other.closed) {
            return ShardSet::default();
        }
        let is_shared = |&shard: &ShardId| other.shards.contains(shard) && self.head(shard) == other.head(shard);
        self.shards.iter().filter(is_shared).collect()
    }

    fn head(&self, shard: ShardId) -> Option<&str> {
        self.heads.iter().find(|head| head.shards.contains(shard)).map(|head| head.last_delta.as_str())
    }
}

/// A lane's hold on its state. Dropping the guard returns the state to the cache, unless a change was left half made.
pub struct StateGuard<'a> {
    cache: &'a StateCache,
    order: &'a LaneOrder,
    shards: &'a ShardSet,
    /// Absent while the state is being changed.
    version: Option<StateVersion>,
    state: Option<LaneState>,
    /// What made `state` as it is, and the version that it started from.
    last_run: Option<(StateVersion, LastRun)>,
    log: LaneLog<'a>,
}

impl StateCache {
    pub fn new(source: StateSource, monitor: Monitor) -> Self {
        Self { entries: DashMap::new(), source, monitor }
    }

    /// Drops the state of lanes that did not run here in the batch before `batch`: their shards have moved away.
    pub fn evict_before(&self, batch: BatchId) {
        let count = self.entries.len();
        self.entries.retain(|_, entry| entry.version.next_batch >= batch);
        if self.entries.len() != count {
            self.publish_size();
        }
    }

    /// Drops the state of every lane that is not running, to make room for one that is.
    pub fn evict_idle(&self) {
        self.entries.retain(|_, entry| entry.state.is_none());
        self.publish_size();
    }

    /// Whatever state the lane left here, which may need [`StateGuard::restore`].
    pub fn check_out<'a>(&'a self, order: &'a LaneOrder, shards: &'a ShardSet) -> StateGuard<'a> {
        let mut entry = self.entries.get_mut(&order.id.key());
        let open_files = entry.as_mut().map(|entry| std::mem::take(&mut entry.open_files)).unwrap_or_default();
        let last_run = entry.as_mut().and_then(|entry| entry.last_run.take());
        let last_run =
            last_run.filter(|(from, run)| from.is_same(&StateVersion::before(order, shards)) && run.serves(order));
        let (version, state) =
            entry.and_then(|mut entry| Some((entry.version.clone(), entry.state.take()?.into_inner()))).unzip();
        let log = LaneLog::new(&self.source, &order.state.files, open_files);
        StateGuard { cache: self, order, shards, version, state, last_run, log }
    }

    fn publish_size(&self) {
        let sizes = self.entries.iter().map(|entry| (entry.bytes, entry.keys));
        let (bytes, keys) = sizes.fold((0, 0), |total, size| (total.0 + size.0, total.1 + size.1));
        self.monitor.update(|status| (status.state_bytes, status.state_keys) = (bytes, keys));
    }
}

impl Drop for StateCache {
    fn drop(&mut self) {
        self.entries.clear();
        self.publish_size();
    }
}

impl StateGuard<'_> {
    /// Whether the lane can run with no [`Self::restore`]: memory has all of the committed state that the order starts
    /// from and nothing else, or has run the order already.
    pub fn is_ready(&self) -> bool {
        let is_wanted = |held: &StateVersion| held.is_same(&StateVersion::before(self.order, self.shards));
        let is_whole = self.state.as_ref().is_some_and(|state| state.on_disk().is_empty());
        self.last_run.is_some() || (self.version.as_ref().is_some_and(is_wanted) && is_whole)
    }

    /// Whether any shard is in memory, so that a failure could lose something.
    pub fn holds_shards(&self) -> bool {
        self.state.as_ref().is_some_and(|state| state.on_disk() != *self.shards)
    }

    pub fn has_run(&self) -> bool {
        self.last_run.is_some()
    }

    /// What the state gave when it ran the order, if that was on the same `input`. If not, it needs a restore.
    pub fn repeat(&mut self, input: &dyn ShuffledRows) -> Option<Vec<Emitted>> {
        self.last_run.take()?.1.into_slices(self.order, input)
    }

    /// The state has taken in the whole batch, and gave `run`. From here on a failure does not lose it.
    pub fn keep(&mut self, run: LastRun) {
        self.last_run = Some((StateVersion::before(self.order, self.shards), run));
        self.version = Some(StateVersion::unlogged(self.order));
    }

    /// Keeps the shards that are current, and reads some others from the checkpoint. `empty` serves if there is no state.
    pub async fn restore(&mut self, empty: impl FnOnce() -> Result<LaneState>) -> Result<()> {
        let (wanted, held) = (StateVersion::before(self.order, self.shards), self.version.take());
        let mut state = self.state.take().map_or_else(empty, Ok)?;
        state.assign(self.shards, &held.map(|held| held.shared_with(&wanted)).unwrap_or_default())?;
        let absent = state.on_disk();
        state.warm_up(&self.log, self.order.clock).await?;
        let restored = absent.without(&state.on_disk()).iter().filter(|&shard| wanted.head(shard).is_some()).count();
        self.cache.monitor.update(|status| status.shards_restored_total += restored as u64);
        (self.version, self.state) = (Some(wanted), Some(state));
        Ok(())
    }

    /// From here on the state is thrown away, unless [`Self::keep`] or [`Self::end_change`] follows.
    pub fn begin_change(&mut self) -> Option<(&mut LaneState, &dyn StateLog)> {
        self.version = None;
        Some((self.state.as_mut()?, &self.log))
    }

    /// `delta` is the durable record of the change, and `summaries` are those of its blocks. `load` is as in
    /// [`StateChange`].
    pub async fn end_change(
        &mut self,
        delta: Option<StateFile>,
        summaries: &[BlockSummary],
        load: u64,
    ) -> Result<StateChange> {
        let state = self.state.as_mut().ok_or_else(|| Error::bug("a lane ran before its state was restored"))?;
        let next_due = state.next_due(&self.log, summaries, self.order.clock).await?;
        let (memory_bytes, keys, traffic) = (state.memory_bytes(), state.keys(), state.last_batch());
        self.cache.monitor.update(|status| status.state_read_bytes_total += traffic.bytes_read);
        self.version = Some(StateVersion::after(self.order, self.shards, delta.as_ref()));
        Ok(StateChange { delta, memory_bytes, keys, lookups: traffic.lookups, misses: traffic.misses, load, next_due })
    }
}

impl Drop for StateGuard<'_> {
    fn drop(&mut self) {
        let (key, entries) = (self.order.id.key(), &self.cache.entries);
        if let (Some(version), Some(state)) = (self.version.take(), self.state.take()) {
            // A slow, cancelled attempt must not push out what a later batch has left.
            let gives_way = |entry: &Entry| entry.state.is_none() || entry.version.next_batch <= version.next_batch;
            if entries.get(&key).is_none_or(|entry| gives_way(&entry)) {
                let (bytes, keys) = (state.memory_bytes(), state.keys());
                let open_files = if state.on_disk().is_empty() { OpenFiles::new() } else { self.log.open_files() };
                let (state, last_run) = (Some(Mutex::new(state)), self.last_run.take());
                entries.insert(key, Entry { version, bytes, keys, state, last_run, open_files });
            }
        } else {
            entries.remove_if(&key, |_, entry| entry.state.is_none());
        }
        self.cache.publish_size();
    }
}
