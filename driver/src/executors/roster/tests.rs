use tokio::sync::mpsc;
use tranche_proto::{ExecutorHeartbeat, Hello};

use super::*;

const FINGERPRINT: u64 = 7;

type Inbox = mpsc::UnboundedReceiver<Message>;

fn roster(executor_timeout: Duration) -> Roster {
    Roster::new(Offer { document: Bytes::new(), fingerprint: FINGERPRINT }, executor_timeout)
}

fn dial(roster: &mut Roster, id: CallId, incarnation: u64) -> Inbox {
    let (outbox, inbox) = mpsc::unbounded_channel();
    let hello = Hello { id: "e1".to_owned(), incarnation, slots: 1, ..Hello::default() };
    roster.handle(id, Call::Opened { hello, site: Default::default(), outbox });
    inbox
}

fn answer(roster: &mut Roster, id: CallId, fingerprint: u64, refusal: Option<Error>) {
    roster.handle(id, Call::Said(Heard::Prepared(Prepared { fingerprint, refusal: refusal.as_ref().map(encode) })));
}

fn beat(roster: &mut Roster, id: CallId) {
    roster.handle(id, Call::Said(Heard::Heartbeat(ExecutorHeartbeat::default())));
}

fn told(inbox: &mut Inbox) -> Vec<&'static str> {
    let name = |message| match message {
        Message::Assignment(_) => "assignment",
        Message::Dismissal(Dismissal { is_refusal: true, .. }) => "refusal",
        Message::Dismissal(_) => "dismissal",
        _ => "order",
    };
    std::iter::from_fn(|| inbox.try_recv().ok()).map(name).collect()
}

fn events(roster: &mut Roster) -> Vec<&'static str> {
    let name = |event| match event {
        Event::Joined(_) => "joined",
        Event::Executor(_, ExecutorEvent::Closed) => "closed",
        _ => "heard",
    };
    std::iter::from_fn(|| roster.poll_event()).map(name).collect()
}

#[test]
fn the_core_hears_nothing_before_joining_or_after_a_dismissal() {
    let (mut roster, id) = (roster(Duration::MAX), ExecutorId("e1".into()));
    let mut inbox = dial(&mut roster, 1, 10);
    beat(&mut roster, 1);
    answer(&mut roster, 1, FINGERPRINT, None);
    beat(&mut roster, 1);
    roster.send(&id, Message::Order, &0);
    roster.dismiss(&id, String::new());
    beat(&mut roster, 1);
    roster.handle(1, Call::Closed);
    assert_eq!(events(&mut roster), ["joined", "heard"]);
    assert_eq!(told(&mut inbox), ["assignment", "order", "dismissal"]);
}

#[test]
fn another_plan_is_refused_but_an_outage_may_dial_again() {
    let cases =
        [(8, None, "refusal"), (0, Some(Error::bad_job("")), "refusal"), (0, Some(Error::outage("")), "dismissal")];
    for (fingerprint, refusal, parting) in cases {
        let mut roster = roster(Duration::MAX);
        let mut inbox = dial(&mut roster, 1, 10);
        answer(&mut roster, 1, fingerprint, refusal);
        assert_eq!((told(&mut inbox), events(&mut roster)), (vec!["assignment", parting], vec![]));
    }
}

#[test]
fn a_process_that_dials_again_replaces_its_own_stream() {
    let mut roster = roster(Duration::MAX);
    let _old = dial(&mut roster, 1, 10);
    answer(&mut roster, 1, FINGERPRINT, None);
    let mut new = dial(&mut roster, 2, 10);
    answer(&mut roster, 2, FINGERPRINT, None);
    roster.handle(1, Call::Closed);
    assert_eq!((told(&mut new), events(&mut roster)), (vec!["assignment"], vec!["joined", "closed", "joined"]));
}

#[test]
fn a_restart_waits_for_its_predecessor_and_a_twin_is_refused() {
    for is_first_alive in [false, true] {
        let mut roster = roster(Duration::ZERO);
        let _first = dial(&mut roster, 1, 10);
        answer(&mut roster, 1, FINGERPRINT, None);
        let mut second = dial(&mut roster, 2, 11);
        beat(&mut roster, 2);
        assert!(told(&mut second).is_empty());
        if is_first_alive {
            std::thread::sleep(Duration::from_millis(1));
            beat(&mut roster, 1);
        } else {
            roster.dismiss(&ExecutorId("e1".into()), String::new());
        }
        beat(&mut roster, 2);
        assert_eq!(told(&mut second), [if is_first_alive { "refusal" } else { "assignment" }]);
    }
}

#[test]
fn new_sql_reaches_an_executor_that_is_still_preparing_the_old() {
    let mut roster = roster(Duration::MAX);
    let mut inbox = dial(&mut roster, 1, 10);
    roster.reassign(Offer { document: Bytes::new(), fingerprint: 8 });
    answer(&mut roster, 1, FINGERPRINT, None);
    answer(&mut roster, 1, 8, None);
    assert_eq!((told(&mut inbox), events(&mut roster)), (vec!["assignment", "assignment"], vec!["joined"]));
}
