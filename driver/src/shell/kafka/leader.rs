//! What one broker says about the partitions of one source that it leads.

use std::time::{Duration, Instant};

use tranche_common::{Error, Offset, Result, Timestamp};
use tranche_kafka::{Cluster, FoundOffset, OffsetQuery, TopicPartition};

use super::source::{SubscribedPartition, topic_partitions};
use crate::core::{Checkpoint, LogOffsets, PartitionView};

/// Just under the second at which an idle core polls, so that each of those polls asks for all three offsets.
const BOUNDS_LIFETIME: Duration = Duration::from_millis(900);

pub(super) struct LeaderOffsets {
    cluster: Cluster,
    topic_partitions: Vec<TopicPartition>,
    /// The last answer. Between refreshes, only `end` is asked again.
    views: Vec<PartitionView>,
    refreshed_at: Option<Instant>,
    /// The source's `end`, if that is a time. Partitions without a `stop_at` still have to find its offset.
    end_time: Option<Timestamp>,
    /// For each partition, the `end` that lay below the high watermark at the last refresh.
    held_at: Vec<Option<Offset>>,
}

impl LeaderOffsets {
    pub fn new(
        cluster: Cluster,
        partitions: &[SubscribedPartition],
        views: Vec<PartitionView>,
        end_time: Option<Timestamp>,
    ) -> Self {
        let held_at = vec![None; views.len()];
        Self { cluster, topic_partitions: topic_partitions(partitions), views, refreshed_at: None, end_time, held_at }
    }

    /// Fails only if no partition has an answer, so that one partition's trouble does not delay its neighbours. With
    /// `positions`, nothing cached is used, and their leader epochs are looked up.
    pub async fn poll(
        &mut self,
        positions: Option<&Checkpoint>,
        retries: u32,
        backoff: Duration,
    ) -> Result<Vec<PartitionView>> {
        let mut retries_left = retries;
        loop {
            let is_fresh = self.refreshed_at.is_some_and(|at| at.elapsed() < BOUNDS_LIFETIME);
            // These answers may prove a loss, or fix where a job that is catching up ends.
            let is_decisive = positions.is_some() || self.views.iter().any(|view| view.offsets.is_err());
            if is_fresh && !is_decisive {
                self.ask_ends().await;
            } else {
                self.refresh(is_decisive).await;
            }
            self.find_end_time().await;
            let mut views = self.views.clone();
            if let Some(positions) = positions {
                self.find_epoch_ends(&mut views, positions).await;
            }
            match views.iter().map(|view| view.offsets.as_ref().err()).collect::<Option<Vec<_>>>().as_deref() {
                Some([error, ..]) if retries_left == 0 || !error.kind.is_transient() => {
                    return Err(Error::clone(error));
                }
                Some([_, ..]) => retries_left -= 1,
                _ => return Ok(views),
            }
            // `offset_backoff` is a fixed wait.
            tokio::time::sleep(backoff).await;
        }
    }

    /// The one request on a batch's path.
    async fn ask_ends(&mut self) {
        let ends = self.cluster.offsets(&self.topic_partitions, OffsetQuery::End).await;
        for (view, end) in self.views.iter_mut().zip(ends) {
            let Ok(old) = view.offsets else { continue };
            view.offsets = end.map(|end| consistent(old.earliest, end.offset, old.high_watermark));
            if view.offsets != Ok(old) {
                view.open_transaction = None;
            }
        }
    }

    async fn ask(
        &self,
        partitions: &[TopicPartition],
        query: OffsetQuery,
        is_decisive: bool,
    ) -> Vec<Result<FoundOffset>> {
        match is_decisive {
            true => self.cluster.confirmed_offsets(partitions, query).await,
            false => self.cluster.offsets(partitions, query).await,
        }
    }

