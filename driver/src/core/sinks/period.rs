//! The staged files of one output, from the end of their batch until they are handed over to be published.
//!
//! Under `publish_every` they wait, and executors merge them. When the period is over it is closed at the last batch that
//! has ended, and later batches begin the next. Its files are merged once more, and published under that batch's number.
//! Any file can be published as it is, so a merge that fails or has no executor costs only small files.

use std::collections::BTreeSet;
use std::time::Duration;

use tranche_common::job::Publishing;
use tranche_common::{BatchId, Epoch, FileMerge, FileMergeOutcome, OutputId, StagedFile, Timestamp};

use super::merges;
use crate::core::checkpoint::{Checkpoint, OutputRecord, WorkingCheckpoint};
use crate::core::cluster::{Cluster, ExecutorIndex};
use crate::core::event::Command;
use crate::core::outbox::Outbox;

const MERGES_OF_AN_EXECUTOR: usize = 8;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// After so many in a row the period is ended, which shows up a file that has vanished.
const MOST_FAILURES: u32 = 3;
/// How long a closed period waits for an executor to merge it.
const PATIENCE: Duration = Duration::from_secs(10);

/// How soon waiting files are to be published.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Haste {
    OnTime,
    /// As soon as they are merged.
    Soon,
    AtOnce,
}

#[derive(Debug)]
pub struct Period {
    output: OutputId,
    epoch: Epoch,
    publishing: Option<Publishing>,
    /// On the steady clock, once it is known.
    ends_at: Option<Duration>,
    closed: Option<Closed>,
    running: Vec<(ExecutorIndex, FileMerge)>,
    /// The checkpoint's batch when nothing more was found to merge, unless a merge has ended since.
    examined: Option<BatchId>,
    is_behind: bool,
    /// Staged paths that the working checkpoint has stopped naming.
    superseded: Vec<String>,
    orders_sent: u64,
    failures: u32,
    not_before: Duration,
}

#[derive(Clone, Copy, Debug)]
struct Closed {
    batch: BatchId,
    /// How many of the waiting files are of the batches up to that one.
    files: usize,
    at: (Duration, Timestamp),
}

impl Period {
    pub fn new(output: OutputId, epoch: Epoch, publishing: Option<Publishing>) -> Self {
        Self {
            output,
            epoch,
            publishing,
            ends_at: None,
            closed: None,
            running: Vec::new(),
            examined: None,
            is_behind: false,
            superseded: Vec::new(),
            orders_sent: 0,
            failures: 0,
            not_before: Duration::ZERO,
        }
    }

    pub fn is_behind(&self) -> bool {
        self.is_behind && !self.running.is_empty()
    }

    pub fn step(&mut self, haste: Haste, checkpoint: &mut WorkingCheckpoint, cluster: &Cluster, out: &mut Outbox) {
        let record = checkpoint.output(self.output);
        if record.waiting.is_empty() {
            return;
        }
        let publishing = self.publishing.filter(|_| haste < Haste::AtOnce && self.failures < MOST_FAILURES);
        let is_over = match publishing {
            Some(Publishing { every, .. }) if haste == Haste::OnTime => {
                let age = record.waiting_since.map_or(every, |since| out.wall().since(since));
                self.closed.is_none() && out.is_due(*self.ends_at.get_or_insert(out.after(every.saturating_sub(age))))
            }
            _ => self.closed.is_none_or(|closed| closed.files < record.waiting.len()),
        };
        if is_over {
            let at = (out.now(), out.wall());
            self.closed = Some(Closed { batch: checkpoint.batch, files: record.waiting.len(), at });
            (self.ends_at, self.examined) = (None, None);
        }
        let is_merged = publishing.is_none_or(|publishing| self.merge(publishing.file_bytes, checkpoint, cluster, out));
        if let Some(closed) = self.closed.take_if(|_| is_merged && record.to_publish.is_empty()) {
            let ended = checkpoint.batch;
            let record = checkpoint.edit().output_mut(self.output);
            record.to_publish = record.waiting.drain(..closed.files).collect();
            record.publishes_through = Some(closed.batch).filter(|&batch| batch != ended);
            record.waiting_since = (!record.waiting.is_empty()).then_some(closed.at.1);
            (self.failures, self.examined) = (0, None);
            // The next period may have begun, and needs its deadline.
            self.step(haste, checkpoint, cluster, out);
        }
    }

