//! The functions that Tranche adds, and those that a program registers.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{Accumulator, ColumnarValue, Volatility, create_udaf, create_udf};
use tranche_common::LOCAL_TIME_ZONE;
use tranche_common::OutputId;
use tranche_common::job::Mode;
use tranche_query::{Functions, Query, QueryInput};

use crate::cluster::Cluster;
use crate::data::{event, input};

#[tokio::test]
async fn json_functions_follow_a_path_and_give_null_for_anything_else() {
    let document = r#" {"s": "a\"\u00e9", "big": 9007199254740993, "x": 1.5e1, "yes": true, "nil": null, "q": "7",
                        "it\u0027s": {"items": [10, {"n": -2}, "z"]}, "twice": 1, "twice": 2} "#;
    let cases = [
        ("json_get_str(k, 's')", "a\"é"),
        ("json_get_str(k, 'big')", "NULL"),
        ("json_as_text(k, 'big')", "9007199254740993"),
        ("json_as_text(k, 'q')", "7"),
        ("json_as_text(k, 'nil')", "NULL"),
        ("json_get_int(k, 'big')", "9007199254740993"),
        ("json_get_int(k, 'q')", "NULL"),
        ("json_get_int(k, 'x')", "NULL"),
        ("json_get_int(k, 'twice')", "2"),
        ("json_get_int(k, 'it''s', 'items', v, 'n')", "-2"),
        ("json_get_int(k, 'it''s', 'items', -1)", "NULL"),
        ("json_get_int(k, NULL)", "NULL"),
        ("json_get_float(k, 'x')", "15.0"),
        ("json_get_bool(k, 'yes')", "true"),
        ("json_get_json(k, 'it''s', 'items', 1)", "{\"n\": -2}"),
        ("json_get_array(k, 'it''s', 'items')", "[10, {\"n\": -2}, \"z\"]"),
        ("json_get_array(k)", "NULL"),
        ("json_length(k, 'it''s', 'items')", "3"),
        ("json_length(k, 's')", "NULL"),
        ("json_contains(k, 'nil')", "true"),
        ("json_contains(k, 'absent')", "false"),
        ("json_get_int(' 12 ')", "12"),
        ("json_get_int('{\"a\": 1', 'a')", "NULL"),
        ("json_get_int('{\"a\": 1} {}', 'a')", "NULL"),
        ("json_get_array('[1, 2')", "NULL"),
        ("json_length(repeat('[', 100000))", "NULL"),
    ];
    let columns: Vec<String> =
        cases.iter().enumerate().map(|(place, (call, _))| format!("{call} AS c{place}")).collect();
    let mut cluster = Cluster::of(Mode::Append, &format!("SELECT {} FROM t", columns.join(", "))).await;
    let found = cluster.send(&[event(1, document, 1, 0)]).await.lines.remove(0);
    assert_eq!(cases.iter().map(|(call, _)| *call).zip(found.split('|')).collect::<Vec<_>>(), cases);

    let error = Query::plan(input(Mode::Append, "SELECT json_get_int(v, 'a') FROM t")).await.unwrap_err();
    assert!(error.message.contains("takes JSON as TEXT"), "{error}");
}

async fn row_of(columns: &str, from: &str) -> String {
    let mut cluster = Cluster::of(Mode::Append, &format!("SELECT {columns} FROM (SELECT *, {from} FROM t)")).await;
    let outcome = cluster.send(&[event(1, "a", 7, 0)]).await;
    outcome.lines.into_iter().chain(outcome.rejected.into_iter().map(|(_, reason)| reason)).collect()
}

#[tokio::test]
async fn a_map_is_read_by_any_key_that_fits() {
    let maps = "map([k], [id]) AS m, map([CAST(v AS INT)], [k]) AS n, map([k], [map([CAST(v AS INT)], [id])]) AS deep";
    assert_eq!(row_of("m['a'], m['b'], m[k], m[NULL]", maps).await, "1|NULL|1|NULL");
    assert_eq!(row_of("n[7], n['7'] AS text, n[v], n[v + 9000000000], deep['a'][7]", maps).await, "a|a|a|NULL|1");
    let error = Query::plan(input(Mode::Append, "SELECT map([v], [k])[7.5] FROM t")).await.unwrap_err();
    assert!(error.message.contains("7.5 cannot be a key"), "{error}");
}

#[tokio::test]
async fn header_gives_the_last_value_of_a_name() {
    let headers = "[{key: k, value: X'31'}, {key: 'raw', value: X'ff'}, {key: 'a', value: X'32'}, \
                   {key: 'empty', value: CAST(NULL AS BYTEA)}] AS h";
    let columns = "header(h, 'a'), header(h, k), header(h, 'A'), header(h, 'empty'), header_bytes(h, 'raw')";
    assert_eq!(row_of(columns, headers).await, "2|2|NULL|NULL|ff");
    assert!(row_of("header(h, 'raw')", headers).await.contains("header_bytes"));
}