    async fn refresh(&mut self, is_decisive: bool) {
        let began = Instant::now();
        let ask = |query| self.ask(&self.topic_partitions, query, is_decisive);
        let (earliest, ends, high_watermarks) =
            tokio::join!(ask(OffsetQuery::Earliest), ask(OffsetQuery::End), ask(OffsetQuery::HighWatermark));
        let answers = earliest.into_iter().zip(ends).zip(high_watermarks);
        let mut held = Vec::new();
        for (index, ((earliest, end), high_watermark)) in answers.enumerate() {
            let offsets = end.and_then(|end| Ok(consistent(earliest?.offset, end.offset, high_watermark?.offset)));
            let held_at = offsets.as_ref().ok().filter(|found| found.end < found.high_watermark).map(|found| found.end);
            // Transactions that commit promptly move `end` between two refreshes, and are not worth naming.
            if std::mem::replace(&mut self.held_at[index], held_at) == held_at {
                held.extend(held_at.map(|end| (index, end)));
            }
            (self.views[index].offsets, self.views[index].open_transaction) = (offsets, None);
        }
        self.refreshed_at = Some(began);
        if !held.is_empty() {
            self.name_transactions(&held).await;
        }
    }

    async fn name_transactions(&mut self, held: &[(usize, Offset)]) {
        let asked: Vec<_> = held.iter().map(|&(index, _)| self.topic_partitions[index].clone()).collect();
        for (&(index, end), found) in held.iter().zip(self.cluster.open_transactions(&asked).await) {
            self.views[index].open_transaction = Some(match found {
                Ok(Some(open)) => {
                    let quiet = open.last_write.map(|time| Timestamp::now().since(time).as_secs());
                    let quiet = quiet.map(|seconds| format!(", last write {seconds}s ago")).unwrap_or_default();
                    format!("producer {}, open since offset {}{quiet}", open.producer_id, open.first_offset)
                }
                Ok(None) | Err(_) => format!("an unknown producer, open since offset {end}"),
            });
        }
    }

    /// A partition ends at its first record of that time or later, or, once the time has come, where it then stands.
    async fn find_end_time(&mut self) {
        let Some(time) = self.end_time else { return };
        let is_open = |index: &usize| self.views[*index].stop_at.is_none() && self.views[*index].offsets.is_ok();
        let open: Vec<usize> = (0..self.views.len()).filter(is_open).collect();
        if open.is_empty() {
            return;
        }
        let has_come = Timestamp::now() >= time;
        let asked: Vec<_> = open.iter().map(|&index| self.topic_partitions[index].clone()).collect();
        for (index, found) in open.into_iter().zip(self.ask(&asked, OffsetQuery::Time(time), has_come).await) {
            let view = &mut self.views[index];
            match (found, &view.offsets) {
                (Ok(found), Ok(offsets)) if has_come || found.offset < offsets.end => view.stop_at = Some(found.offset),
                (Ok(_), _) => {}
                (Err(error), _) => view.offsets = Err(error),
            }
        }
    }

    async fn find_epoch_ends(&self, views: &mut [PartitionView], positions: &Checkpoint) {
        let epoch_of = |view: &PartitionView| {
            let position = positions.position(&view.partition)?;
            let is_recreated = position.topic_id.zip(view.topic_id).is_some_and(|(was, is)| was != is);
            position.leader_epoch.filter(|_| view.offsets.is_ok() && !is_recreated)
        };
        let known: Vec<(usize, i32)> =
            (0..views.len()).filter_map(|index| Some((index, epoch_of(&views[index])?))).collect();
        if known.is_empty() {
            return;
        }
        let asked: Vec<_> = known.iter().map(|&(index, epoch)| (self.topic_partitions[index].clone(), epoch)).collect();
        for ((index, epoch), end) in known.into_iter().zip(self.cluster.end_of_epoch(&asked).await) {
            match end {
                Ok(end) => views[index].epoch_end = end.map(|end| (epoch, end)),
                Err(error) => views[index].offsets = Err(error),
            }
        }
    }
}

/// The three offsets are read at different moments, so they may cross.
fn consistent(earliest: Offset, end: Offset, high_watermark: Offset) -> LogOffsets {
    LogOffsets { earliest: earliest.min(end), end, high_watermark: high_watermark.max(end) }
}
