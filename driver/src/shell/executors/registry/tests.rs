use tokio::sync::mpsc;
use tranche_common::{Destination, LaneAttempt, LaneInput, ShardSet};
use tranche_proto::{ExecutorHeartbeat, Hello};

use super::*;

const FINGERPRINT: u64 = 7;

type Inbox = mpsc::UnboundedReceiver<Message>;

fn registry(executor_timeout: Duration) -> ExecutorRegistry {
    ExecutorRegistry::new(EncodedAssignment { document: Bytes::new(), fingerprint: FINGERPRINT }, executor_timeout)
}

fn dial(registry: &mut ExecutorRegistry, id: StreamId, incarnation: u64) -> Inbox {
    let (outbox, inbox) = mpsc::unbounded_channel();
    let hello = Hello { id: "e1".to_owned(), incarnation, slots: 1, ..Hello::default() };
    registry.handle(id, StreamEvent::Opened { hello, site: Default::default(), outbox });
    inbox
}

fn answer(registry: &mut ExecutorRegistry, id: StreamId, fingerprint: u64, refusal: Option<Error>) {
    registry.handle(
        id,
        StreamEvent::Received(Inbound::Prepared(Prepared { fingerprint, refusal: refusal.as_ref().map(encode) })),
    );
}

fn heartbeat(registry: &mut ExecutorRegistry, id: StreamId) {
    registry.handle(id, StreamEvent::Received(Inbound::Heartbeat(ExecutorHeartbeat::default())));
}

fn sent(inbox: &mut Inbox) -> Vec<&'static str> {
    let name = |message| match message {
        Message::Assignment(_) => "assignment",
        Message::Dismissal(Dismissal { is_refusal: true, .. }) => "refusal",
        Message::Dismissal(_) => "dismissal",
        Message::Destinations(_) => "list",
        _ => "order",
    };
    std::iter::from_fn(|| inbox.try_recv().ok()).map(name).collect()
}

fn events(registry: &mut ExecutorRegistry) -> Vec<&'static str> {
    let name = |event| match event {
        Event::Joined(_) => "joined",
        Event::Executor(_, ExecutorEvent::Closed) => "closed",
        _ => "heard",
    };
    std::iter::from_fn(|| registry.poll_event()).map(name).collect()
}

#[test]
fn the_core_hears_nothing_before_joining_or_after_a_dismissal() {
    let (mut registry, id) = (registry(Duration::MAX), ExecutorId("e1".into()));
    let mut inbox = dial(&mut registry, 1, 10);
    heartbeat(&mut registry, 1);
    answer(&mut registry, 1, FINGERPRINT, None);
    heartbeat(&mut registry, 1);
    registry.send(&id, Message::Order, &0);
    registry.dismiss(&id, String::new());
    heartbeat(&mut registry, 1);
    registry.handle(1, StreamEvent::Closed);
    assert_eq!(events(&mut registry), ["joined", "heard"]);
    assert_eq!(sent(&mut inbox), ["assignment", "order", "dismissal"]);
}

#[test]
fn another_plan_is_refused_but_an_outage_may_dial_again() {
    let cases =
        [(8, None, "refusal"), (0, Some(Error::bad_job("")), "refusal"), (0, Some(Error::outage("")), "dismissal")];
    for (fingerprint, refusal, disconnect) in cases {
        let mut registry = registry(Duration::MAX);
        let mut inbox = dial(&mut registry, 1, 10);
        answer(&mut registry, 1, fingerprint, refusal);
        assert_eq!((sent(&mut inbox), events(&mut registry)), (vec!["assignment", disconnect], vec![]));
    }
}

#[test]
fn a_process_that_dials_again_replaces_its_own_stream() {
    let mut registry = registry(Duration::MAX);
    let _old = dial(&mut registry, 1, 10);
    answer(&mut registry, 1, FINGERPRINT, None);
    let mut new = dial(&mut registry, 2, 10);
    answer(&mut registry, 2, FINGERPRINT, None);
    registry.handle(1, StreamEvent::Closed);
    assert_eq!((sent(&mut new), events(&mut registry)), (vec!["assignment"], vec!["joined", "closed", "joined"]));
}

#[test]
fn a_restart_waits_for_its_predecessor_and_a_duplicate_is_refused() {
    for is_first_alive in [false, true] {
        let mut registry = registry(Duration::ZERO);
        let _first = dial(&mut registry, 1, 10);
        answer(&mut registry, 1, FINGERPRINT, None);
        let mut second = dial(&mut registry, 2, 11);
        heartbeat(&mut registry, 2);
        assert!(sent(&mut second).is_empty());
        if is_first_alive {
            std::thread::sleep(Duration::from_millis(1));
            heartbeat(&mut registry, 1);
        } else {
            registry.dismiss(&ExecutorId("e1".into()), String::new());
        }
        heartbeat(&mut registry, 2);
        assert_eq!(sent(&mut second), [if is_first_alive { "refusal" } else { "assignment" }]);
    }
}

#[test]
fn new_sql_reaches_an_executor_that_is_still_preparing_the_old() {
    let mut registry = registry(Duration::MAX);
    let mut inbox = dial(&mut registry, 1, 10);
    registry.reassign(EncodedAssignment { document: Bytes::new(), fingerprint: 8 });
    answer(&mut registry, 1, FINGERPRINT, None);
    answer(&mut registry, 1, 8, None);
    assert_eq!((sent(&mut inbox), events(&mut registry)), (vec!["assignment", "assignment"], vec!["joined"]));
}

#[test]
fn a_stream_is_sent_destinations_only_when_they_change() {
    let (mut registry, executor) = (registry(Duration::MAX), ExecutorId("e1".into()));
    let order = |addresses: &[&str]| {
        let (epoch, batch, stage, lane, attempt) = Default::default();
        let (digest, lease, clock, tables, upstream, state, is_rerun, is_early, committed_ahead) = Default::default();
        let to = |at: &&str| Destination { stage, lane, attempt, shards: ShardSet::all(1), address: at.to_string() };
        let (id, input) = (LaneAttempt { epoch, batch, stage, lane, attempt }, LaneInput::Tasks(Vec::new()));
        let destinations = addresses.iter().map(to).collect();
        LaneOrder {
            id,
            digest,
            lease,
            clock,
            tables,
            input,
            upstream,
            destinations,
            state,
            is_rerun,
            is_early,
            committed_ahead,
        }
    };
    let mut inbox = dial(&mut registry, 1, 10);
    answer(&mut registry, 1, FINGERPRINT, None);
    for addresses in [&[][..], &["a"], &["a"], &["b"], &[]] {
        registry.send_order(&executor, &order(addresses));
    }
    let expected = ["assignment", "order", "list", "order", "order", "list", "order", "list", "order"];
    assert_eq!(sent(&mut inbox), expected);

    registry.send_order(&executor, &order(&["a"]));
    let mut redialled = dial(&mut registry, 2, 10);
    answer(&mut registry, 2, FINGERPRINT, None);
    registry.send_order(&executor, &order(&["a"]));
    assert_eq!(sent(&mut redialled), ["assignment", "list", "order"]);
}
