//! A checkpoint that is lost, old, damaged, long-lived, out of space, or on S3.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tranche_testkit::{Postgres, S3, output_of, unique_name};

use crate::lab::*;

/// A job on a transactional sink, and a way to read the ids in that sink.
fn job_into(sink: &str, topic: &str) -> (Job, Box<dyn Fn() -> Vec<i64>>) {
    let job = Job::reading(topic).with_cap(4);
    if sink == "kafka" {
        let output = kafka().topic(1);
        return (job.writing(&output), Box::new(move || sorted(ids(&rows_in(kafka(), &output)))));
    }
    let (postgres, table) = (Postgres::shared(), unique_name("t"));
    let job = job.with_sink(json!({"type": "postgres", "url": postgres.url(), "table": table}));
    let read =
        move || sorted(postgres.query(&format!("SELECT id FROM {table}")).iter().map(|row| row[0].parse().unwrap()));
    (job, Box::new(read))
}

/// Oldest first.
fn journal_entries(job: &Job) -> Vec<PathBuf> {
    let is_entry = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().parse::<u64>().is_ok();
    files_in(&job.checkpoint().join("journal")).into_keys().filter(is_entry).collect()
}

#[test]
fn a_deleted_checkpoint_with_the_sink_kept_is_refused_and_a_new_job_drops_nothing() {
    each(["kafka", "postgres"], |sink| {
        let (job, written) = job_into(sink, &topic_of(1, 20));
        job.run(&[]).succeeds();
        fs::remove_dir_all(job.checkpoint()).unwrap();
        job.run(&[]).gets_refused().says(&["--new"]);
        kafka().delete_group(&job.name);
        job.run(&[]).gets_refused().says(&["--new"]);

        // The new job's batch numbers are lower than those in the old markers.
        kafka().send(&job.topic, numbered(20..25));
        let start = json!({"start": {&job.topic: {"0": 20}}});
        job.with_source(start).run(&["--new"]).succeeds();
        assert_eq!(written(), sorted(0..25));
    });
}

#[test]
fn a_rolled_back_checkpoint_with_the_sink_kept_is_refused() {
    each(["kafka", "postgres"], |sink| {
        let (job, written) = job_into(sink, &topic_of(1, 10));
        job.run(&[]).succeeds();
        let backup = files_in(&job.checkpoint());
        kafka().send(&job.topic, numbered(10..30));
        job.run(&[]).succeeds();

        restore(&job.checkpoint(), &backup);
        for flags in [&[][..], &["--new"]] {
            job.run(flags).gets_refused().says(&["checkpoint", "remedy"]);
        }
        assert_eq!(written(), sorted(0..30));
    });
}

#[test]
fn a_damaged_newest_journal_entry_is_named_and_never_stepped_over() {
    let job = Job::reading(&topic_of(1, 20)).with_cap(5);
    job.run(&[]).succeeds();
    kafka().send(&job.topic, numbered(20..25));
    let (whole, newest) = (files_in(&job.checkpoint()), journal_entries(&job).pop().unwrap());
    let bytes = &whole[&newest];
    let mut flipped = bytes.clone();
    flipped[bytes.len() / 2] ^= 1;

    for damaged in [&flipped[..], &bytes[..bytes.len() - 3], &[]] {
        fs::write(&newest, damaged).unwrap();
        let refusal = job.run(&["--new"]).exits(1).says(&[newest.file_name().unwrap().to_str().unwrap()]);
        assert!(refusal.rows().is_empty());
    }
    restore(&job.checkpoint(), &whole);
    assert_eq!(job.printed_ids(), sorted(20..25));
}

#[test]
fn stray_files_and_old_journal_entries_that_are_missing_or_damaged_do_no_harm() {
    let job = Job::reading(&topic_of(1, 20)).with_cap(4);
    job.run(&[]).succeeds();
    let entries = journal_entries(&job);
    let [.., missing, damaged, newest] = &entries[..] else { panic!("too few entries: {entries:?}") };
    fs::remove_file(missing).unwrap();
    fs::write(damaged, "garbage").unwrap();
    let next = newest.file_name().unwrap().to_str().unwrap().parse::<u64>().unwrap() + 1;
    for stray in [format!("{next:020}#1"), format!("{next:020}.tmp"), ".DS_Store".to_owned()] {
        fs::write(newest.with_file_name(stray), "half an entr").unwrap();
    }

    kafka().send(&job.topic, numbered(20..25));
    assert_eq!(job.printed_ids(), sorted(20..25));
}

