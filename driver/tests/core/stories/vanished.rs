//! Staged files that are gone before they are published.

use tranche_common::{Error, OutputId, SinkKind};
use tranche_driver::core::Goal;

use super::assert_story;
use super::script::Script;
use crate::support::{set_sink, sink};

#[test]
fn vanished_files_stop_every_run_until_a_seek_has_journaled_the_loss() {
    let mut script = Script::start(&[10, 10], |setup| {
        set_sink(setup, OutputId::Sink, Some(sink(SinkKind::Staged)));
        setup.min_executors = 2;
    });
    script.join("a");
    script.join("b");
    script.sink_error = Some(Error::outage("the store is away"));
    script.finish_batch();
    script.sink_error = None;
    script.vanished = script.journal.as_ref().unwrap().output(OutputId::Sink).to_publish[..1].to_vec();
    script.restart("after a staged file was deleted", |_| {});
    script.restart("", |_| {});
    script.restart("to seek", |setup| setup.goal = Goal::Settled);
    script.restart("", |setup| setup.goal = Goal::Stopped);
    assert_eq!(script.status().totals.lost_records, 1);
    assert_story!(script);
}
