use tokio::sync::oneshot;

use super::*;

#[tokio::test]
async fn a_silent_server_is_waited_for_once_and_its_late_answer_counts() {
    let (mut quick, mut silent) = (Errand::default(), Errand::default());
    let (wake, woken) = oneshot::channel();
    silent.send(async { woken.await.map_err(Error::bug) });
    quick.send(async { Ok(1) });
    gather(vec![&mut quick, &mut silent], Duration::from_millis(10)).await;
    assert_eq!((quick.take_answer(), silent.take_answer(), silent.is_troubled()), (Some(1), None, true));

    quick.send(async { Ok(2) });
    silent.send(async { panic!("asked again while a question was out") });
    let gathering = gather(vec![&mut quick, &mut silent], BOUND);
    tokio::time::timeout(BOUND / 2, gathering).await.expect("the silent one is not waited for again");
    assert_eq!(quick.take_answer(), Some(2));

    wake.send(3).unwrap();
    gather(vec![&mut silent], BOUND).await;
    assert_eq!((silent.take_answer(), silent.is_troubled()), (Some(3), false));
}
