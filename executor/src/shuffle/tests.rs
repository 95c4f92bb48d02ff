use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use futures::FutureExt;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tranche_common::{
    Attempt, BatchId, Destination, Epoch, ErrorKind, ExecutorId, JobId, LaneAttempt, LaneId, MemoryBudget, ShardSet,
    ShuffleEnd, StageId,
};
use tranche_proto::transport::{Security, Token};
use tranche_query::ShuffledRows;
use tranche_testkit::PATIENCE;

use super::delivery::ShuffleInput;
use super::*;
use crate::monitor::Monitor;

const JOB: JobId = JobId(uuid::Uuid::from_u128(7));

struct Node {
    address: String,
    memory: MemoryBudget,
    inboxes: Arc<Inboxes>,
    peers: Arc<Peers>,
}

impl Node {
    async fn start(memory_limit: u64, token: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, memory) = (listener.local_addr().unwrap().to_string(), MemoryBudget::new(memory_limit));
        let (inboxes, security) = (
            Arc::new(Inboxes::new(memory.clone(), std::env::temp_dir().into())),
            Security::new(Some(Token::new(token)), None),
        );
        inboxes.reset(Some((JOB, Epoch(1))));
        tokio::spawn(serve(listener, security.clone(), inboxes.clone(), CancellationToken::new()));
        let monitor = Monitor::new(&ExecutorId(address.as_str().into()), 1, memory.clone());
        let peers = Arc::new(Peers::new(address.clone(), inboxes.clone(), security, Handle::current(), monitor));
        Self { address, memory, inboxes, peers }
    }

    async fn roomy() -> Self {
        Self::start(1 << 30, "secret").await
    }

    fn outbox(&self, lane: u32, addresses: &[&str], timeout: Duration) -> ShuffleOutbox {
        let destination = |address: &&str| Destination {
            stage: StageId(1),
            lane: LaneId(0),
            attempt: Attempt(1),
            shards: ShardSet::all(1),
            address: address.to_string(),
        };
        ShuffleOutbox::open(&self.peers, JOB, id(0, lane), &Vec::from_iter(addresses.iter().map(destination)), timeout)
    }

    /// Each part is a sequence and its numbers.
    async fn push(&self, lane: u32, to: &Node, parts: &[(u32, &[i64])]) -> tranche_common::Result<u64> {
        let mut outbox = self.outbox(lane, &[&to.address], PATIENCE);
        for &(sequence, numbers) in parts {
            outbox.send(0, 0, sequence, batch(numbers)).await?;
        }
        outbox.finish().await
    }

    fn claim(&self) -> InboxGuard {
        self.inboxes.claim(JOB, id(1, 0)).unwrap()
    }
}

fn id(stage: u32, lane: u32) -> LaneAttempt {
    LaneAttempt { epoch: Epoch(1), batch: BatchId(1), stage: StageId(stage), lane: LaneId(lane), attempt: Attempt(1) }
}

fn batch(numbers: &[i64]) -> RecordBatch {
    RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(numbers.to_vec())) as ArrayRef)]).unwrap()
}

fn numbers(received: ShuffleInput) -> Vec<i64> {
    received
        .parcels()
        .flat_map(|part| part.unwrap().1.column(0).as_primitive::<Int64Type>().values().to_vec())
        .collect()
}

#[tokio::test]
async fn one_complete_attempt_of_each_lane_is_merged_in_order() {
    let (here, there) = (Node::roomy().await, Node::roomy().await);
    assert!(there.push(5, &here, &[(0, &[1]), (2, &[5]), (0, &[2])]).await.unwrap() > 0);
    there.push(5, &here, &[(0, &[-1])]).await.unwrap();
    for node in [&here, &there] {
        let mut broken_off = node.outbox(3, &[&here.address], PATIENCE);
        broken_off.send(0, 0, 0, batch(&[-2; 1_000_000])).await.unwrap();
    }

    let mut receiving = here.claim().receive(2).boxed();
    assert!((&mut receiving).now_or_never().is_none());
    assert_eq!(here.push(3, &here, &[(1, &[3]), (2, &[4])]).await.unwrap(), 0, "local rows were encoded");
    assert_eq!(numbers(receiving.await.unwrap()), [1, 2, 3, 4, 5]);
}

#[tokio::test]
async fn a_lane_with_no_rows_is_not_dialled_and_waits_for_as_many_as_the_driver_says() {
    let (here, there) = (Node::roomy().await, Node::roomy().await);
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut outbox = there.outbox(0, &[&there.address, &silent.local_addr().unwrap().to_string()], PATIENCE);
    outbox.finish().await.unwrap();
    let mut skips = [0; 2];
    outbox.into_skipped().tally(&mut skips);
    assert_eq!(skips, [0, 1]);
    assert!(silent.accept().now_or_never().is_none());

    let mut receiving = here.claim().receive(3).boxed();
    there.push(1, &here, &[(0, &[1])]).await.unwrap();
    here.inboxes.end_shuffle(JOB, ShuffleEnd { receiver: id(1, 0), senders: 2 });
    assert!((&mut receiving).now_or_never().is_none());
    there.push(2, &here, &[(1, &[2])]).await.unwrap();
    assert_eq!(numbers(receiving.await.unwrap()), [1, 2]);
}

