//! What the files and Delta sinks show to readers.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use tranche_testkit::S3;

use crate::lab::*;

const SINKS: [&str; 2] = ["files", "delta"];

fn writing(topic: &str, sink: &str) -> Job {
    Job::reading(topic).with_sink(json!({"type": sink, "path": "out"}))
}

/// What the glob `**/part-*.parquet` finds. It is also what the log names, where there is one.
fn data_files(out: &Path) -> Vec<PathBuf> {
    let files = files_in(out);
    let ends = |path: &Path, ending: &str| path.to_str().unwrap().ends_with(ending);
    let is_data = |path: &&PathBuf| ends(path, ".parquet") && !ends(path, ".checkpoint.parquet");
    let found: Vec<PathBuf> = files.keys().filter(is_data).cloned().collect();
    if out.join("_delta_log").exists() {
        let commits = files.iter().filter(|(path, _)| ends(path, ".json"));
        let actions = commits.flat_map(|(_, bytes)| json_lines(str::from_utf8(bytes).unwrap()));
        assert_eq!(sorted(actions.filter_map(|action| Some(out.join(action["add"]["path"].as_str()?)))), found);
    }
    found
}

#[track_caller]
fn assert_holds(out: &Path, expected: impl IntoIterator<Item = i64>) {
    let mut found = Vec::new();
    for file in data_files(out) {
        let before = found.len();
        for rows in ParquetRecordBatchReader::try_new(File::open(&file).unwrap(), 8192).unwrap() {
            found.extend_from_slice(rows.unwrap()["id"].as_primitive::<Int64Type>().values());
        }
        assert!(found.len() > before, "{} is empty", file.display());
    }
    let (count, expected) = (found.len(), sorted(expected));
    assert!(sorted(found) == expected, "{count} rows, which are not the {} expected", expected.len());
}

#[test]
fn a_trickle_over_32_partitions_makes_few_files_and_silence_makes_none() {
    each(SINKS, |sink| {
        let topic = topic_of(32, 64);
        let job = writing(&topic, sink).with(json!({"sql": "SELECT id FROM t WHERE id < 128"})).unthrottled();
        let out = job.folder.join("out");
        let mut running = job.start(&["--slots", "2"]);
        running.wait_for("the first rows", |_| job.total("input_rows") == 64);
        kafka().send(&topic, numbered(64..128));
        running.wait_for("the trickle", |_| job.total("input_rows") == 128);
        assert!(data_files(&out).len() <= 2 * job.batches().len());

        let before = files_in(&out);
        kafka().send(&topic, numbered(128..160));
        running.wait_for("rows that the query drops", |_| job.total("input_rows") == 160);
        std::thread::sleep(Duration::from_secs(1));
        running.stop();
        let is_checkpoint = |path: &&PathBuf| path.to_str().unwrap().contains("checkpoint");
        let after = files_in(&out);
        assert!(after.keys().filter(|path| !is_checkpoint(path)).all(|path| before.get(path) == after.get(path)));
        assert_holds(&out, 0..128);
    });
}

/// The sink's folder is a small file system in the job's own mount namespace, which needs no privilege.
#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_publishes_nothing_partial_and_is_waited_out() {
    each(SINKS, |sink| {
        let sql = json!({"sql": "SELECT id, md5(CAST(id AS TEXT)) AS noise FROM t"});
        let mut job = writing(&topic_of(1, 10_000), sink).with(sql).unthrottled();
        let out = job.folder.join("out");
        fs::create_dir(&out).unwrap();
        let script = r#"mount -t tmpfs -o size=2m tmpfs "$0" && head -c 1950k /dev/zero > "$0/_ballast" && exec "$@""#;
        job.launcher = ["unshare", "-Urm", "sh", "-c", script, out.to_str().unwrap()].map(String::from).into();
        let mut running = job.start(&[]);
        let out = PathBuf::from(format!("/proc/{}/root{}", running.id(), out.display()));

        let is_repeated = |fault: &Value| fault.to_string().contains("No space left") && number(&fault["count"]) > 4;
        running.wait_for_status("more failures than max_attempts", |status| {
            status["faults"].as_array().unwrap().iter().any(is_repeated)
        });
        assert_holds(&out, 0..0);
        fs::remove_file(out.join("_ballast")).unwrap();
        running.wait_for("the batch", |_| job.total("output_rows") == 10_000);
        assert_holds(&out, 0..10_000);
        assert!(files_in(&out).keys().all(|path| !path.to_str().unwrap().contains(".staged")));
        running.stop();
    });
}

