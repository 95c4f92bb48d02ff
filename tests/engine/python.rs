//! Jobs with Python. `python/check` installs the wheel, and runs the ignored tests with its `tranche`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::lab::*;

const DOUBLE: &str = "
@tranche.function(returns='BIGINT', deterministic=True, version=1)
def double(id): return pc.multiply(id, 2)
";

fn beside(job: &Job, name: &str) -> PathBuf {
    job.file().with_file_name(name)
}

fn write_functions(job: &Job, code: &str) {
    let head =
        "import ctypes, json, os, time, pathlib, pyarrow.compute as pc, tranche\nHERE = pathlib.Path(__file__).parent";
    fs::write(beside(job, "functions.py"), format!("{head}\n{code}")).unwrap();
}

fn job(topic: &str, code: &str, settings: Value) -> Job {
    let job = Job::reading(topic).with(json!({"python": "functions.py"})).with(settings);
    write_functions(&job, code);
    job
}

fn python(code: &str) -> Command {
    let mut command =
        Command::new(PathBuf::from(std::env::var("TRANCHE_TEST_BINARY").unwrap()).with_file_name("python"));
    command.args(["-c", code]);
    command
}

fn children(parent: u32) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).unwrap();
    let lists = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("children")).ok());
    lists.collect::<String>().split_whitespace().map(str::to_owned).collect()
}

fn wait_until_gone(processes: &[String]) {
    let is_gone =
        |id: &String| fs::read_to_string(format!("/proc/{id}/stat")).ok().is_none_or(|stat| stat.contains(") Z"));
    wait_for("the processes to end", || processes.iter().all(is_gone));
}

#[test]
fn the_plain_binary_says_what_to_install() {
    let job = Job::at("127.0.0.1:1", "t").with(json!({"python": "functions.py"}));
    job.call("check", &["--offline"]).exits(2).says(&["tranche-engine"]);
}

#[test]
#[ignore = "needs the wheel"]
fn wheel_both_sinks_come_through_kills_exactly_and_no_process_is_left() {
    let save = "
@tranche.sink
def save(table, lane):
    lines = [json.dumps({'id': row['id'], 'lane': lane.id}) for row in table.to_pylist()]
    assert sum(of.until - of.start for of in lane.ranges) == len(lines)
    (draft := HERE / f'{lane.id}.{os.getpid()}').write_text('\\n'.join(lines) + '\\n')
    draft.rename(HERE / 'lanes' / lane.id)
";
    let topic = kafka().topic(4);
    let job = job(&topic, &[DOUBLE, save, include_str!("../../examples/python/ledger.py")].concat(), json!({}));
    let database = beside(&job, "ledger.db");
    fs::create_dir(beside(&job, "lanes")).unwrap();
    let lanes = beside(&job, "lanes");
    let job = job.with_outputs(json!({
        "ledger": {"sql": "SELECT id, double(id) AS twice FROM t", "type": "python", "function": "Ledger", "options": {"path": database}},
        "lanes": {"sql": "SELECT id FROM t", "type": "python", "function": "save"},
    }));
    let feeder = Feeder::start(kafka(), &topic);
    for _ in 0..3 {
        let mut running = job.start(&["--executors", "2"]);
        for victim in 0..3 {
            job.advance(&mut running);
            running.wait_for("two executors", |running| children(running.id()).len() == 2);
            assert!(Command::new("kill").args(["-9", &children(running.id())[victim % 2]]).status().unwrap().success());
        }
        job.advance(&mut running);
        let executors = children(running.id());
        running.kill();
        wait_until_gone(&executors);
    }
    let count = feeder.finish();
    job.run(&[]).succeeds();

    let read =
        "import sqlite3, sys; [print(row) for row, in sqlite3.connect(sys.argv[1]).execute('SELECT * FROM rows')]";
    let rows = Running::spawn(python(read).arg(database)).finish().succeeds().rows();
    assert!(rows.iter().all(|row| number(&row["twice"]) == 2 * number(&row["id"])));
    assert_eq!(sorted(ids(&rows)), Vec::from_iter(0..count));
    let saved = files_in(&lanes).into_values().flat_map(|lines| ids(&json_lines(str::from_utf8(&lines).unwrap())));
    assert_eq!(sorted(saved), Vec::from_iter(0..count));
}

