//! Random joins between streams and window functions, each with a twin for the batch engine.

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng as Dice;
use tranche_common::job::Mode;

use crate::generate::Case;

/// Each has the columns id, k, v and ts, and no two of its rows have one id.
const SIDES: &[&str] = &[
    "t",
    "t",
    "u",
    "u",
    "(SELECT id, k, CAST(v AS INT) AS v, ts FROM t WHERE v > -3 OR v IS NULL)",
    "(SELECT * FROM t UNION ALL SELECT * FROM u)",
];

/// `a` and `b` stand for the two sides.
const KEYS: &[&str] =
    &["a.k = b.k", "b.k = a.k", "a.v = b.v", "a.k = b.k AND a.v % 2 = b.v % 2", "a.id % 2 = b.id % 2"];
const RESIDUALS: &[&str] = &["", "", " AND a.id <> b.id", " AND a.v < b.v", " AND a.v > 0", " AND b.v > 0"];
const JOIN_TYPES: &[&str] = &["", "LEFT", "RIGHT", "FULL"];

const OVER_ROWS: &[&str] = &["lag(v)", "lag(k, 2, 'none')", "lag(ts)", "row_number()"];
const OVER_PEERS: &[&str] = &["rank()", "dense_rank()"];
const OVER_FRAME: &[&str] = &[
    "count(*)",
    "count(v)",
    "sum(v)",
    "min(v)",
    "max(k)",
    "min(ts)",
    "round(avg(v) #, 6) + 0",
    "sum(CAST(v AS DECIMAL(12, 2)) / 4)",
    "sum(CAST(v AS DOUBLE))",
    "bool_or(v > 2)",
    "count(DISTINCT v)",
    "sum(v) FILTER (WHERE v > 0)",
    "first_value(ts)",
    "last_value(ts)",
];