#[test]
fn missing_newest_journal_entries_are_recovered_from_or_refused_but_never_repeat_output() {
    each([(1, true), (3, false)], |(missing, is_recoverable)| {
        let (job, written) = job_into("kafka", &topic_of(1, 20));
        job.run(&[]).succeeds();
        journal_entries(&job).iter().rev().take(missing).for_each(|entry| fs::remove_file(entry).unwrap());
        kafka().send(&job.topic, numbered(20..25));

        // Without only its commit, the last batch is still planned, and its markers prove that it ran.
        if is_recoverable {
            job.run(&[]).succeeds();
            assert_eq!(written(), sorted(0..25));
        } else {
            job.run(&[]).gets_refused().says(&["checkpoint"]);
            assert_eq!(written(), sorted(0..20));
        }
    });
}

/// Takes the one file under `folder` away or damages it, in each way, and has `check` and a run refuse it.
fn assert_damage_is_refused(job: &Job, folder: &str, remedy: &str) {
    let (path, bytes) = files_in(&job.checkpoint().join(folder)).pop_first().unwrap();
    let mut flipped = bytes.clone();
    flipped[bytes.len() / 4] ^= 1;
    job.call("check", &[]).succeeds();
    for damaged in [Some(&flipped[..]), Some(&bytes[..bytes.len() - 3]), None] {
        damaged.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
        for refusal in [job.call("check", &[]), job.run(&[])] {
            refusal.exits(1).says(&[path.file_name().unwrap().to_str().unwrap(), remedy]);
        }
    }
}

#[test]
fn a_missing_or_damaged_state_file_is_refused_with_remedies_that_work() {
    each([("earliest", 15), ("available", 5)], |(to, count)| {
        let job = Job::reading(&topic_of(1, 10)).with(json!({"mode": "update", "sql": "SELECT count(*) AS id FROM t"}));
        assert_eq!(job.printed_ids(), [10]);
        kafka().send(&job.topic, numbered(10..15));
        assert_damage_is_refused(&job, "state", &format!("tranche seek JOB.toml --to {to} --reset-state --yes"));
        job.call("seek", &["--to", to, "--reset-state", "--yes"]).succeeds();
        job.call("check", &[]).succeeds();
        assert_eq!(job.printed_ids(), [count]);
    });
}

