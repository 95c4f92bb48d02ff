use std::cell::Cell;

use super::*;

#[tokio::test]
async fn an_outage_is_named_while_it_lasts() {
    let (outages, calls) = (Outages::default(), Cell::new(0));
    let attempt = || async {
        match calls.replace(calls.get() + 1) {
            0 => Err(Error::outage("refused")),
            _ => Ok(outages.worst()),
        }
    };
    assert_eq!(
        outages.retry("the store", attempt).await.unwrap(),
        Some(("Waiting for the store: refused.".to_owned(), true))
    );
    assert!(outages.worst().is_none());
}

#[tokio::test]
async fn a_timeout_gives_the_last_cause_even_if_an_attempt_hangs() {
    let (outages, has_failed) = (Outages::default().with_timeout(Duration::from_millis(100)), Cell::new(false));
    let attempt = || async {
        if has_failed.replace(true) {
            std::future::pending::<()>().await;
        }
        Err::<(), _>(Error::outage("refused"))
    };
    let message = outages.retry("the store", attempt).await.unwrap_err().message;
    assert!(message.contains("gave up on the store") && message.contains("refused"), "{message}");
}

#[tokio::test]
async fn a_fatal_error_is_not_retried() {
    let calls = Cell::new(0);
    let attempt = || async { Err::<(), _>(Error::fatal(calls.replace(calls.get() + 1))) };
    assert_eq!(Outages::default().retry("the store", attempt).await.unwrap_err().message, "0");
}

#[tokio::test]
async fn a_wait_ends_when_its_future_is_dropped() {
    let outages = Outages::default();
    let mut waiting = Box::pin(outages.retry("the group", || async { Err::<(), _>(Error::outage("not yet")) }));
    assert!(futures::poll!(&mut waiting).is_pending() && outages.worst().is_some());
    drop(waiting);
    assert!(outages.worst().is_none());
}
