use super::*;
use crate::job::tests::{refusal, with};

#[test]
fn each_output_has_a_marker_topic_of_its_own() {
    let job = with("sink", "[dead_letter]\ntype = 'kafka'\ntopic = 'bad'").unwrap();
    let marker_topic = |output| job.outputs[&output].own.get::<KafkaSinkSettings>().unwrap().marker_topic.clone();
    assert_eq!(marker_topic(OutputId::Sink), "_tranche-revenue");
    assert_eq!(marker_topic(OutputId::DeadLetter), "_tranche-revenue-dead-letter");
}

#[test]
fn a_subject_is_only_for_avro() {
    let message = refusal("sink", "subject = \"s\"");
    assert!(message.contains("only for Avro") && message.contains("job.toml:"), "{message}");
}
