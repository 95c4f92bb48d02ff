//! Checkpoints that releases wrote, which every later one must open. See `tests/fixtures/README.md`.

use std::fs;
use std::path::Path;

use crate::lab::*;

const TOPIC: &str = "fixture-orders";

#[test]
fn a_checkpoint_of_each_release_carries_on_to_the_right_result() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    // The checkpoints fix the topic's name, so they need a broker that is always new.
    let kafka = Kafka::secured();
    kafka.create_topic(TOPIC, 1, &[]);
    kafka.send(TOPIC, fs::read_to_string(fixtures.join("orders.jsonl")).unwrap().lines());

    each(["0.1.0/stateless", "0.1.0/windows", "0.1.0/sessions", "0.1.0/distinct"], |name| {
        let (fixture, mut job) = (fixtures.join(name), Job::on(kafka, TOPIC));
        let in_copy = |path: &Path| job.folder.join(path.strip_prefix(&fixture).unwrap());
        let copy = files_in(&fixture).into_iter().map(|(path, bytes)| (in_copy(&path), bytes)).collect();
        restore(job.folder.path(), &copy);
        job.variables.insert("KAFKA", kafka.bootstrap().to_owned());
        // This topic has another id than the one that was stored, as a look-up by the direct client shows.
        assert!(job.call("check", &[]).succeeds().stdout.contains("recreated"));

        // librdkafka, which this setting picks, does not see topics' ids.
        job.variables.insert("ADDRESS_FAMILY", "v4".to_owned());
        let printed = job.start(&["--take-over", "--drain"]).finish().succeeds().rows();
        let expected = json_lines(&fs::read_to_string(fixture.join("expected.jsonl")).unwrap());
        assert_eq!(sorted(printed.iter().map(Value::to_string)), sorted(expected.iter().map(Value::to_string)));
    });
}
