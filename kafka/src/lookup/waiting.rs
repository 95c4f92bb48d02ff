//! Waking on data: a fetch that each leader holds until it has something, in place of polling for offsets.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared, pending, select_all};
use kafka_protocol::messages::fetch_response::PartitionData;
use parking_lot::Mutex;
use tranche_common::Offset;

use super::partitions_of;
use crate::TopicPartition;
use crate::wire::{Address, Ask, Client, Fetch};

/// Without this pause, a caller would spin for as long as a partition is in trouble.
const TROUBLE_PAUSE: Duration = Duration::from_millis(200);
/// The upper bound limits how long a fetch that nobody waits for any more holds a connection.
const BROKER_WAIT: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(5));

/// Tells whether a look is worthwhile.
type Watch = Shared<BoxFuture<'static, bool>>;

/// A broker cannot be told to stop waiting. So each fetch runs as a task, and the next wait takes it up again if it is
/// about the same positions.
pub(super) struct Watches {
    client: Client,
    running: Mutex<HashMap<Address, (Vec<Ask>, Watch)>>,
}

impl Watches {
    pub fn new(client: Client) -> Self {
        Self { client, running: Mutex::default() }
    }

    pub async fn wait(&self, positions: &[(TopicPartition, Offset)], max_wait: Duration) {
        let mut lowest = BTreeMap::new();
        for (partition, offset) in positions {
            let position = lowest.entry(partition.clone()).or_insert(*offset);
            *position = (*position).min(*offset);
        }
        let positions: Vec<_> = lowest.into_iter().collect();
        let routes = self.client.routes(&partitions_of(&positions)).await;
        let is_troubled = routes.iter().any(Result::is_err);
        let mut by_leader = HashMap::<Address, Vec<Ask>>::new();
        for ((partition, position), route) in positions.into_iter().zip(routes) {
            if let Ok(route) = route {
                let (topic_id, leader_epoch) = (route.topic_id, route.leader_epoch);
                let ask = Ask { partition, topic_id, leader_epoch, position, last_epoch: None, max_bytes: 1 };
                by_leader.entry(route.leader).or_default().push(ask);
            }
        }
        self.running.lock().retain(|leader, _| by_leader.contains_key(leader));

        let max_wait = max_wait.clamp(BROKER_WAIT.0, BROKER_WAIT.1);
        let mut waits = vec![if is_troubled { tokio::time::sleep(TROUBLE_PAUSE).boxed() } else { pending().boxed() }];
        for (leader, asks) in &by_leader {
            waits.push(async move { while !self.watch(leader, asks, max_wait).await {} }.boxed());
        }
        select_all(waits).await;
    }

    fn watch(&self, leader: &Address, asks: &[Ask], max_wait: Duration) -> Watch {
        let mut running = self.running.lock();
        if let Some((_, watch)) = running.get(leader).filter(|(asked, watch)| asked == asks && watch.peek().is_none()) {
            return watch.clone();
        }
        let fetch = Fetch { leader: leader.clone(), asks: asks.to_vec(), max_bytes: 1, max_wait };
        let watch =
            tokio::spawn(run(self.client.clone(), fetch)).map(|outcome| outcome.unwrap_or(true)).boxed().shared();
        running.insert(leader.clone(), (asks.to_vec(), watch.clone()));
        watch
    }
}

async fn run(client: Client, fetch: Fetch) -> bool {
    let began = Instant::now();
    let answers = fetch.send(&client).await;
    let answered =
        || fetch.asks.iter().zip(answers.iter().flatten()).filter_map(|(ask, data)| Some((ask, data.as_ref()?)));
    let end = |data: &PartitionData| {
        if client.config().read_committed { data.last_stable_offset } else { data.high_watermark }
    };
    if answered().any(|(ask, data)| data.error_code == 0 && end(data) > ask.position.0) {
        return true;
    }
    let is_troubled = answers.is_err() || answered().any(|(_, data)| data.error_code != 0);
    if is_troubled {
        fetch.asks.iter().for_each(|ask| client.forget(&ask.partition.topic));
    }
    if is_troubled || began.elapsed() < fetch.max_wait / 2 {
        tokio::time::sleep(TROUBLE_PAUSE).await;
    }
    is_troubled
}
