//! Short runs of `tranche chaos`.

use tranche_testkit::{Catalog, Postgres, S3};

use crate::lab::*;

fn start(flags: &[&str]) -> Running {
    let common =
        ["chaos", "--bootstrap", kafka().bootstrap(), "--executors", "2", "--rate", "500", "--executor-timeout", "2s"];
    Running::spawn(tranche(&[]).args(common).args(flags))
}

/// The numbers on the line of the report that holds `phrase`.
#[track_caller]
fn numbers_beside(report: &Finished, phrase: &str) -> Vec<u64> {
    let line = report.stdout.lines().find(|line| line.contains(phrase)).unwrap_or_else(|| panic!("{}", report.stdout));
    line.split([' ', ',']).filter_map(|word| word.parse().ok()).collect()
}

#[track_caller]
fn assert_survives(faults: u64, flags: &[&str]) -> Finished {
    let report = start(&[&["--faults", &faults.to_string()], flags].concat()).finish().succeeds();
    assert!(matches!(numbers_beside(&report, "lost")[..], [fed, 0, 0, 0] if fed > 0), "{}", report.stdout);
    let counts = numbers_beside(&report, "interrupted a running lane");
    assert!(counts[0] == faults && counts[1] > 0, "{}", report.stdout);
    report
}

#[test]
fn a_copy_to_kafka_survives_every_kind_of_fault() {
    let report = assert_survives(12, &["--seed", "1"]);
    for kind in ["kill executor", "kill driver", "pause executor", "pause driver"] {
        assert!(report.stdout.lines().any(|line| line.starts_with(kind)), "{}", report.stdout);
    }
}

#[test]
fn a_copy_through_librdkafka_survives() {
    assert_survives(8, &["--seed", "1", "--reader", "rdkafka"]);
}

#[test]
fn windows_into_postgres_survive_and_leave_no_schema_behind() {
    let postgres = Postgres::shared();
    assert_survives(8, &["--seed", "1", "--job", "window", "--sink", "postgres", "--postgres-url", &postgres.url()]);
    assert_eq!(postgres.query("SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'chaos%'"), [["0"]]);
}

#[test]
fn a_join_survives() {
    assert_survives(8, &["--seed", "1", "--job", "join"]);
}

#[test]
fn a_changelog_survives() {
    assert_survives(8, &["--seed", "1", "--job", "changelog"]);
}

#[test]
fn files_and_delta_survive() {
    for (job, sink) in [("copy", "files"), ("window", "delta")] {
        assert_survives(5, &["--seed", "1", "--job", job, "--sink", sink]);
    }
}

#[test]
fn a_job_with_three_outputs_survives() {
    let (postgres, catalog) = (Postgres::start(), Catalog::shared());
    let mut chaos = tranche(&[]);
    chaos.args(["chaos", "--bootstrap", kafka().bootstrap(), "--executors", "2", "--rate", "500", "--faults", "8"]);
    chaos.args(["--executor-timeout", "2s", "--seed", "1", "--job", "window", "--sink", "kafka,postgres,iceberg"]);
    chaos.args(["--publish-every", "2s", "--postgres-url", &postgres.url(), "--catalog-url", &catalog.url()]);
    let report = Running::spawn(chaos.envs(S3::shared().env())).finish().succeeds();
    for sink in ["kafka", "postgres", "iceberg"] {
        let audit = numbers_beside(&report, &format!("records in {sink}"));
        assert!(matches!(audit[..], [fed, 0, 0, 0] if fed > 0), "{}", report.stdout);
    }
}

#[test]
fn without_transactions_doubles_are_found_and_fail_the_run() {
    // Whether a fault doubles anything depends on the moment that it lands.
    let doubling_run = (1..=8).find_map(|seed| {
        let report = start(&["--guarantee", "at-least-once", "--faults", "6", "--seed", &seed.to_string()]).finish();
        let [_, lost, doubled, _] = numbers_beside(&report, "lost")[..] else { panic!("{}", report.stdout) };
        assert_eq!((lost, report.status), (0, Some(i32::from(doubled > 0))), "{}", report.stdout);
        (doubled > 0).then_some(report)
    });
    doubling_run.expect("48 faults doubled nothing").says(&["at-least-once"]);
}

#[test]
fn flags_that_do_not_fit_are_refused() {
    start(&["--sink", "postgres"]).finish().exits(2).says(&["--postgres-url"]);
    start(&["--sink", "files", "--guarantee", "at-least-once"]).finish().exits(2).says(&["--guarantee"]);
}
