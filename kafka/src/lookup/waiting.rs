//! Waking on data: a fetch that each leader holds until it has something, in place of polling for offsets.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared, pending, select_all};
use kafka_protocol::messages::fetch_response::PartitionData;
use parking_lot::Mutex;
use tranche_common::{Backoff, Offset};

use super::interface::{Ends, partitions_of};
use crate::TopicPartition;
use crate::wire::{Address, Client, Fetch, PartitionFetch};

/// Without this pause, a caller would spin for as long as a partition fails.
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_millis(200));
/// The upper bound limits how long a fetch that nobody waits for any more holds a connection.
const BROKER_WAIT: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(5));

/// Gives `None` if the broker's wait has ended with nothing.
type Watch = Shared<BoxFuture<'static, Option<Ends>>>;

/// A broker cannot be told to stop waiting. So each fetch runs as a task, and the next wait takes that fetch up again
/// if the positions are the same.
pub(super) struct DataWatcher {
    client: Client,
    running: Mutex<HashMap<Address, (Vec<PartitionFetch>, Watch)>>,
}

impl DataWatcher {
    pub fn new(client: Client) -> Self {
        Self { client, running: Mutex::default() }
    }

    pub async fn wait(&self, positions: &[(TopicPartition, Offset)], max_wait: Duration) -> Ends {
        let mut lowest = BTreeMap::new();
        for (partition, offset) in positions {
            let position = lowest.entry(partition.clone()).or_insert(*offset);
            *position = (*position).min(*offset);
        }
        let positions: Vec<_> = lowest.into_iter().collect();
        let routes = self.client.routes(&partitions_of(&positions)).await;
        let has_failed = routes.iter().any(Result::is_err);
        let mut by_leader = HashMap::<Address, Vec<PartitionFetch>>::new();
        for ((partition, position), route) in positions.into_iter().zip(routes) {
            if let Ok(route) = route {
                let (topic_id, leader_epoch) = (route.topic_id, route.leader_epoch);
                let wanted =
                    PartitionFetch { partition, topic_id, leader_epoch, position, last_epoch: None, max_bytes: 1 };
                by_leader.entry(route.leader).or_default().push(wanted);
            }
        }
        self.running.lock().retain(|leader, _| by_leader.contains_key(leader));

        let max_wait = max_wait.clamp(BROKER_WAIT.0, BROKER_WAIT.1);
        let give_up = || tokio::time::sleep(BACKOFF.wait(1)).map(|()| Ends::new());
        let mut waits = vec![if has_failed { give_up().boxed() } else { pending().boxed() }];
        for (leader, requested) in &by_leader {
            waits.push(Box::pin(async move {
                loop {
                    if let Some(ends) = self.watch(leader, requested, max_wait).await {
                        return ends;
                    }
                }
            }));
        }
        select_all(waits).await.0
    }

    fn watch(&self, leader: &Address, requested: &[PartitionFetch], max_wait: Duration) -> Watch {
        let mut running = self.running.lock();
        if let Some((_, watch)) =
            running.get(leader).filter(|(asked, watch)| asked == requested && watch.peek().is_none())
        {
            return watch.clone();
        }
        let fetch = Fetch { broker: leader.clone(), rack: None, requested: requested.to_vec(), max_bytes: 1, max_wait };
        let watch = tokio::spawn(run(self.client.clone(), fetch))
            .map(|outcome| outcome.unwrap_or(Some(Ends::new())))
            .boxed()
            .shared();
        running.insert(leader.clone(), (requested.to_vec(), watch.clone()));
        watch
    }
}

async fn run(client: Client, fetch: Fetch) -> Option<Ends> {
    let began = Instant::now();
    let answers = fetch.send(&client).await;
    let answered = || {
        fetch.requested.iter().zip(answers.iter().flatten()).filter_map(|(wanted, data)| Some((wanted, data.as_ref()?)))
    };
    let end = |data: &PartitionData| {
        if client.config().read_committed { data.last_stable_offset } else { data.high_watermark }
    };
    let readable = || answered().filter(|(_, data)| data.error_code == 0);
    if readable().any(|(wanted, data)| end(data) > wanted.position.0) {
        return Some(readable().map(|(wanted, data)| (wanted.partition.clone(), Offset(end(data)))).collect());
    }
    let has_failed = answers.is_err() || answered().any(|(_, data)| data.error_code != 0);
    if has_failed {
        fetch.requested.iter().for_each(|wanted| client.forget(&wanted.partition.topic));
    }
    if has_failed || began.elapsed() < fetch.max_wait / 2 {
        tokio::time::sleep(BACKOFF.wait(1)).await;
    }
    has_failed.then(Ends::new)
}
