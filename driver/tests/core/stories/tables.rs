//! Batches, while a joined table is slow to load or fails to.

use std::time::Duration;

use tranche_common::{Error, Result};
use tranche_driver::core::Event;

use super::assert_story;
use super::script::Script;

/// The first version is loaded, and is good for 10 s.
fn joining() -> Script {
    let mut script = Script::start(&[0], |setup| {
        setup.settings.tables.insert("names".to_owned(), Some(Duration::from_secs(10)));
    });
    script.join("a");
    script.holds_tables = true;
    script
}

fn end_load(script: &mut Script, result: Result<&str>) {
    let what = if result.is_ok() { "the load ends" } else { "the load fails" };
    script.tell(what, Event::TableLoaded { name: "names".to_owned(), result: result.map(str::to_owned) });
}

#[test]
fn a_flowing_stream_does_not_wait_for_a_refresh() {
    let mut script = joining();
    script.wait(10_000);
    script.produce(0, 1);
    script.finish_batch();
    script.wait(10_000);
    script.show_status();
    script.produce(0, 1);
    end_load(&mut script, Ok("second"));
    script.show_status();
    script.produce(0, 1);
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn after_an_idle_spell_a_batch_waits_a_moment_for_a_refresh() {
    let mut script = joining();
    script.wait(60_000);
    script.produce(0, 1);
    script.wait(500);
    end_load(&mut script, Ok("second"));
    script.finish_batch();
    script.wait(60_000);
    script.produce(0, 1);
    script.wait(2_000);
    script.show_status();
    script.finish_batch();
    end_load(&mut script, Err(Error::outage("the database is away")));
    script.show_status();
    assert_story!(script);
}

#[test]
fn a_slow_first_load_is_waited_for_and_named() {
    let mut script = joining();
    script.restart("", |_| {});
    script.join("a");
    script.produce(0, 1);
    script.wait(10_000);
    script.show_status();
    end_load(&mut script, Ok("first"));
    assert_story!(script);
}