#[tokio::test]
async fn rows_past_the_budget_go_to_disk_in_bounded_parcels() {
    let (here, there) = (Node::start(8 << 20, "secret").await, Node::roomy().await);
    let many: Vec<i64> = (0..2_000_000).collect();
    there.push(0, &here, &[(0, &many[..1_000_000])]).await.unwrap();
    here.push(1, &here, &[(1, &many[1_000_000..])]).await.unwrap();
    assert!((1..=2 << 20).contains(&here.memory.used()), "{} bytes are held", here.memory.used());

    assert!(numbers(here.claim().receive(2).await.unwrap()) == many);
    assert_eq!(here.memory.used(), 0);
}

#[tokio::test]
async fn a_silent_destination_fails_the_push_and_starves_no_other() {
    let (here, there) = (Node::roomy().await, Node::roomy().await);
    let paused = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let paused_address = paused.local_addr().unwrap().to_string();
    let mut outbox = there.outbox(0, &[&paused_address, &here.address], Duration::from_secs(4));
    for _ in 0..20 {
        outbox.send(0, 0, 0, batch(&[0; 100_000])).await.unwrap();
        outbox.send(1, 0, 0, batch(&[7])).await.unwrap();
    }

    let error = outbox.finish().await.unwrap_err();
    assert!(error.kind == ErrorKind::Outage && error.message.contains(&paused_address), "{error}");
    assert_eq!(numbers(here.claim().receive(1).await.unwrap()), [7; 20]);
}

#[tokio::test]
async fn rows_that_nobody_wants_any_more_are_freed() {
    let (here, there) = (Node::roomy().await, Node::roomy().await);
    there.push(0, &here, &[(0, &[1])]).await.unwrap();
    assert!(here.memory.used() > 0);
    drop(here.claim());
    there.push(1, &here, &[(0, &[2; 1_000_000])]).await.unwrap();
    assert_eq!(here.memory.used(), 0);

    here.inboxes.reset(Some((JOB, Epoch(1))));
    there.push(0, &here, &[(0, &[1])]).await.unwrap();
    here.inboxes.note_order(LaneAttempt { batch: BatchId(2), ..id(0, 0) });
    there.push(1, &here, &[(0, &[2])]).await.unwrap();
    assert_eq!(here.memory.used(), 0);
}

#[tokio::test]
async fn another_token_or_epoch_is_refused() {
    let (here, there, stranger) = (Node::roomy().await, Node::roomy().await, Node::start(1 << 30, "other").await);
    assert!(stranger.push(0, &here, &[(0, &[1])]).await.unwrap_err().message.contains("TRANCHE_TOKEN"));
    here.inboxes.reset(Some((JOB, Epoch(2))));
    assert!(there.push(0, &here, &[(0, &[1])]).await.unwrap_err().message.contains("epoch 1"));
    assert_eq!(here.memory.used(), 0);
}

#[tokio::test]
async fn a_delivery_that_is_partly_on_disk_can_be_read_twice() {
    let (here, many) = (Node::start(8 << 20, "secret").await, Vec::from_iter(0..1_000_000));
    here.push(0, &here, &Vec::from_iter(many.chunks(50_000).map(|numbers| (0, numbers)))).await.unwrap();
    let received = here.claim().receive(1).await.unwrap();
    assert_eq!(received.parcels().map(|part| part.unwrap().1.num_rows()).max(), Some(50_000));
    assert!(numbers(received) == many);
}

#[tokio::test]
async fn lanes_of_one_number_in_two_stages_are_told_apart() {
    let (here, there) = (Node::roomy().await, Node::roomy().await);
    let (from, to) = ([id(1, 0), id(0, 0)], id(2, 0));
    let (shards, address) = (ShardSet::all(1), here.address.clone());
    let destinations = [Destination { stage: to.stage, lane: to.lane, attempt: to.attempt, shards, address }];
    for from in from {
        let mut outbox = ShuffleOutbox::open(&there.peers, JOB, from, &destinations, PATIENCE);
        outbox.send(0, 0, 0, batch(&[from.stage.0.into()])).await.unwrap();
        outbox.finish().await.unwrap();
    }
    let inbox = here.inboxes.claim(JOB, to).unwrap();
    assert_eq!(numbers(inbox.receive(2).await.unwrap()), [0, 1]);
}
