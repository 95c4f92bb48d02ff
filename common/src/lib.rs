//! The words that every part of Tranche shares: ids, plans, reports, markers, the job file and error kinds.

pub mod aws;
mod backoff;
pub mod change;
mod committer;
mod error;
mod ids;
pub mod job;
mod marker;
mod memory;
mod order;
mod output;
mod plan;
mod rejections;
mod report;
mod shape;
mod shards;
mod staged;
mod state;
mod state_edit;
pub mod store;
pub mod stored;
pub mod text;
mod time;
pub mod tls;
mod topology;
mod warning;

pub use backoff::Backoff;
pub use committer::{Committer, SinkKind, StagedCommitter, TransactionalCommitter, Verify};
pub use error::{Error, ErrorKind, Result, root_cause};
pub use ids::{
    Attempt, BatchId, Epoch, ExecutorId, JobId, LaneAttempt, LaneId, LaneKey, Lease, Offset, Partition, PlanDigest,
    StageId, TopicId, WriterId,
};
pub use marker::{Marker, Verdict};
pub use memory::{MemoryBudget, Reservation};
pub use order::{Assignment, CommittedAhead, Destination, LaneOrder, ShuffleEnd};
pub use output::{OutputId, OutputName};
pub use plan::{BatchClock, BatchPlan, LaneInput, LanePlan, Task};
pub use rejections::{OffsetSet, RejectedOffsets, Rejections};
pub use report::{BadRecordSample, LaneOutcome, LaneReport, Listing, OutputReport, Phases, SkippedLanes, TaskReport};
pub use shape::{Partitioning, QueryOutline, QueryPart, QueryShape, StageShape, StateSignature};
pub use shards::{ShardId, ShardSet};
pub use staged::{FileMerge, FileMergeOutcome, StagedFile, Sweep};
pub use state::{Compaction, CompactionOutcome, ManifestPart, StateChange, StateFile, StateHead, StateManifest};
pub use state_edit::{KeptState, StateEdit};
pub use time::{LOCAL_TIME_ZONE, Timestamp};
pub use topology::{Content, OutputShape, Topology};
pub use warning::warn_once;