#[test]
fn a_missing_or_damaged_table_version_is_refused_with_a_remedy_that_works() {
    let topic = kafka().topic(1);
    kafka().send(&topic, [r#"{"id":1}"#, "{"]);
    let sql = "SELECT t.id, count(*) AS n FROM t JOIN names ON t.id = names.id GROUP BY 1";
    let job =
        Job::reading(&topic).with(json!({"sql": sql, "mode": "update", "table": {"names": {"path": "names.csv"}}}));
    fs::write(job.folder.join("names.csv"), "id,name\n1,one\n").unwrap();
    // The bad record leaves the batch unfinished.
    job.run(&[]).exits(3);
    let job = job.with_source(json!({"on_bad_record": "skip"}));
    assert_damage_is_refused(&job, "tables", "tranche seek JOB.toml --to available --yes");
    job.call("seek", &["--to", "available", "--yes"]).succeeds();
    assert_eq!(job.run(&[]).succeeds().rows(), [json!({"id": 1, "n": 1})]);
}

#[test]
fn twenty_thousand_tiny_batches_cost_what_two_hundred_do() {
    let job = Job::reading(&topic_of(1, 200)).discarding().with_cap(1);
    // Other tests can slow any one batch or start down, but not the fastest of several.
    let measure = || {
        let batches = job.batches();
        let durations =
            batches.iter().rev().take(batches.len().min(2000)).map(|batch| batch["duration_ms"].as_f64().unwrap());
        let commit = Duration::from_secs_f64(durations.fold(f64::MAX, f64::min) / 1000.0);
        let bytes: usize = files_in(&job.checkpoint()).values().map(Vec::len).sum();
        let restart = |_| {
            let started = Instant::now();
            job.run(&[]).succeeds();
            started.elapsed()
        };
        (batches.len(), bytes, commit, (0..3).map(restart).min().unwrap())
    };
    job.run(&[]).succeeds();
    let (_, early_bytes, early_commit, early_restart) = measure();

    kafka().send(&job.topic, numbered(200..20_000));
    let mut process = job.start(&[]);
    for goal in (1000..=20_000).step_by(1000) {
        process.wait_for_status("a thousand more batches", |status| status["batch"].as_i64() >= Some(goal));
    }
    process.stop();
    let (batches, bytes, commit, restart) = measure();
    assert_eq!(batches, 20_000);
    assert!(bytes < 2 * early_bytes, "{early_bytes} bytes became {bytes}");
    assert!(commit < 3 * early_commit + Duration::from_millis(5), "a commit of {early_commit:?} became {commit:?}");
    assert!(restart < 3 * early_restart + Duration::from_secs(3), "a restart of {early_restart:?} became {restart:?}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_disk_that_fills_in_the_middle_of_a_checkpoint_file_is_waited_out() {
    let output = kafka().topic(1);
    let totals = json!({"mode": "complete", "sql": "SELECT count(*) AS id FROM t"});
    let mut job = Job::reading(&topic_of(1, 10)).writing(&output).with(totals);
    // With this signal ignored, a write past the limit on file size fails part-way, as on a full disk.
    // The log is on that disk too.
    job.launcher = ["sh", "-c", r#"trap '' XFSZ; exec "$0" "$@""#].map(str::to_owned).into();
    let (executor, mut driver) = (job.executor("e", &[]), job.driver(0, &[]));
    driver.wait_for("the first batch", |_| job.total("input_rows") == 10);

    // First the journal's write fails, and then that of the state.
    for (victim, total) in [(driver.id(), 11), (executor.id(), 12)] {
        let limit = |bytes| {
            output_of(
                std::process::Command::new("prlimit").args([format!("--pid={victim}"), format!("--fsize={bytes}:")]),
            )
        };
        limit("64");
        kafka().send(&job.topic, numbered([total]));
        let file = if victim == driver.id() { "journal" } else { "state" };
        driver.wait_for_status("the failed write to be reported", |status| {
            let report = format!("{} {}", status["summary"], status["faults"]);
            report.contains("File too large") && (file == "journal" || report.contains(file))
        });
        assert_eq!(job.offsets(), [total - 1]);
        assert_eq!(ids(&rows_in(kafka(), &output)), sorted(10..total));
        limit("unlimited");
        driver.wait_for("the batch", |_| job.total("input_rows") == total);
    }
    drop((driver, executor));

    kafka().send(&job.topic, numbered([13]));
    job.run(&[]).succeeds();
    assert_eq!(ids(&rows_in(kafka(), &output)), [10, 11, 12, 13]);
}

#[test]
fn a_checkpoint_on_s3_keeps_state_and_fences_a_replaced_driver() {
    let (s3, output) = (S3::shared(), kafka().topic(1));
    let location = s3.location();
    let settings =
        json!({"checkpoint": location, "mode": "complete", "sql": "SELECT count(*) AS n, sum(id) AS total FROM t"});
    let mut job = Job::reading(&topic_of(2, 100)).writing(&output).with(settings).unthrottled();
    job.variables.extend(s3.env());

    let mut old = job.start(&[]);
    old.wait_for("the first batch", |_| job.total("input_rows") == 100);
    old.signal(Signal::SIGSTOP);
    kafka().send(&job.topic, numbered(100..200));
    let new = job.run(&["--take-over", "--executors", "2"]).succeeds();
    old.signal(Signal::SIGCONT);
    let old = old.finish().exits(4);

    assert_eq!(rows_in(kafka(), &output), [json!({"n": 100, "total": 4950}), json!({"n": 200, "total": 19_900})]);
    assert_eq!(job.offsets(), [100, 100]);
    let objects = s3.objects(&location);
    assert!(
        ["/journal/", "/state/"].iter().all(|folder| objects.iter().any(|url| url.contains(folder))),
        "{objects:?}"
    );
    assert!(!job.checkpoint().exists() && !(old.stderr + &new.stderr).contains(S3::SECRET_KEY));
}
