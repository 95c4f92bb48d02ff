//! What goes into the core, and what comes out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tranche_common::{
    BatchId, Compaction, CompactionOutcome, Error, ExecutorId, FileMerge, FileMergeOutcome, LaneAttempt, LaneOrder,
    LaneOutcome, Marker, Offset, OutputId, Partition, Result, ShuffleEnd, StagedFile, Sweep, Timestamp, TopicId,
    WriterId,
};

use super::checkpoint::Checkpoint;
use super::progress::ProgressRecord;

/// The current instant on both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// Since any fixed origin. It never falls, and every deadline is on this clock.
    pub steady: Duration,
    pub wall: Timestamp,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// An executor has accepted the assignment. It replaces any other of the same id.
    Joined(ExecutorInfo),
    /// Once an executor is `Closed`, dismissed or replaced, nothing more from that connection may be passed on.
    Executor(ExecutorId, ExecutorEvent),
    /// Answers [`Command::PollOffsets`].
    OffsetsPolled(PolledOffsets),
    /// Answers [`Command::WaitForData`], with the ends of the partitions that one leader has just shown, if any.
    DataArrived(Vec<(Partition, Offset)>),
    /// Answers [`Command::Append`]. After a transient error the core asks for the same entry again.
    Appended(Result<()>),
    /// Answers [`Command::Sink`]. After a transient error the core asks again.
    SinkAnswered(OutputId, Result<SinkReply>),
    /// Answers [`Command::LoadTable`] with the path of the stored version: the one that was asked for, or, if the
    /// table has not changed, the path in the previous answer.
    TableLoaded { name: String, result: Result<String> },
    /// Answers [`Command::ListFiles`].
    FilesListed(Result<Vec<String>>),
    /// SIGTERM: finish the running batch, within a bound, and stop.
    StopRequested,
    /// The shell cannot go on, for instance because it has seen a higher epoch.
    Failed(Error),
}

#[derive(Clone, Debug)]
pub enum ExecutorEvent {
    Heartbeat { memory_used: u64 },
    Started(LaneAttempt),
    Outcome(Box<LaneOutcome>),
    Compacted(CompactionOutcome),
    FilesMerged(Box<FileMergeOutcome>),
    Leaving,
    Closed,
}

#[derive(Clone, Debug)]
pub enum Command {
    /// Look up every source's partitions and offsets. One poll is out at a time, and it must end within a bound.
    /// A thorough poll uses nothing cached, and fills [`PartitionView::epoch_end`].
    PollOffsets {
        is_thorough: bool,
    },
    /// Send [`Event::DataArrived`] once, when any of these offsets can be read. It replaces an earlier wait. No answer
    /// is owed, because the core also polls every second.
    WaitForData(Vec<(Partition, Offset)>),
    /// Write the next journal entry. One is out at a time.
    Append(Arc<Checkpoint>),
    /// One request is out at a time for each sink.
    Sink(OutputId, SinkRequest),
    Order(ExecutorId, Box<LaneOrder>),
    /// The batch's plan is durable, so the executor's early orders may commit.
    Release(ExecutorId, BatchId),
    Cancel(ExecutorId, LaneAttempt),
    EndShuffle(ExecutorId, ShuffleEnd),
    Compact(ExecutorId, Box<Compaction>),
    MergeFiles(ExecutorId, Box<FileMerge>),
    /// Close the executor's stream. The core has already forgotten it.
    Dismiss {
        executor: ExecutorId,
        reason: String,
    },
    /// The batch that began under earlier SQL is over. Assign the job file's own SQL to every executor, ahead of any
    /// later order.
    AssignCurrentSql,
    /// Read a joined table, and store it at `path` within the checkpoint.
    LoadTable {
        name: String,
        path: String,
    },
    /// List every file under `state/` and `tables/` in the checkpoint.
    ListFiles,
    /// Delete these files of the checkpoint. No answer is owed: what is left behind turns up in a later listing.
    DeleteFiles(Vec<String>),
    /// A batch is committed and visible. Record it, and mirror [`super::Core::checkpoint`]'s positions.
    Committed(Arc<ProgressRecord>),
    /// The last command. A driver that was replaced can meet any error first, so look for a higher epoch before
    /// reporting one.
    Stop(Result<()>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExecutorInfo {
    pub id: ExecutorId,
    pub site: Site,
    pub slots: u32,
    pub shuffle_address: String,
    pub memory_limit: u64,
}

/// Where an executor or a broker runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Site {
    /// The host as it was given, then the addresses that it resolves to. Sites that share any are on one host.
    pub host_names: Vec<String>,
    pub rack: Option<String>,
}

/// For each source, every partition that it subscribes to and that exists, or why its cluster did not answer.
pub type PolledOffsets = BTreeMap<Arc<str>, Result<Vec<PartitionView>>>;

#[derive(Clone, Debug)]
pub struct PartitionView {
    pub partition: Partition,
    pub topic_id: Option<TopicId>,
    /// Share one `Arc` among a broker's partitions: placement groups them by it.
    pub leader: Option<Arc<Site>>,
    /// An error, such as a missing leader, leaves this partition waiting while the others flow.
    pub offsets: Result<LogOffsets>,
    /// The leader epoch of this partition's position in [`super::Core::checkpoint`], and where the broker says that
    /// the epoch ends.
    pub epoch_end: Option<(i32, Offset)>,
    /// The source's `end` for this partition, once it is known.
    pub stop_at: Option<Offset>,
    /// Names the transaction that holds `end` below the high watermark, such as "producer 7, open for 40s".
    pub open_transaction: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LogOffsets {
    /// The start of the log, which may be a few seconds old, unless the poll is thorough.
    pub earliest: Offset,
    /// The last stable offset under `read_committed`. Always fresh.
    pub end: Offset,
    /// The high watermark may be a second old, unless the poll is thorough.
    pub high_watermark: Offset,
}

/// Calls to the sink's [`tranche_common::Committer`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SinkRequest {
    /// Opens any kind of sink: `prepare`, then `fence` unless the list is empty, or `published_batch`. Only a
    /// transactional sink is given writers to fence.
    Open {
        writers: u32,
        fence: Vec<WriterId>,
    },
    /// `void` for each writer of a transactional sink. The reply has the markers that then stand.
    Void {
        writers: Vec<WriterId>,
        marker: Box<Marker>,
    },
    /// `publish` of a staged sink. `Sweep` and `Delete` too go only to staged sinks.
    Publish {
        batch: BatchId,
        files: Vec<StagedFile>,
    },
    Sweep(Sweep),
    /// Staged paths.
    Delete(Vec<String>),
}

/// Empty for `Sweep` and `Delete`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SinkReply {
    pub markers: BTreeMap<WriterId, Marker>,
    pub published_batch: Option<BatchId>,
    /// Files that `Publish` did not find.
    pub vanished: Vec<StagedFile>,
}