fn pick(dice: &mut Dice, choices: &[&'static str]) -> &'static str {
    choices.choose(dice).unwrap()
}

fn seconds(count: i64) -> String {
    format!("{} INTERVAL '{} seconds'", if count < 0 { '-' } else { '+' }, count.abs())
}

fn bounds(dice: &mut Dice) -> String {
    let from = dice.random_range(-6..4);
    let (from, to) = (seconds(from), seconds(from + dice.random_range(0..9)));
    match dice.random_range(0..5) {
        0 => format!("b.ts > a.ts {from} AND b.ts < a.ts {to}"),
        1 => format!("a.ts {from} <= b.ts AND a.ts {to} > b.ts"),
        2 => format!("a.ts BETWEEN b.ts {from} AND b.ts {to}"),
        3 => "a.ts = b.ts".to_owned(),
        _ => format!("b.ts BETWEEN a.ts {from} AND a.ts {to}"),
    }
}

fn condition(dice: &mut Dice) -> String {
    format!("{} AND {}{}", pick(dice, KEYS), bounds(dice), pick(dice, RESIDUALS))
}

fn window_start(time: &str, size: i64) -> String {
    format!("date_bin(INTERVAL '{size} seconds', {time})")
}

/// A query and its twin.
fn join(dice: &mut Dice) -> (String, String) {
    let (a, b, kind, on) = (pick(dice, SIDES), pick(dice, SIDES), pick(dice, JOIN_TYPES), condition(dice));
    let (size, not) = (dice.random_range(2..9), pick(dice, &["", "NOT"]));
    let windows = |table: &str, total: &str| {
        let tumble = format!("tumble({table}, ts, INTERVAL '{size} seconds')");
        let start = window_start("ts", size);
        (
            format!("(SELECT window_start AS w, k, {total} AS n FROM {tumble} GROUP BY window_start, window_end, k)"),
            format!("(SELECT {start} AS w, k, {total} AS n FROM {table} GROUP BY 1, k)"),
        )
    };
    let same = |sql: String| (sql.clone(), sql);
    match dice.random_range(0..14) {
        0..3 => same(format!("SELECT a.id, b.id AS second, a.k, b.v, b.ts FROM {a} a {kind} JOIN {b} b ON {on}")),
        3 => same(format!("SELECT a.id, b.id AS second FROM {a} a, {b} b WHERE {on}")),
        4 => same(format!("SELECT a.id, a.k FROM {a} a WHERE {not} EXISTS (SELECT 1 FROM {b} b WHERE {on})")),
        5 => same(format!("SELECT a.id FROM {a} a WHERE v = 1 OR {not} EXISTS (SELECT 1 FROM {b} b WHERE {on})")),
        6 => same(format!(
            "SELECT a.id, b.id AS second FROM {a} a JOIN {b} b ON {}{}",
            pick(dice, KEYS),
            pick(dice, RESIDUALS)
        )),
        7 => {
            let (first, third) = (pick(dice, &["", "LEFT"]), pick(dice, SIDES));
            let next = condition(dice).replace("b.", "c.").replace("a.", pick(dice, &["a.", "b."]));
            same(format!(
                "SELECT a.id, b.id AS second, c.id AS third FROM {a} a {first} JOIN {b} b ON {on} {kind} JOIN {third} c ON {next}"
            ))
        }
        8 => {
            let (kind, side) = *[("", "a"), ("", "b"), ("LEFT", "a"), ("RIGHT", "b")].choose(dice).unwrap();
            let with = format!("WITH j AS (SELECT {side}.ts, a.k, b.v FROM {a} a {kind} JOIN {b} b ON {on})");
            let tumble = format!("tumble(j, ts, INTERVAL '{size} seconds')");
            (
                format!("{with} SELECT window_start, k, count(*), sum(v) FROM {tumble} GROUP BY window_start, k"),
                format!("{with} SELECT {}, k, count(*), sum(v) FROM j GROUP BY 1, k", window_start("ts", size)),
            )
        }
        9 => {
            let (ours, theirs) = (windows("t", "count(*)"), windows(pick(dice, &["t", "u"]), "sum(v)"));
            let sql = |a, b| {
                format!("SELECT a.*, b.w AS start, b.n AS m FROM {a} a {kind} JOIN {b} b ON a.w = b.w AND a.k = b.k")
            };
            (sql(ours.0, theirs.0), sql(ours.1, theirs.1))
        }
        10 => {
            let on = format!("a.v = b.n AND a.ts >= b.w AND a.ts < b.w {}", seconds(size));
            let sql = |b| format!("SELECT a.id, b.* FROM {a} a {kind} JOIN {b} b ON {on}");
            let (ours, theirs) = windows("t", "max(v)");
            (sql(ours), sql(theirs))
        }
        11 => {
            let with = format!(
                "WITH a AS (SELECT *, CASE WHEN v > 0 THEN ts {} ELSE ts END AS expires FROM t)",
                seconds(size)
            );
            same(format!(
                "{with} SELECT a.id, b.id AS second FROM a {kind} JOIN {b} b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.expires"
            ))
        }
        12 => {
            let (ours, theirs) = (windows("t", "count(*)"), windows("u", "sum(v)"));
            let sql = |a, b| format!("SELECT * FROM {a} UNION ALL SELECT * FROM {b} UNION ALL SELECT ts, k, v FROM t");
            (sql(ours.0, theirs.0), sql(ours.1, theirs.1))
        }
        _ => {
            let (key, order) = (pick(dice, KEYS), pick(dice, &[">=", ">"]));
            let on = format!("{key} AND a.ts {order} b.ts");
            (
                format!("SELECT a.id, b.ts FROM {a} a ASOF JOIN {b} b MATCH_CONDITION (a.ts {order} b.ts) ON {key}"),
                format!("SELECT a.id, max(b.ts) FROM {a} a LEFT JOIN {b} b ON {on} GROUP BY a.id"),
            )
        }
    }
}

/// A query and its twin, which makes each call in a subquery of its own.
fn over(dice: &mut Dice) -> (String, String) {
    let (rows, partition) = (pick(dice, SIDES), pick(dice, &["PARTITION BY k", "PARTITION BY v % 2, k", ""]));
    if dice.random_ratio(1, 8) {
        let ranked = format!("SELECT id, v, row_number() OVER ({partition} ORDER BY ts, id) AS n FROM {rows}");
        let sql = format!("SELECT id, v FROM ({ranked}) WHERE n {}", pick(dice, &["= 1", "<= 2"]));
        return (sql.clone(), sql);
    }
    let calls = (0..dice.random_range(1..4)).map(|index| {
        let reach = dice.random_range(0..7);
        let (function, order) = match dice.random_range(0..8) {
            0 => (pick(dice, OVER_ROWS), "ts, id".to_owned()),
            1 => (pick(dice, OVER_PEERS), "ts".to_owned()),
            2 => (pick(dice, OVER_FRAME), "ts".to_owned()),
            3 => (pick(dice, OVER_FRAME), "ts, id DESC ROWS UNBOUNDED PRECEDING".to_owned()),
            4 | 5 => (pick(dice, OVER_FRAME), format!("ts, id ROWS BETWEEN {reach} PRECEDING AND CURRENT ROW")),
            _ => (
                pick(dice, OVER_FRAME),
                format!("ts RANGE BETWEEN INTERVAL '{reach} seconds' PRECEDING AND CURRENT ROW"),
            ),
        };
        let call = if function.contains('#') { function.to_owned() } else { format!("{function} #") };
        format!("{} AS c{index}", call.replace('#', &format!("OVER ({partition} ORDER BY {order})")))
    });
    let calls: Vec<String> = calls.collect();
    let columns = ["c0", "c1", "c2"][..calls.len()].join(", ");
    let joins =
        (0..).zip(&calls).map(|(at, call)| format!(" JOIN (SELECT id, {call} FROM {rows}) p{at} ON p{at}.id = ids.id"));
    // The batch engine cannot slide `bool_or`.
    let joins = joins.collect::<String>().replace("bool_or", "max");
    (
        format!("SELECT id, {} FROM {rows}", calls.join(", ")),
        format!("SELECT ids.id, {columns} FROM (SELECT id FROM {rows}) ids{joins}"),
    )
}

pub fn case(seed: u64, dice: &mut Dice) -> Case {
    let (sql, plain_sql) = if seed.is_multiple_of(3) { over(dice) } else { join(dice) };
    Case { mode: Mode::Append, sql, plain_sql, key_columns: 0, is_ordered: false, models_late_rows: false }
}