#[tokio::test]
async fn a_local_time_leaves_as_its_instant_with_its_zone_named() {
    let sql = "SELECT day, day AT TIME ZONE 'Europe/Berlin' AS instant, CAST(day AS DATE) AS date, max(ts) AS last \
               FROM (SELECT ts, date_trunc('day', ts AT TIME ZONE 'Europe/Berlin') AS day FROM t) GROUP BY day";
    let mut cluster = Cluster::of(Mode::Update, sql).await;
    // 00:30 on 1 July 2024 in Berlin.
    let found = cluster.send(&[event(1, "a", 0, 1_719_786_600)]).await.lines;
    assert_eq!(found, ["2024-06-30T22:00:00|@1719784800|2024-07-01|@1719786600"]);
    let zones =
        cluster.query.output_schema(OutputId::Sink).fields().iter().map(|field| field.metadata().get(LOCAL_TIME_ZONE));
    assert!(zones.map(|zone| zone.map(String::as_str)).eq([Some("Europe/Berlin"), None, None, None]));

    for column in [
        "[ts AT TIME ZONE 'Asia/Tokyo']",
        "CASE WHEN v > 0 THEN ts AT TIME ZONE 'Asia/Tokyo' ELSE ts AT TIME ZONE 'Europe/Berlin' END",
        "coalesce(ts AT TIME ZONE 'Asia/Tokyo', ts)",
        "greatest(ts AT TIME ZONE 'Asia/Tokyo', now())",
        "CASE WHEN v > 0 THEN ts AT TIME ZONE 'Asia/Tokyo' ELSE to_timestamp(v) END",
        "ts AT TIME ZONE 'Asia/Tokyo' AS x FROM t UNION ALL SELECT ts",
    ] {
        let error = Query::plan(input(Mode::Append, &format!("SELECT {column} AS x FROM t"))).await.unwrap_err();
        assert!(error.message.contains("as if they were in UTC"), "{error}");
    }
    for column in [
        "coalesce(ts AT TIME ZONE 'Asia/Tokyo', TIMESTAMP '2024-03-01')",
        "CASE WHEN ts < now() THEN ts AT TIME ZONE 'Asia/Tokyo' + INTERVAL '1 day' ELSE NULL END",
        "ts AT TIME ZONE 'Asia/Tokyo' AS x FROM t UNION ALL SELECT NULL",
    ] {
        let query = Query::plan(input(Mode::Append, &format!("SELECT {column} AS x FROM t"))).await.unwrap();
        assert_eq!(query.output_schema(OutputId::Sink).field(0).metadata()[LOCAL_TIME_ZONE], "Asia/Tokyo", "{column}");
    }
}

#[derive(Debug)]
struct Product(i64);

impl Accumulator for Product {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0 *= values[0].as_primitive::<Int64Type>().iter().flatten().product::<i64>();
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.0.into()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.0.into())
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

fn registered(state: Vec<DataType>) -> Functions {
    let successor = |arguments: &[ColumnarValue]| {
        let numbers = arguments[0].to_array(1)?;
        Ok(ColumnarValue::Array(Arc::new(numbers.as_primitive::<Int64Type>().unary::<_, Int64Type>(|n| n + 1))))
    };
    let (arguments, fixed) = (vec![DataType::Int64], Volatility::Immutable);
    let successor = create_udf("successor", arguments.clone(), DataType::Int64, fixed, Arc::new(successor));
    let product = create_udaf(
        "product",
        arguments,
        Arc::new(DataType::Int64),
        fixed,
        Arc::new(|_| Ok(Box::new(Product(1)))),
        Arc::new(state),
    );
    Functions { scalar: vec![Arc::new(successor)], aggregate: vec![Arc::new(product)] }
}

#[tokio::test]
async fn registered_functions_run_and_their_state_survives_a_restart() {
    let plain = input(Mode::Update, "SELECT k, product(successor(v)) FROM t GROUP BY k");
    let mut cluster =
        Cluster::start(QueryInput { functions: registered(vec![DataType::Int64]), ..plain.clone() }, 2).await;
    assert_eq!(cluster.send(&[event(1, "a", 1, 0), event(2, "a", 2, 0)]).await.lines, ["a|6"]);
    cluster.compact(0);
    cluster.restart(3);
    assert_eq!(cluster.send(&[event(3, "a", 6, 0)]).await.lines, ["a|42"]);

    let unknown = Query::plan(plain.clone()).await.unwrap_err();
    assert!(unknown.message.contains("product") || unknown.message.contains("successor"), "{unknown}");
    let stateless = Query::plan(QueryInput { functions: registered(Vec::new()), ..plain }).await.unwrap_err();
    assert!(stateless.message.contains("product has no partial state"), "{stateless}");
}
