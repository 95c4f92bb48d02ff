//! A driver starts from a journal that another left, or finds that the log has changed.

use tranche_common::job::{OnDataLoss, Order};
use tranche_common::{Error, LaneReport, Listing, Offset, OutputId, Rejections, SinkKind, TopicId};
use tranche_driver::core::{Goal, Setup, SinkIdentity};

use super::assert_story;
use super::script::Script;
use crate::support::{partition, set_sink, shape, sink, source, view};

fn mid_batch(ends: &[i64], change: impl FnOnce(&mut Setup)) -> Script {
    let mut script = Script::start(ends, |setup| {
        setup.min_executors = 2;
        change(setup);
    });
    script.join("a");
    script.join("b");
    script
}

fn skip_loss(setup: &mut Setup) {
    source(setup).on_data_loss = OnDataLoss::Skip;
}

#[test]
fn a_plan_resumes_as_written_with_more_input_and_fewer_executors() {
    let mut script = mid_batch(&[10, 10], |_| {});
    script.commit("0.1", OutputId::Sink);
    script.produce(0, 5);
    script.restart("", |_| {});
    script.join("c");
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn publishing_is_redone_after_a_crash() {
    let mut script = mid_batch(&[10, 10], |setup| set_sink(setup, OutputId::Sink, Some(sink(SinkKind::Staged))));
    script.sink_error = Some(Error::outage("the store is away"));
    script.finish_batch();
    script.sink_error = None;
    script.restart("", |_| {});
    assert_story!(script);
}

#[test]
fn a_rolled_back_checkpoint_or_a_missing_marker_is_refused() {
    let mut script = mid_batch(&[10, 10], |_| {});
    script.finish_batch();
    let backup = script.journal.clone();
    script.produce(0, 5);
    script.finish_batch();
    let latest = std::mem::replace(&mut script.journal, backup);
    script.restart("from a backup", |_| {});
    script.journal = latest;
    script.markers.clear();
    script.restart("after the markers were deleted", |_| {});
    assert_story!(script);
}

#[test]
fn a_rollback_shows_in_a_writer_that_the_checkpoint_never_knew() {
    let mut script = Script::start(&[0], |_| {});
    let backup = script.journal.clone();
    script.join("a");
    script.produce(0, 5);
    script.finish_batch();
    script.produce(0, 5);
    script.finish_batch();
    script.journal = backup;
    script.restart("from a backup", |_| {});
    script.join("a");
    assert_story!(script);
}

#[test]
fn expired_input_stops_the_job_or_is_skipped() {
    let mut script = Script::start(&[100], |_| {});
    script.join("a");
    script.finish_batch();
    script.kafka[0] = view(partition(0), 150, 200);
    script.restart("after [0, 150) has expired", |_| {});
    script.restart("with on_data_loss = skip", skip_loss);
    script.join("a");
    assert_eq!(script.status().totals.lost_records, 50);
    assert_story!(script);
}

#[test]
fn a_job_that_skips_losses_outlasts_any_run_of_them_but_not_one_that_no_poll_shows() {
    for is_shown in [true, false] {
        let mut script = Script::start(&[100], skip_loss);
        script.join("a");
        let mut losses = 0;
        while losses < 8 && script.has_orders() {
            losses += 1;
            script.log(0).earliest.0 += i64::from(is_shown);
            script.fail("0.0", Error::lost_input("it has expired"));
            script.wait(100);
        }
        let expected = if is_shown { (8, 8, true) } else { (4, 0, false) };
        assert_eq!((losses, script.status().totals.lost_records, script.has_orders()), expected);
    }
}

#[test]
fn a_recreated_topic_is_noticed_by_its_id() {
    let mut script = mid_batch(&[10, 10], |_| {});
    script.finish_batch();
    script.kafka = vec![view(partition(0), 0, 50)];
    script.kafka[0].topic_id = Some(TopicId(uuid::Uuid::from_u128(99)));
    script.restart("after the topic was recreated with one partition", |_| {});
    script.restart("with on_data_loss = skip", skip_loss);
    script.join("a");
    assert_story!(script);
}

#[test]
fn a_rewritten_log_is_noticed_by_its_leader_epoch() {
    let mut script = Script::start(&[10], |_| {});
    script.join("a");
    script.finish_batch();
    script.kafka[0] = view(partition(0), 0, 20);
    script.kafka[0].epoch_end = Some((0, Offset(7)));
    script.restart("after a new leader kept only [0, 7)", |_| {});
    assert_story!(script);
}

#[test]
fn a_deleted_topic_is_lost_input() {
    let mut script = Script::start(&[0], |_| {});
    script.join("a");
    script.say("the topic is deleted");
    script.kafka.clear();
    script.wait(5_000);
    script.show_status();
    script.wait(10_000);
    assert_story!(script);
}

#[test]
fn settling_keeps_committed_pieces_and_dead_letters() {
    let mut script = mid_batch(&[100], |setup| {
        setup.settings.order = Order::None;
        setup.settings.schedule.min_tasks = Some(2);
        set_sink(setup, OutputId::DeadLetter, Some(sink(SinkKind::Transactional)));
        skip_loss(setup);
    });
    script.commit("0.0", OutputId::DeadLetter);
    script.finish("0.1");
    script.kafka[0] = view(partition(0), 10, 120);
    script.fail("0.0", Error::lost_input("offset 0 has expired"));
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn a_half_committed_shuffle_is_carried_over_without_its_finished_lane() {
    let mut script = mid_batch(&[10, 10], |setup| setup.definition.shape = shape(2, true));
    script.commit("1.1", OutputId::Sink);
    script.log(0).earliest = Offset(4);
    script.restart("after [0, 4) of p0 has expired", skip_loss);
    script.join("c");
    script.fail("0.0", Error::lost_input("offset 0 has expired"));
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn letters_made_after_a_shuffle_are_not_written_again_by_a_settled_batch() {
    let mut script = mid_batch(&[10, 10], |setup| {
        setup.definition.shape = shape(2, false);
        set_sink(setup, OutputId::DeadLetter, Some(sink(SinkKind::Transactional)));
    });
    script.commit("1.1", OutputId::DeadLetter);
    script.restart("with a lower max_batch_records", |setup| setup.settings.rate.max_batch_records = Some(4));
    script.join("c");
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn seek_settles_what_is_pending() {
    let mut script = mid_batch(&[10, 10], |_| {});
    script.commit("0.1", OutputId::Sink);
    script.restart("to seek", |setup| setup.goal = Goal::Settled);
    assert_story!(script);
}

#[test]
fn seek_gives_up_half_a_shuffle_only_with_reset_state() {
    let mut script = mid_batch(&[10, 10], |setup| setup.definition.shape = shape(2, false));
    script.commit("1.1", OutputId::Sink);
    script.restart("to seek", |setup| setup.goal = Goal::Settled);
    script.restart("to seek, with on_data_loss = skip", skip_loss);
    script.restart("to seek, with --reset-state", |setup| setup.reset_state = true);
    assert_story!(script);
}

fn change_sql(setup: &mut Setup) {
    setup.definition.sql = "SELECT id FROM t".to_owned();
    setup.assigns_earlier_sql = true;
}

#[test]
fn an_unfinished_batch_ends_under_its_own_sql() {
    let mut script = mid_batch(&[10, 10], |_| {});
    script.produce(0, 5);
    script.restart("with other SQL", change_sql);
    script.join("c");
    assert_eq!(script.journal.as_ref().unwrap().definition.sql, "SELECT * FROM t");
    script.finish_batch();
    assert_eq!(script.journal.as_ref().unwrap().definition.sql, "SELECT id FROM t");
    assert_story!(script);
}

#[test]
fn a_batch_that_its_own_sql_cannot_finish_is_settled() {
    let mut script = mid_batch(&[10, 10], |_| {});
    script.restart("with other SQL", change_sql);
    script.join("c");
    script.finish("0.0");
    script.fail("0.1", Error::bad_record("division by zero"));
    assert_story!(script);
}

/// Lane 1 has committed after a shuffle, and the rest of the batch fails under the SQL that it began with.
fn failing_after_an_edit(edit: impl FnOnce(&mut Setup)) -> Script {
    let mut script = mid_batch(&[10, 10], |setup| {
        setup.definition.shape = shape(2, true);
        skip_loss(setup);
    });
    script.commit("1.1", OutputId::Sink);
    script.restart("with other SQL", |setup| {
        change_sql(setup);
        edit(setup);
    });
    script.join("c");
    script.fail("1.0", Error::bad_record("division by zero"));
    script
}

#[test]
fn mended_sql_finishes_half_a_shuffle() {
    let mut script = failing_after_an_edit(|_| {});
    assert_eq!(script.journal.as_ref().unwrap().definition.sql, "SELECT id FROM t");
    script.finish_batch();
    assert_eq!(script.status().totals.lost_records, 0);
    assert_story!(script);
}

#[test]
fn sql_with_other_keys_neither_finishes_nor_gives_up_half_a_shuffle() {
    let script = failing_after_an_edit(|setup| {
        setup.definition.shape.stages[1].state.as_mut().unwrap().keys = vec!["other".to_owned()];
        setup.reset_state = true;
    });
    assert!(script.journal.as_ref().unwrap().losses.is_empty());
    assert_story!(script);
}

#[test]
fn a_release_that_plans_to_another_fingerprint_finishes_half_a_shuffle() {
    let mut script = mid_batch(&[10, 10], |setup| setup.definition.shape = shape(2, true));
    script.commit("1.1", OutputId::Sink);
    script.restart("of a later release", |setup| setup.definition.shape.fingerprint += 1);
    script.join("c");
    script.finish_batch();
    assert_eq!(script.progress.iter().map(|batch| (batch.batch.0, batch.input_rows)).collect::<Vec<_>>(), [(1, 20)]);
}

#[test]
fn a_seek_hands_the_listed_letters_on_to_later_batches() {
    let mut script = mid_batch(&[10, 10], |setup| {
        setup.definition.shape = shape(2, false);
        set_sink(setup, OutputId::DeadLetter, Some(sink(SinkKind::Transactional)));
    });
    let mut rejections = Rejections::default();
    rejections.of_partition(&partition(0)).bad.insert(Offset(3));
    script.rejections = Some(rejections);
    script.commit("0.0", OutputId::DeadLetter);
    script.rejections = Some(Rejections { rows: vec![77], ..Rejections::default() });
    script.commit("1.1", OutputId::DeadLetter);
    script.restart("to seek", |setup| setup.goal = Goal::Settled);
    let is_sealed =
        |report: &LaneReport| matches!(report.output(OutputId::DeadLetter).listing, Some(Listing::Sealed(_)));
    assert!(script.markers.values().filter_map(|marker| marker.report.as_ref()).all(is_sealed));
    script.restart("to run in smaller batches", |setup| {
        setup.goal = Goal::Stopped;
        setup.settings.rate.max_batch_records = Some(10);
    });
    script.join("c");
    script.finish_batch();
    script.finish_batch();
    script.produce(0, 1);
    assert_story!(script);
}

#[test]
fn a_batch_above_a_lowered_limit_is_settled() {
    let mut script = mid_batch(&[10, 10], |_| {});
    script.restart("with max_batch_records = 4", |setup| setup.settings.rate.max_batch_records = Some(4));
    script.join("c");
    assert_story!(script);
}

#[test]
fn a_change_of_sink_waits_for_the_batch() {
    let other = SinkIdentity { kind: SinkKind::Transactional, digest: 2 };
    let mut script = mid_batch(&[10, 10], |_| {});
    script.restart("with another sink", |setup| set_sink(setup, OutputId::Sink, Some(other)));
    script.restart("with the first sink, and one for dead letters", |setup| {
        set_sink(setup, OutputId::Sink, Some(sink(SinkKind::Transactional)));
        set_sink(setup, OutputId::DeadLetter, Some(other));
    });
    script.join("c");
    script.finish_batch();
    script.markers.clear();
    script.restart("with another sink", |setup| set_sink(setup, OutputId::Sink, Some(other)));
    assert_story!(script);
}

#[test]
fn the_state_of_an_unfinished_first_batch_is_not_dropped_unasked() {
    let mut script = mid_batch(&[10, 10], |setup| setup.definition.shape = shape(2, true));
    script.restart("with another key", |setup| {
        change_sql(setup);
        setup.definition.shape.stages[1].state.as_mut().unwrap().keys = vec!["other".to_owned()];
    });
    assert_story!(script);
}

#[test]
fn staged_dead_letters_cannot_move_while_a_marker_may_name_them() {
    let mut script = mid_batch(&[10, 10], |setup| set_sink(setup, OutputId::DeadLetter, Some(sink(SinkKind::Staged))));
    script.restart("with no sink for dead letters", |setup| set_sink(setup, OutputId::DeadLetter, None));
    assert_story!(script);
}

#[test]
fn a_first_epoch_checks_the_markers_of_a_job_that_it_did_not_create() {
    let script = mid_batch(&[10, 10], |setup| setup.has_created_job = false);
    assert_story!(script);
}
