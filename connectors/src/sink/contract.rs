//! What an executor may ask of any sink. The driver's side is [`Committer`].

use arrow::array::RecordBatch;
use async_trait::async_trait;
use tranche_common::{
    Committer, Error, FileMerge, JobId, LaneAttempt, Marker, Partition, Result, ShardId, StagedFile, Task, WriterId,
};

/// A place where rows go. It is made once for a job in each process, and connects when it is first used.
#[async_trait]
pub trait SinkConnector: Send + Sync {
    fn committer(&self) -> Committer;

    /// Where the rows and markers go. The journal holds this text, to notice a job whose sink was changed, so its form
    /// must not change and it must hold no secret.
    fn destination(&self) -> String;

    /// Shuts out every earlier attempt that holds `writer`, then reads its marker. The driver has prepared the
    /// sink for that writer.
    async fn open(&self, job_id: JobId, writer: WriterId) -> Result<Box<dyn LaneWriter>>;

    /// Whether a lane with nothing to commit may leave a batch out. A user's own sink is promised every commit.
    fn may_skip_commits(&self) -> bool {
        false
    }

    /// Only a staged sink is asked. The inputs are left in place.
    async fn merge_files(&self, _job_id: JobId, _order: &FileMerge) -> Result<StagedFile> {
        Err(Error::bug("this sink stages no files"))
    }
}

/// Writes one lane's rows, batch after batch: `begin`, any number of `write`s, then `commit` or `abort`.
///
/// After an error, or a call that was dropped before it finished, only `abort` may be called, and the writer is then
/// dropped. Dropping never blocks, and never makes a transaction's rows visible.
///
/// No method that exactly-once output rests on has a default, so that a sink cannot leave one out by mistake.
#[async_trait]
pub trait LaneWriter: Send {
    /// The last marker that this writer id committed, under any job id. Each `commit` keeps it current. A sink that
    /// is not transactional has none.
    fn marker(&self) -> Option<&Marker>;

    /// The ranges that the next transaction's rows come from, for a sink that stores offsets of its own. The lane calls
    /// it just before `begin`, with none after a shuffle.
    fn set_ranges(&mut self, _tasks: &[Task]) {}

    /// Call it before fetching the lane's input: a sink may open its transaction meanwhile.
    async fn begin(&mut self, attempt: LaneAttempt) -> Result<()>;

    /// Takes all of `rows` and returns nothing, or takes none of them and returns every row that the sink rejects, in
    /// order. A rejection is not an error: the caller may go on with any part of the rows. The call waits while the
    /// sink's buffers are full.
    async fn write(&mut self, rows: &RecordBatch, origin: Origin<'_>) -> Result<Vec<RejectedRow>>;

    /// Fails if a later attempt has shut this one out, as far as the sink can tell before a commit.
    async fn confirm(&mut self) -> Result<()>;

    /// Makes the rows durable, with `marker` in the same transaction. Only a staged sink returns files.
    async fn commit(&mut self, marker: &Marker) -> Result<Vec<StagedFile>>;

    /// Gives the transaction up, so that readers need not wait for the next attempt. The call ends within a few
    /// seconds.
    async fn abort(&mut self);

    /// Whether another batch may begin. If not, drop this writer and open another.
    fn is_reusable(&self) -> bool {
        true
    }
}

/// Where rows come from. A sink with partitions of its own keeps rows of one origin together, and so in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin<'a> {
    Partition(&'a Partition),
    /// After a shuffle: the rows' shard, or the first of their shards.
    Shard(ShardId),
    /// Several partitions or shards.
    Mixed,
}

/// A row that a sink can never take. `on_bad_record` says what becomes of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RejectedRow {
    pub row: usize,
    /// The reason names the column, where there is one.
    pub reason: String,
}
