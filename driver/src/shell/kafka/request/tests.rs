use tokio::sync::oneshot;

use super::*;

#[tokio::test]
async fn a_silent_server_is_waited_for_once_and_its_late_answer_counts() {
    let (mut quick, mut silent) = (BackgroundRequest::default(), BackgroundRequest::default());
    let (wake, woken) = oneshot::channel();
    silent.send(async { woken.await.map_err(Error::bug) });
    quick.send(async { Ok(1) });
    wait_for_replies(vec![&mut quick, &mut silent], Duration::from_millis(10)).await;
    assert_eq!((quick.take_reply(), silent.take_reply(), silent.is_unhealthy()), (Some(1), None, true));

    quick.send(async { Ok(2) });
    silent.send(async { panic!("asked again while a question was out") });
    let waiting = wait_for_replies(vec![&mut quick, &mut silent], REPLY_TIMEOUT);
    tokio::time::timeout(REPLY_TIMEOUT / 2, waiting).await.expect("the silent one is not waited for again");
    assert_eq!(quick.take_reply(), Some(2));

    wake.send(3).unwrap();
    wait_for_replies(vec![&mut silent], REPLY_TIMEOUT).await;
    assert_eq!((silent.take_reply(), silent.is_unhealthy()), (Some(3), false));
}
