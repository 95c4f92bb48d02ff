//! The commands around a job, and the tutorial that is made of them.

use std::fs;

use tranche_testkit::{Scratch, free_address, output_of, unique_name};

use crate::lab::*;

fn call(words: &[&str]) -> Finished {
    Running::spawn(tranche(&[]).args(words)).finish()
}

/// The text of each fenced block in that language.
fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
fn init_prints_a_job_that_checks_previews_and_runs() {
    // Neither the keyword nor the dots and dashes may break the job's SQL.
    let topic = unique_name("select.from-");
    kafka().create_topic(&topic, 2, &[]);
    let record = |id| json!({"id": id, "Price": 0.5, "at": "2024-03-01T12:00:00Z", "a \"${b}\"": {"name": "Zoë"}});
    kafka().send(&topic, (0..9).map(|id| record(id).to_string()));
    let folder = Scratch::new("init");
    let file = folder.join("job.toml");
    fs::write(&file, call(&["init", "--bootstrap", kafka().bootstrap(), "--topic", &topic]).succeeds().stdout).unwrap();
    let file = file.to_str().unwrap();

    let checked = call(&["check", file]).succeeds().stdout;
    assert!(checked.contains("Price") && checked.contains("TIMESTAMP"), "{checked}");
    assert_eq!(call(&["preview", file, "--rows", "4"]).succeeds().stdout.matches("Zoë").count(), 4);
    assert_eq!(files_in(folder.path()).len(), 1, "check and preview wrote something");
    let printed = call(&["run", file, "--until-caught-up", "--http", &free_address()]).succeeds().stdout;
    assert_eq!(printed.matches("Zoë").count(), 9);
}

#[test]
fn init_names_a_missing_topic_or_a_refused_property_and_prints_no_password() {
    let init = ["init", "--bootstrap", kafka().bootstrap(), "--topic"];
    call(&[&init[..], &["no-such-topic"]].concat()).exits(1).says(&["no-such-topic", "does not exist"]);
    call(&[&init[..], &["t", "-X", "group.id=g"]].concat()).exits(2).says(&["group.id"]);
    let printed = call(&[&init[..], &[&kafka().topic(1), "-X", "sasl.password=hunter2"]].concat()).succeeds().stdout;
    assert!(printed.contains("${KAFKA_SASL_PASSWORD}") && !printed.contains("hunter2"), "{printed}");
}