#[test]
fn a_checkpoint_that_was_rolled_back_or_deleted_is_refused() {
    each(SINKS, |sink| {
        let topic = topic_of(2, 10);
        let mut job = writing(&topic, sink);
        let out = job.folder.join("out");
        job.run(&[]).succeeds();
        let backup = files_in(&job.checkpoint());
        kafka().send(&topic, numbered(10..20));
        job.run(&[]).succeeds();
        kafka().send(&topic, numbered(20..30));

        // With another group each time, only the sink can tell.
        restore(&job.checkpoint(), &backup);
        job.change(json!({"group": format!("{}-2", job.name)}));
        job.run(&[]).gets_refused().says(&["holds batch", "rolled back", "--new"]);
        fs::remove_dir_all(job.checkpoint()).unwrap();
        job.change(json!({"group": format!("{}-3", job.name)}));
        job.run(&[]).gets_refused().says(&["there is no checkpoint", "--new"]);
        assert_holds(&out, 0..20);

        job.run(&["--new"]).succeeds();
        job.call("seek", &["--to", "earliest", "--yes"]).succeeds();
        job.run(&[]).succeeds();
        assert_holds(&out, (0..20).chain(0..30).chain(0..30));
    });
}

#[test]
fn a_folder_that_was_emptied_gets_only_new_rows() {
    each(SINKS, |sink| {
        let topic = topic_of(1, 10);
        let job = writing(&topic, sink);
        job.run(&[]).succeeds();
        fs::remove_dir_all(job.folder.join("out")).unwrap();
        kafka().send(&topic, numbered(10..20));
        job.run(&[]).succeeds();
        assert_holds(&job.folder.join("out"), 10..20);
    });
}

/// Kills the job with its first batch committed and not published, since a plain file stands where `blocked` should be
/// a folder. Returns the staged files there.
fn killed_before_publishing(job: &Job, blocked: &str) -> Vec<PathBuf> {
    let blocked = job.folder.join(blocked);
    fs::create_dir_all(blocked.parent().unwrap()).unwrap();
    fs::write(&blocked, "").unwrap();
    let mut running = job.start(&[]);
    wait_for("publishing to fail", || running.log().contains(blocked.to_str().unwrap()));
    running.kill();
    fs::remove_file(&blocked).unwrap();
    let files = files_in(blocked.parent().unwrap()).into_keys();
    files.filter(|path| path.extension().is_some_and(|ending| ending == "staged")).collect()
}

#[test]
fn staged_files_that_vanished_stop_the_job_until_they_are_put_back_or_given_up() {
    let cases = SINKS.into_iter().flat_map(|sink| ["put back", "available", "earliest"].map(|remedy| (sink, remedy)));
    each(cases, |(sink, remedy)| {
        let topic = topic_of(1, 10);
        let settings = json!({"sql": "SELECT id, id / 100 AS p FROM t", "sink": {"partition_by": ["p"]}});
        let job = writing(&topic, sink).with(settings);
        let [staged] = &killed_before_publishing(&job, "out/p=0")[..] else { panic!("not one staged file") };
        let (name, aside) = (staged.file_name().unwrap().to_str().unwrap(), job.folder.join("aside"));
        fs::rename(staged, &aside).unwrap();
        kafka().send(&topic, numbered(10..20));
        for stopped in [job.call("check", &[]), job.run(&[]), job.run(&[])] {
            stopped.exits(1).says(&["10 rows of batch 1", name, "--to available --yes"]);
        }

        if remedy == "put back" {
            fs::rename(aside, staged).unwrap();
        } else {
            job.call("seek", &["--to", remedy, "--yes"]).succeeds().says(&["recording a loss", name]);
        }
        job.run(&[]).succeeds();
        assert_holds(&job.folder.join("out"), if remedy == "available" { 10..20 } else { 0..20 });
        let status = job.start(&[]).ready().wait_for_status("a status", |_| true);
        let on_record = (number(&status["totals"]["lost_records"]), status["losses"].as_array().unwrap().len());
        assert_eq!(on_record, if remedy == "put back" { (0, 0) } else { (10, 1) });
    });
}