    pub fn on_merged(&mut self, outcome: FileMergeOutcome, checkpoint: &mut WorkingCheckpoint, out: &mut Outbox) {
        let Some((_, merge)) = self.running.extract_if(.., |(_, merge)| merge.name == outcome.name).next() else {
            return;
        };
        self.examined = None;
        let waiting = &mut checkpoint.edit_lazily().output_mut(self.output).waiting;
        // The inputs may have been published meanwhile, all together.
        let place = waiting.iter().position(|file| file.staged_path == merge.inputs[0].staged_path);
        match (outcome.result, place) {
            (Ok(merged), Some(place)) => {
                let inputs = BTreeSet::from_iter(merge.inputs.into_iter().map(|file| file.staged_path));
                waiting[place] = merged;
                waiting.retain(|file| !inputs.contains(&file.staged_path));
                self.closed
                    .iter_mut()
                    .filter(|closed| place < closed.files)
                    .for_each(|closed| closed.files -= inputs.len() - 1);
                self.superseded.extend(inputs);
                self.failures = 0;
            }
            (Ok(merged), None) => self.superseded.push(merged.staged_path),
            (Err(error), Some(_)) if self.not_before <= out.now() => {
                out.fault(format!("cannot merge staged files: {}", error.message));
                (self.failures, self.not_before) = (self.failures + 1, out.after(PAUSE_AFTER_FAILURE));
            }
            (Err(_), _) => {}
        }
    }

    pub fn on_executor_gone(&mut self, executor: ExecutorIndex) {
        self.running.retain(|(holder, _)| *holder != executor);
        self.examined = None;
    }

    /// The files that may be deleted, now that `durable` is.
    pub fn take_superseded(&mut self, durable: &OutputRecord) -> Vec<String> {
        let named = BTreeSet::from_iter(durable.waiting.iter().map(|file| &file.staged_path));
        self.superseded.extract_if(.., |path| !named.contains(path)).collect()
    }

    pub fn names_being_written(&self) -> impl Iterator<Item = &str> {
        self.running.iter().map(|(_, merge)| merge.name.as_str())
    }

    /// Orders the merges that are wanted. True if there is a closed period, and it is to wait for none.
    fn merge(&mut self, file_bytes: u64, checkpoint: &Checkpoint, cluster: &Cluster, out: &mut Outbox) -> bool {
        let waiting = &checkpoint.output(self.output).waiting;
        let (closed, open) = waiting.split_at(self.closed.map_or(0, |closed| closed.files));
        let mut lacks_executor = false;
        if self.examined != Some(checkpoint.batch) {
            if !out.is_due(self.not_before) {
                return false;
            }
            let inputs = self.running.iter().flat_map(|(_, merge)| &merge.inputs);
            let busy = BTreeSet::from_iter(inputs.map(|file| file.staged_path.as_str()));
            let is_busy = |file: &StagedFile| busy.contains(file.staged_path.as_str());
            let (last, early) =
                (merges::of_closed(closed, file_bytes, is_busy), merges::of_open(open, file_bytes, is_busy));
            let executors = cluster.usable(out.now());
            if executors.is_empty() {
                lacks_executor = !last.is_empty();
            } else {
                let lanes = executors.iter().map(|&executor| cluster.executor(executor).lanes().len()).sum();
                (self.examined, self.is_behind) =
                    (Some(checkpoint.batch), merges::is_behind(waiting, file_bytes, lanes));
                let room = (executors.len() * MERGES_OF_AN_EXECUTOR).saturating_sub(self.running.len());
                let is_cut_short = last.len() > room;
                for inputs in last.into_iter().chain(early).take(room) {
                    self.order(inputs, checkpoint.batch, &executors, cluster, out);
                }
                if is_cut_short {
                    self.examined = None;
                    return false;
                }
            }
        }
        let Some(Closed { at: (closed_at, _), .. }) = self.closed else { return false };
        let is_merging = self
            .running
            .iter()
            .any(|(_, merge)| closed.iter().any(|file| file.staged_path == merge.inputs[0].staged_path));
        !is_merging && (!lacks_executor || out.is_due(closed_at + PATIENCE))
    }

    fn order(
        &mut self,
        inputs: Vec<&StagedFile>,
        ended: BatchId,
        executors: &[ExecutorIndex],
        cluster: &Cluster,
        out: &mut Outbox,
    ) {
        self.orders_sent += 1;
        let executor = executors[self.orders_sent as usize % executors.len()];
        let name = format!("{}-{}-merged-{}", self.epoch, ended.next(), self.orders_sent);
        let merge = FileMerge { output: self.output, name, inputs: inputs.into_iter().cloned().collect() };
        out.send(Command::MergeFiles(cluster.executor(executor).info().id.clone(), Box::new(merge.clone())));
        self.running.push((executor, merge));
    }
}
