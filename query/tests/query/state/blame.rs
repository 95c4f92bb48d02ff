//! After a shuffle, an error names the window and the key.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, Volatility, create_udaf};
use tranche_common::job::Mode;
use tranche_query::QueryInput;

use crate::cluster::Cluster;
use crate::data::{Event, event, input, sorted};

#[tokio::test]
async fn a_row_that_fails_after_a_shuffle_is_named_among_its_neighbours() {
    let events: Vec<Event> = (0..300).map(|id| event(id, &format!("k{id}"), i64::from(id % 150 != 70), 61)).collect();
    let windows = "tumble(t, ts, INTERVAL '1 minute')";
    for (mode, sql, group) in [
        (Mode::Update, "SELECT 1 / sum(v) FROM t GROUP BY k, id % 2", "id % 2 = 0, k = 'k#'"),
        (Mode::Complete, "SELECT 1 / sum(v) AS x FROM t GROUP BY id ORDER BY x", "id = #"),
        (Mode::PerBatch, "SELECT id FROM t GROUP BY id HAVING 1 / sum(v) > 0", "id = #"),
        (
            Mode::Append,
            &format!("SELECT 1 / sum(v) FROM {windows} GROUP BY id, window_start"),
            "window_start = 1970-01-01T00:01:00Z, id = #",
        ),
        (
            Mode::Append,
            "SELECT 1 / sum(v) FROM session(t, ts, INTERVAL '1 second') GROUP BY window_end, id",
            "window_end = 1970-01-01T00:01:02Z, id = #",
        ),
        (Mode::Append, "SELECT 1 / v FROM (SELECT DISTINCT ON (id) v FROM t)", "id = #"),
        (Mode::Append, "SELECT 1 / v FROM (SELECT DISTINCT v, id FROM t)", "id = #, v = 0"),
    ] {
        let mut cluster = Cluster::start(input(mode, sql), 1).await;
        let (first, last) = (cluster.send(&events).await, cluster.drain().await);
        let outcome = if first.lines.is_empty() { last } else { first };
        let named = outcome.rejected.iter().map(|(_, reason)| reason.split_once("zero error, for ").unwrap().1.into());
        assert_eq!(sorted(named.collect()), ["220", "70"].map(|id| group.replace('#', id)), "{sql}");
        assert_eq!(outcome.lines.len(), 298, "{sql}");
    }
}

/// The greatest value. It refuses 1 in a row, 2 in a partial result and 3 as a result.
#[derive(Debug, Default)]
struct Picky(i64);

impl Picky {
    fn add(&mut self, values: &ArrayRef, refused: i64) -> Result<()> {
        self.0 = values.as_primitive::<Int64Type>().iter().flatten().fold(self.0, i64::max);
        if self.0 == refused { exec_err!("not {refused}") } else { Ok(()) }
    }
}

impl Accumulator for Picky {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(&values[0], 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.add(&states[0], 2)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.0.into()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        if self.0 == 3 { exec_err!("not 3") } else { Ok(self.0.into()) }
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

/// The picky function takes the name of a built-in, and must get neither that one's columns nor its replacement.
fn with_picky_avg(sql: &str) -> QueryInput {
    let (number, create) =
        (DataType::Int64, Arc::new(|_: AccumulatorArgs| Ok(Box::<Picky>::default() as Box<dyn Accumulator>)));
    let (result, state) = (Arc::new(number.clone()), Arc::new(vec![number.clone()]));
    let mut input = input(Mode::PerBatch, sql);
    input
        .functions
        .aggregate
        .push(create_udaf("avg", vec![number], result, Volatility::Immutable, create, state).into());
    input
}

#[tokio::test]
async fn an_aggregate_that_fails_names_its_key() {
    for from in ["t GROUP BY k", "session(t, ts, INTERVAL '1 second') GROUP BY window_end, k"] {
        for v in 1..=3 {
            let mut cluster = Cluster::start(with_picky_avg(&format!("SELECT k, avg(v) FROM {from}")), 1).await;
            let events = [event(1, "a", 9, 0), event(2, "b", v, 0), event(3, "c", 8, 0)];
            let reason = match cluster.batch(&events, 0, None).await {
                Ok(outcome) => {
                    assert_eq!((v, sorted(outcome.lines)), (3, vec!["a|9".to_owned(), "c|8".to_owned()]));
                    outcome.rejected[0].1.clone()
                }
                Err(error) => error.message,
            };
            assert!(
                reason.contains(&format!("avg(v) failed: not {v}, for ")) && reason.ends_with("k = 'b'"),
                "{reason}"
            );
        }
    }
}
