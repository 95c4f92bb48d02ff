//! What an executor shows of itself to `/readyz` and `/metrics`.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tranche_common::{ExecutorId, LaneOutcome, MemoryBudget, OutputId, Phases};

/// A view of a running executor. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Monitor {
    status: Arc<Mutex<ExecutorStatus>>,
    memory: MemoryBudget,
}

/// Fields whose names end in `_total`, and `phases`, count from the executor's start and never fall.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExecutorStatus {
    pub id: String,
    /// The address of the driver that the executor works for.
    pub driver: Option<String>,
    /// The name of the job that the executor has prepared for that driver.
    pub job: Option<String>,
    pub slots: u32,
    /// Lanes that run, or wait for a slot or for upstream lanes.
    pub open_lanes: u64,
    pub memory_used: u64,
    pub memory_limit: u64,
    /// The size in memory of the shards that the executor holds.
    pub state_bytes: u64,
    pub state_keys: u64,
    pub sessions_total: u64,
    pub lanes_finished_total: u64,
    /// Cancelled attempts count too.
    pub lanes_failed_total: u64,
    pub input_rows_total: u64,
    pub output_rows_total: u64,
    pub bad_rows_total: u64,
    pub late_rows_total: u64,
    /// Arrow IPC sent to other executors. Rows that stay in this executor are not encoded.
    pub shuffle_bytes_total: u64,
    /// One for each attempt and each lane on another executor that it had rows for.
    #[serde(default)]
    pub shuffle_streams_total: u64,
    /// What drivers have sent, but for heartbeats.
    #[serde(default)]
    pub driver_messages_total: u64,
    /// Shards that were not in memory, and were read from the checkpoint.
    pub shards_restored_total: u64,
    /// What batches read from files for shards that were not in memory.
    pub state_read_bytes_total: u64,
    pub compactions_total: u64,
    pub phases: Phases,
}

impl Monitor {
    pub(crate) fn new(id: &ExecutorId, slots: u32, memory: MemoryBudget) -> Self {
        let status = ExecutorStatus { id: id.to_string(), slots, memory_limit: memory.limit(), ..Default::default() };
        Self { status: Arc::new(Mutex::new(status)), memory }
    }

    /// Whether the executor is attached to a driver and has prepared that driver's job.
    pub fn is_ready(&self) -> bool {
        self.status.lock().job.is_some()
    }

    pub fn status(&self) -> ExecutorStatus {
        ExecutorStatus { memory_used: self.memory.used(), ..self.status.lock().clone() }
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut ExecutorStatus)) {
        change(&mut self.status.lock());
    }

    pub(crate) fn record(&self, outcome: &LaneOutcome) {
        let mut status = self.status.lock();
        let (total, phases) = (&mut status.phases, outcome.phases);
        total.wait += phases.wait;
        total.open += phases.open;
        total.fetch += phases.fetch;
        total.decode += phases.decode;
        total.query += phases.query;
        total.write += phases.write;
        total.commit += phases.commit;
        let Ok(report) = &outcome.result else {
            status.lanes_failed_total += 1;
            return;
        };
        status.lanes_finished_total += 1;
        status.input_rows_total += report.tasks.iter().map(|task| task.rows).sum::<u64>();
        let results = report.outputs.iter().filter(|(output, _)| **output != OutputId::DeadLetter);
        status.output_rows_total += results.map(|(_, written)| written.rows).sum::<u64>();
        status.bad_rows_total += report.bad_rows;
        status.late_rows_total += report.late_rows;
    }
}
