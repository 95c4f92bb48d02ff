use clap::{Args, Command, FromArgMatches};
use tranche_common::job::{JobSpec, ReaderChoice};

use super::*;

#[test]
fn the_job_uses_the_reader_that_was_asked_for() {
    let reader_of = |flags: &[&str]| {
        let words = ["chaos", "--bootstrap", "unused:9092"].iter().chain(flags);
        let matches = ChaosArgs::augment_args(Command::new("chaos")).get_matches_from(words);
        let sink = toml! { type = "discard" };
        let text = job_file(&ChaosArgs::from_arg_matches(&matches).unwrap(), "chaos", "numbers", vec![sink]);
        tranche_connectors::parse_job(&JobSpec::from_text(text, ".".as_ref())).unwrap().schedule.reader
    };
    assert_eq!(reader_of(&[]), ReaderChoice::Direct);
    assert_eq!(reader_of(&["--reader", "rdkafka"]), ReaderChoice::Rdkafka);
}