#[test]
#[ignore = "needs the wheel"]
fn wheel_an_exception_or_a_crash_fails_only_the_attempt() {
    let code = "
@tranche.function(returns='BIGINT')
def moody(id):
    for name, fail in [('raised', lambda: 1 / 0), ('crashed', lambda: ctypes.string_at(0))]:
        if not (HERE / name).exists():
            (HERE / name).touch()
            fail()
    return id
";
    let job = job(&topic_of(1, 5), code, json!({"sql": "SELECT moody(id) AS id FROM t"}));
    let finished =
        job.run(&["--executors", "1"]).succeeds().says(&["ZeroDivisionError", "in moody", "is started again"]);
    assert_eq!(ids(&finished.rows()), [0, 1, 2, 3, 4]);
}

#[test]
#[ignore = "needs the wheel"]
fn wheel_a_sink_that_has_not_written_fails_and_shows_no_secret() {
    let code = "
async def write(): ...
@tranche.sink
def late(table, lane): return write()
@tranche.sink
def careless(table, lane): int(lane.options['password'])
";
    for (function, words) in [("late", "cannot be async"), ("careless", "'***'")] {
        let sink = json!({"type": "python", "function": function, "options": {"password": "open sesame"}});
        let job = job(&topic_of(1, 1), code, json!({"schedule": {"max_attempts": 1}})).with_sink(sink);
        assert!(!job.run(&["--executors", "1"]).exits(1).says(&[words]).stderr.contains("sesame"));
    }
}

#[test]
#[ignore = "needs the wheel"]
fn wheel_a_function_that_holds_the_gil_silences_no_heartbeat() {
    let code = "@tranche.function(returns='BIGINT')\ndef slow(id):\n    ctypes.PyDLL(None).sleep(12)\n    return id";
    let settings = json!({"sql": "SELECT slow(id) AS id FROM t", "schedule": {"executor_timeout": "5s"}});
    let job = job(&topic_of(1, 2), code, settings).unthrottled();
    assert_eq!(ids(&job.run(&["--executors", "1"]).succeeds().rows()), [0, 1]);
    assert!(job.tasks().iter().all(|task| number(&task["attempts"]) == 1));
}

#[test]
#[ignore = "needs the wheel"]
fn wheel_state_knows_the_version_and_an_executor_the_file() {
    let topic = topic_of(1, 3);
    let job = job(&topic, DOUBLE, json!({"sql": "SELECT sum(double(id)) AS id FROM t", "mode": "update"}));
    assert_eq!(job.printed_ids().last(), Some(&6));

    write_functions(&job, &format!("{DOUBLE}# a comment"));
    kafka().send(&topic, numbered([10]));
    assert_eq!(job.printed_ids(), [26]);

    let driver = job.driver(0, &[]);
    let _first = job.executor("first", &[]);
    let driver = driver.ready();
    write_functions(&job, &DOUBLE.replace("version=1", "version=2"));
    job.executor("second", &[]).finish().exits(2).says(&["functions.py differs"]);
    driver.stop().succeeds();
    job.run(&[]).exits(2).says(&["double@", "--keep-state"]);
}

#[test]
#[ignore = "needs the wheel"]
fn wheel_ctrl_c_stops_run_cleanly() {
    let job = job(&topic_of(2, 4), DOUBLE, json!({"sql": "SELECT double(id) AS id FROM t"}));
    let script = "import signal, sys, tranche
signal.signal(signal.SIGINT, signal.default_int_handler)
try: tranche.run(sys.argv[1], '--http=127.0.0.1:0', '--executors=2')
except KeyboardInterrupt: print('interrupted', file=sys.stderr)";
    let mut running = Running::spawn(python(script).arg(job.file()));
    running.wait_for("the rows", |running| running.output().lines().count() == 4);
    let mut processes = children(running.id());
    processes.extend(children(processes[0].parse().unwrap()));
    assert_eq!(processes.len(), 3);
    running.signal(Signal::SIGINT);
    let finished = running.finish().succeeds().says(&["stopping after the current batch", "interrupted"]);
    assert_eq!(sorted(ids(&finished.rows())), [0, 2, 4, 6]);
    wait_until_gone(&processes);
    assert_eq!(job.offsets().iter().sum::<i64>(), 4);
}