#[test]
fn staged_dead_letters_that_vanished_stop_the_job() {
    each(SINKS, |sink| {
        let topic = kafka().topic(1);
        kafka().send(&topic, [r#"{"id":0}"#, "{"]);
        let job = Job::reading(&topic).with_source(json!({"on_bad_record": "dead-letter"}));
        let job = job.with(json!({"dead_letter": {"type": sink, "path": "dead", "partition_by": ["source"]}}));
        killed_before_publishing(&job, "dead/source=t");
        fs::remove_dir_all(job.folder.join("dead/_tranche")).unwrap();
        job.run(&[]).exits(1).says(&["batch 1", "dead-letter sink", ".staged"]);
        job.call("seek", &["--to", "available", "--yes"]).succeeds();
        job.run(&[]).succeeds();
    });
}

#[test]
fn published_files_that_were_taken_away_after_a_kill_do_not_stop_the_job() {
    each(SINKS, |sink| {
        let job = writing(&topic_of(1, 10), sink);
        let mut running = job.start(&[]);
        running.wait_for("the batch", |_| job.total("output_rows") == 10);
        running.kill();
        data_files(&job.folder.join("out")).iter().for_each(|file| fs::remove_file(file).unwrap());
        job.call("check", &[]).succeeds();
        job.run(&[]).succeeds();
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_long_delta_log_is_read_with_few_open_files() {
    let mut job = writing(&topic_of(1, 10), "delta");
    job.run(&[]).succeeds();
    for version in 2..500 {
        let commit = job.folder.join(format!("out/_delta_log/{version:020}.json"));
        fs::write(commit, "{\"commitInfo\":{}}\n").unwrap();
    }
    job.launcher = ["prlimit", "--nofile=150"].map(String::from).into();
    kafka().send(&job.topic, numbered(10..20));
    let log = job.run(&["--slots", "1"]).succeeds().stderr;
    assert!(!log.contains("open files"), "{log}");
    assert_holds(&job.folder.join("out"), 0..20);
}

#[test]
fn dead_letters_go_to_files_beside_a_table() {
    let topic = kafka().topic(1);
    kafka().send(&topic, [r#"{"id":0}"#, "{", r#"{"id":1}"#]);
    let dead_letter = json!({"type": "files", "path": "dead", "format": "json", "partition_by": ["source"]});
    let job = writing(&topic, "delta").with_source(json!({"on_bad_record": "dead-letter"}));
    let job = job.with(json!({"dead_letter": dead_letter}));
    for _ in 0..2 {
        job.run(&[]).succeeds();
    }
    assert_holds(&job.folder.join("out"), 0..2);
    let files = files_in(&job.folder.join("dead/source=t"));
    let letters: Vec<_> = files.values().flat_map(|bytes| json_lines(str::from_utf8(bytes).unwrap())).collect();
    assert!(matches!(&letters[..], [letter] if letter["offset"] == 1 && letter["value"] == "ew=="), "{letters:?}");
}

#[test]
fn a_job_writes_to_s3_and_names_a_missing_bucket() {
    each(SINKS, |sink| {
        let (s3, mut job) = (S3::shared(), writing(&topic_of(1, 10), sink));
        job.variables.extend(s3.env());
        job.change(json!({"sink": {"path": "s3://no-such-bucket/out"}}));
        job.run(&[]).gets_refused().says(&["s3://no-such-bucket/out", "does not exist"]);

        let location = s3.location();
        job.change(json!({"sink": {"path": location}}));
        for _ in 0..2 {
            job.run(&[]).succeeds();
        }
        let count = |ending| s3.objects(&location).iter().filter(|object| object.ends_with(ending)).count();
        assert_eq!([".parquet", ".staged", ".json"].map(count), [1, 0, if sink == "delta" { 2 } else { 0 }]);
    });
}
