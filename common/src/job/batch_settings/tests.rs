use std::path::Path;
use std::time::Duration;

use super::*;
use crate::job::{Mode, OnBadRecord, UncheckedConnectors};

fn spec(top: &str, sources: &str) -> JobSpec {
    let fixed = "name = 'j'\ncheckpoint = 'c'\nsql = 'now'\nkafka.'bootstrap.servers' = 'b:1'\nsink.type = 'discard'";
    JobSpec::from_text(format!("{fixed}\n{top}\n{sources}"), Path::new("/jobs"))
}

#[test]
fn a_job_is_made_again_as_it_was_but_for_secrets_and_the_way_past_a_bad_record() {
    let was = spec(
        "mode = 'update'\nstate_ttl = '${UNSET_TTL:-7d}'\ntable.n = { url = 'postgres://u:hush@h/d', query = 'q', schema = 'n INT' }",
        "source.a = { topics = ['a'], format = 'json', schema = '\"$${id}\" INT', kafka.'sasl.password' = 'hush' }
             source.b = { topics = ['b'] }",
    );
    let settings = BatchSettings::of(&was, &was.parse(&UncheckedConnectors).unwrap()).unwrap();
    assert!(!format!("{settings:?}").contains("hush"), "{settings:?}");

    let is =
        spec("", "source.a = { topics = ['c'], start.c.0 = 5, on_bad_record = 'skip', kafka.'sasl.password' = 'new' }");
    let job = is.as_it_was("then", Some(&settings), &BTreeMap::new()).unwrap().parse(&UncheckedConnectors).unwrap();
    assert_eq!(
        (&*job.sql, job.mode_of(crate::OutputId::Sink), job.state_ttl),
        ("then", Mode::Update, Some(Duration::from_secs(7 * 86_400)))
    );
    let (a, b) = (&job.sources["a"], &job.sources["b"]);
    assert_eq!((a.value.schema.as_deref(), a.on_bad_record), (Some("\"${id}\" INT"), OnBadRecord::Skip));
    assert!(a.subscription.includes_topic("a") && b.subscription.includes_topic("b"));
    assert_eq!((&*a.kafka.0["sasl.password"], job.tables["n"].schema.as_deref()), ("new", Some("n INT")));

    let without_a = spec("", "source.b = { topics = ['b'] }");
    assert_eq!(without_a.as_it_was("then", Some(&settings), &BTreeMap::new()), None);
}
