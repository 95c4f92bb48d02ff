//! Runs the examples of the pages on SQL, state, joins and changes, and compares them with the results that the pages print.

use tranche_common::job::Mode;
use tranche_query::Query;

use crate::cluster::Cluster;
use crate::data::{Event, event, input, sorted};

const PAGE: &str = concat!(
    include_str!("../../../docs/sql.md"),
    include_str!("../../../docs/state.md"),
    include_str!("../../../docs/joins.md"),
    include_str!("../../../docs/changes.md")
);

/// The rows of the first table in `text`, as `lines` would write them.
fn table(text: &str) -> Vec<String> {
    let rows = text.lines().skip_while(|line| !line.starts_with('|')).take_while(|line| line.starts_with('|'));
    let cell = |cell: &str| match cell.trim().strip_prefix("00:").and_then(|time| time.split_once(':')) {
        Some((minutes, seconds)) => {
            format!("@{}", minutes.parse::<i64>().unwrap() * 60 + seconds.parse::<i64>().unwrap())
        }
        None => cell.trim().to_owned(),
    };
    rows.skip(2).map(|row| row.trim_matches('|').split('|').map(cell).collect::<Vec<_>>().join("|")).collect()
}

fn batches() -> [Vec<Event>; 2] {
    let mut batches = [Vec::new(), Vec::new()];
    for row in table(PAGE.split_once("## The rows in the examples").unwrap().1) {
        let [batch, id, k, v, ts] = row.split('|').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let number = |text: &str| text.trim_start_matches('@').parse::<i64>().unwrap();
        batches[number(batch) as usize - 1].push(event(number(id), k, number(v), number(ts)));
    }
    batches
}

#[tokio::test]
async fn the_examples_give_the_results_that_are_printed() {
    let examples: Vec<&str> = PAGE.split("```sql\n").skip(1).collect();
    assert!(examples.len() >= 12);
    for example in examples {
        let (sql, after) = example.split_once("```").unwrap();
        let mode = match sql.split('"').nth(1).unwrap() {
            "append" => Mode::Append,
            "update" => Mode::Update,
            "complete" => Mode::Complete,
            "changelog" => Mode::Changelog,
            "per-batch" => Mode::PerBatch,
            other => panic!("an example has the mode {other}"),
        };
        if let Some(printed) = after.trim_start().strip_prefix("```text\n") {
            let error = Query::plan(input(mode, sql)).await.unwrap_err();
            assert_eq!(format!("{error}\n"), printed.split_once("```").unwrap().0);
            continue;
        }
        let (mut cluster, mut found) = (Cluster::of(mode, sql).await, Vec::new());
        for batch in batches() {
            found.extend(cluster.send(&batch).await.lines);
        }
        if cluster.query.shape().waits_for_watermark {
            found.extend(cluster.drain().await.lines);
        }
        assert_eq!(sorted(found), sorted(table(after)), "{sql}");
    }
}