#[test]
fn init_prints_a_job_that_gets_past_records_of_another_format() {
    let topic = kafka().topic(1);
    kafka().send(&topic, [r#"{"n":111}"#, "not json", r#"{"n":222}"#]);
    let job = Job::reading(&topic);
    let printed = call(&["init", "--bootstrap", kafka().bootstrap(), "--topic", &topic]).succeeds().says(&["skips"]);
    fs::write(job.file(), printed.stdout).unwrap();
    assert!(job.run(&[]).succeeds().stdout.contains("222"));
}

#[test]
fn preview_takes_fewer_records_when_they_are_large() {
    let topic = kafka().topic(2);
    kafka().send(&topic, vec!["x".repeat(900_000); 50]);
    let job = Job::reading(&topic).with_source(json!({"format": "text", "schema": null, "metadata": ["offset"]}));
    let job = job.with(json!({"sql": "SELECT count(*), max(_offset) FROM t", "mode": "per-batch"}));
    let printed = job.call("preview", &[]).succeeds().stdout;
    let row: Vec<i64> = printed.split('|').filter_map(|cell| cell.trim().parse().ok()).collect();
    assert!(matches!(row[..], [2..=37, 24]), "{printed}");
}

#[test]
fn an_error_cannot_steer_the_terminal() {
    let job = Job::reading("t").with(json!({"sql": "SELECT \"\u{1b}[2J\" FROM t"}));
    let refused = job.call("check", &["--offline"]).exits(2).says(&["[2J"]);
    assert!(!refused.stderr.contains('\u{1b}'));
}

#[test]
fn check_offline_reaches_no_broker_but_still_finds_mistakes() {
    let job = Job::reading("t").connecting_to(&free_address());
    assert!(job.call("check", &["--offline"]).succeeds().stdout.contains("BIGINT"));
    job.with(json!({"sql": "SELECT nope FROM t"})).call("check", &["--offline"]).exits(2).says(&["nope"]);
}

#[test]
fn check_reads_a_joined_table_whose_schema_is_given() {
    let table = json!({"names": {"path": "names.csv", "schema": "id BIGINT, name TEXT"}});
    let sql = "SELECT name FROM t JOIN names ON t.id = names.id";
    let job = Job::reading(&kafka().topic(1)).with(json!({"sql": sql, "table": table}));
    job.call("check", &["--offline"]).succeeds();
    job.call("check", &[]).exits(2).says(&["table names", "names.csv"]);
    fs::write(job.folder.join("names.csv"), "id,name\nseven,Zoë\n").unwrap();
    job.call("check", &[]).exits(2).says(&["table names", "seven"]);
    fs::write(job.folder.join("names.csv"), "id,name\n7,Zoë\n").unwrap();
    job.call("check", &[]).succeeds();
}

#[test]
fn preview_closes_windows_and_leaves_the_sink_alone() {
    let (topic, out) = (kafka().topic(1), kafka().topic(1));
    kafka().send(&topic, [r#"{"ts":1000}"#, r#"{"ts":2000}"#, r#"{"ts":3000}"#]);
    let sql = "SELECT count(*) * 1111 AS n FROM tumble(t, ts, INTERVAL '1 hour') GROUP BY window_start, window_end";
    let source = json!({"schema": "ts TIMESTAMP", "event_time": "ts"});
    let job = Job::reading(&topic).writing(&out).with_source(source).with(json!({"sql": sql}));
    assert!(job.call("preview", &[]).succeeds().stdout.contains("3333"));
    assert_eq!(kafka().end_offsets(&out), [0]);
    assert!(!job.checkpoint().exists());
}

#[test]
fn status_and_metrics_tell_what_the_job_has_done_and_waits_for() {
    let job = Job::reading(&topic_of(2, 100)).discarding();
    let mut driver = job.driver(0, &[]).ready();
    let address = driver.http.clone();
    let status = |flags: &[&str]| call(&[&["status", "--http", &address], flags].concat()).succeeds().stdout;
    driver.wait_for_status("a wait for executors", |status| status["health"] == "waiting");
    assert!(status(&[]).lines().next().unwrap().contains("executor"));

    let executor = job.executor("e\"1", &[]);
    driver.wait_for_status("the input", |status| status["totals"]["input_rows"] == 100 && status["lag_records"] == 0);
    let text = status(&[]);
    assert!([&job.topic, "e\"1", "100 rows in"].iter().all(|part| text.contains(part)), "{text}");
    let all: Value = serde_json::from_str(&status(&["--json"])).unwrap();
    assert_eq!(all["batches"].as_array().unwrap().last().unwrap()["batch"], all["batch"]);

    let metrics = driver.get("/metrics").unwrap() + &executor.get("/metrics").unwrap();
    for line in [
        format!("tranche_input_rows_total{{name=\"{}\"}} 100.0", job.name),
        format!(
            "tranche_lag_records{{name=\"{}\",source=\"t\",topic=\"{}\",partition=\"1\"}} 0.0",
            job.name, job.topic
        ),
        r#"tranche_executor_input_rows_total{executor="e\"1"} 100.0"#.to_owned(),
    ] {
        assert!(metrics.lines().any(|served| served == line), "{line} is not in\n{metrics}");
    }
    for sample in metrics.lines().filter(|line| !line.starts_with('#')) {
        let name = sample.split('{').next().unwrap();
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        assert!(metrics.contains(&format!("# TYPE {name} {kind}\n")), "{name} has no type in\n{metrics}");
    }
    driver.kill();
    call(&["status", "--http", &address]).exits(1).says(&["no driver answers", &address]);
}

#[test]
fn a_driver_that_has_not_got_the_job_is_not_counted_as_active() {
    let job = Job::reading("t").connecting_to(&free_address());
    let mut driver = job.driver(0, &[]);
    driver.wait_for_status("the job's name", |status| status["name"] == job.name);
    let metrics = driver.get("/metrics").unwrap();
    assert!(metrics.contains(&format!("tranche_driver_active{{name=\"{}\"}} 0", job.name)), "{metrics}");
}

#[test]
fn a_job_starts_where_spark_committed() {
    let job = Job::reading(&topic_of(3, 30));
    let spark = Scratch::new("spark");
    let offsets = |next: i64| format!("v1\n{{}}\n{}", json!({&job.topic: {"0": next, "1": next}}));
    for (name, text) in [
        ("commits/1", "v1".into()),
        ("offsets/1", offsets(8)),
        ("offsets/2", offsets(9)),
        ("state/0/1.delta", String::new()),
    ] {
        fs::create_dir_all(spark.join(name).parent().unwrap()).unwrap();
        fs::write(spark.join(name), text).unwrap();
    }
    let folder = spark.path().to_str().unwrap();
    job.call("import-spark", &[folder]).exits(2).says(&["--reset-state"]);
    assert!(job.call("import-spark", &[folder, "--reset-state"]).succeeds().stdout.contains("began batch 2"));
    assert_eq!(sorted(job.printed_ids()), sorted((0..30).filter(|id| id % 3 == 2 || *id >= 24)));
    job.call("import-spark", &[folder, "--reset-state"]).gets_refused();
}

#[test]
fn logs_and_the_last_error_can_be_json() {
    let mut job = Job::reading(&topic_of(1, 1));
    // An empty variable counts as unset.
    job.variables.extend([("TRANCHE_LOG_FORMAT", "json".to_owned()), ("TRANCHE_LOG", String::new())]);
    assert!(json_lines(&job.run(&[]).succeeds().stderr).iter().any(|line| line["level"] == "INFO"));
    let logs = json_lines(&job.with(json!({"mode": "updat"})).run(&[]).exits(2).stderr);
    assert_eq!(logs.last().unwrap()["remedy"], "did you mean \"update\"?");
}

#[test]
fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(call(&["completions", shell]).succeeds().stdout.contains("until-caught-up"));
    }
}

#[test]
fn the_job_in_the_readme_is_valid() {
    let job = Job::reading("t");
    fs::write(job.file(), blocks(include_str!("../../README.md"), "toml")[0]).unwrap();
    job.call("check", &["--offline"]).succeeds();
}

#[test]
fn the_tutorial_gives_what_it_shows() {
    let page = include_str!("../../docs/tutorial.md");
    let [input, drained, expected] = blocks(page, "json")[..] else { panic!("the tutorial shows input and output") };
    let folder = Scratch::new("tutorial");
    fs::write(folder.join("job.toml"), blocks(page, "toml")[0]).unwrap();
    fs::write(folder.join("orders.jsonl"), input).unwrap();
    let first = blocks(page, "sh")[0].split_whitespace().skip(1);
    let printed = output_of(tranche(&[]).current_dir(folder.path()).args(first));
    assert_eq!(sorted(printed.lines()), sorted(drained.lines()));

    let (orders, revenue) = (kafka().topic(1), kafka().topic(1));
    kafka().send(&orders, input.lines());
    let job = Job::reading(&orders);
    let text = blocks(page, "toml")[0]
        .replace("localhost:9092", kafka().bootstrap())
        .replace("[\"orders\"]", &format!("[\"{orders}\"]"))
        .replace("\"revenue\"", &format!("\"{revenue}\""));
    fs::write(job.file(), text).unwrap();
    job.call("check", &[]).succeeds();
    for _ in 0..2 {
        job.run(&[]).succeeds();
    }
    kafka().wait_for_transactions(&revenue);
    assert_eq!(sorted(kafka().read_all(&revenue).iter().map(|message| message.text())), sorted(expected.lines()));
}
