//! Random queries for `changelog` mode, nested to any depth, each with a twin for the batch engine.

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng as Dice;

/// Every relation has the columns id and v, which are BIGINTs, and k, a text.
pub struct Relation {
    pub sql: String,
    pub plain_sql: String,
    /// The columns that identify a row, if some do and are never null.
    pub key: &'static [&'static str],
}

const LEAVES: &[&str] = &[
    "SELECT id, k, v FROM t",
    "SELECT id, k, v FROM t",
    "SELECT id, k, v FROM u",
    "SELECT id % 3 AS id, k, v FROM t WHERE v > -2 OR v IS NULL",
    "SELECT CAST(extract(second FROM ts) AS BIGINT) AS id, k, v / 2 AS v FROM u",
];
const TOTALS: &[&str] = &[
    "count(*)",
    "count(v)",
    "sum(v)",
    "min(v)",
    "max(v)",
    "max(id)",
    "count(DISTINCT v)",
    "count(DISTINCT k)",
    "sum(DISTINCT v)",
    "count(*) FILTER (WHERE v > 0)",
    "max(v) FILTER (WHERE id % 2 = 0)",
    "sum(v) FILTER (WHERE k = 'a')",
    "count(DISTINCT v) FILTER (WHERE id > 2)",
    "round(avg(v) * 1001)",
    "sum(CAST(v AS DOUBLE) / 4) * 4",
    "sum(CAST(v AS DECIMAL(12, 2)) / 4) * 4",
    "round(var_pop(v) * 1001 + 0.0001)",
    "length(max(k))",
    "median(CAST(v AS DOUBLE)) * 2",
    "bit_xor(v)",
    "bool_and(v > -2)",
    "length(string_agg(k, ',' ORDER BY k))",
    "first_value(v ORDER BY id DESC, v)",
];
const KEYS: &[&str] = &["a.k = b.k", "a.v = b.v", "a.id = b.id", "a.k = b.k AND a.v = b.v", "a.v = b.id % 4"];
const RESIDUALS: &[&str] = &["", "", " AND a.id <> b.id", " AND a.v < b.v", " AND a.v > 0", " AND b.v > 0"];
/// Rows that tie in one of these are equal.
const ORDERS: &[&str] = &["v DESC, id, k", "id, v NULLS FIRST, k DESC", "k DESC NULLS LAST, v, id"];
const OVER_ROWS: &[&str] = &["row_number()", "lag(v)", "lead(v, 2, 7)", "lag(id, 3)", "ntile(3)"];
const OVER_FRAMES: &[&str] =
    &["sum(v)", "count(*)", "count(v)", "min(v)", "max(id)", "first_value(v)", "last_value(v)", "nth_value(v, 2)"];
const FRAMES: &[&str] = &[
    "ORDER BY v",
    "",
    "ORDER BY id RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING",
    "ORDER BY v DESC GROUPS BETWEEN 1 PRECEDING AND CURRENT ROW",
];
const ROW_FRAMES: &[&str] = &[
    "UNBOUNDED PRECEDING",
    "BETWEEN 2 PRECEDING AND CURRENT ROW",
    "BETWEEN 1 PRECEDING AND 2 FOLLOWING",
    "BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
];

fn pick(dice: &mut Dice, choices: &[&'static str]) -> &'static str {
    choices.choose(dice).unwrap()
}

fn total(dice: &mut Dice) -> String {
    format!("CAST({} AS BIGINT)", pick(dice, TOTALS))
}

fn aggregate(dice: &mut Dice) -> (String, &'static [&'static str]) {
    let (first, second) = (total(dice), total(dice));
    let having = pick(dice, &["", "", " HAVING count(*) > 1", " HAVING min(v) < 0"]);
    let inner = |keys: &str, by: &str| format!("SELECT {keys}, {first} AS x, {second} AS y FROM $a a {by}{having}");
    let (columns, inner, key): (_, _, &[&str]) = match dice.random_range(0..8) {
        0 | 1 => ("x AS id, k, y AS v", inner("k", "GROUP BY k"), &[]),
        2 | 3 => ("x AS id, g AS k, y AS v", inner("coalesce(k, '?') AS g", "GROUP BY 1"), &["k"]),
        4 => ("g AS id, m AS k, y AS v", inner("coalesce(v, 9) % 3 AS g, min(k) AS m", "GROUP BY 1"), &["id"]),
        5 => ("x AS id, m AS k, y AS v", inner("max(k) AS m", ""), &[]),
        6 => ("x AS id, k, y + v AS v", inner("k, v", "GROUP BY ROLLUP (k, v)"), &[]),
        _ => return ("SELECT DISTINCT id % 4 AS id, k, v / 3 AS v FROM $a a".to_owned(), &[]),
    };
    (format!("SELECT {columns} FROM ({inner})"), key)
}

fn join(dice: &mut Dice) -> String {
    let (on, not) = (format!("{}{}", pick(dice, KEYS), pick(dice, RESIDUALS)), pick(dice, &["", "NOT"]));
    let (kind, extreme) =
        (pick(dice, &["", "LEFT", "RIGHT", "FULL"]), pick(dice, &["max(b.v)", "count(*)", "sum(b.id)"]));
    match dice.random_range(0..12) {
        0..4 => format!("SELECT a.id, coalesce(a.k, b.k) AS k, b.v FROM $a a {kind} JOIN $b b ON {on}"),
        4 => format!("SELECT * FROM $a a WHERE {not} EXISTS (SELECT 1 FROM $b b WHERE {on})"),
        5 => format!("SELECT * FROM $a a WHERE v = 1 OR {not} EXISTS (SELECT 1 FROM $b b WHERE {on})"),
        6 => "SELECT * FROM $a a WHERE v IN (SELECT v FROM $b b WHERE id > 1)".to_owned(),
        7 => format!("SELECT * FROM $a a WHERE v >= (SELECT {extreme} - 3 FROM $b b)"),
        8 => format!("SELECT id, k, (SELECT {extreme} FROM $b b) AS v FROM $a a"),
        9 => format!("SELECT id, k, (SELECT {extreme} FROM $b b WHERE b.k = a.k) AS v FROM $a a"),
        10 => format!("SELECT a.id, name AS k, n AS v FROM $a a {kind} JOIN names ON n = a.v"),
        _ => {
            format!("SELECT b.id, b.k, a.v FROM $a a {kind} JOIN $b b ON a.k IS NOT DISTINCT FROM b.k AND a.id = b.id")
        }
    }
}

fn ranked(dice: &mut Dice) -> String {
    let (order, count) = (pick(dice, ORDERS), dice.random_range(1..5));
    let partition = pick(dice, &["PARTITION BY k", "PARTITION BY v % 2, k", "PARTITION BY id % 2", ""]);
    let (function, by) = *[("row_number", order), ("row_number", order), ("rank", "v DESC"), ("dense_rank", "v, k")]
        .choose(dice)
        .unwrap();
    let filter = pick(dice, &["<= #", "< # + 1", "= 1", "= #", "BETWEEN 2 AND # + 1"]).replace('#', &count.to_string());
    let ranks = format!("SELECT *, {function}() OVER ({partition} ORDER BY {by}) AS place FROM $a a");
    match dice.random_range(0..7) {
        0 => format!("SELECT * FROM $a a ORDER BY {order} LIMIT {count}"),
        1 => format!("SELECT * FROM $a a ORDER BY {order} LIMIT {count} OFFSET 2"),
        2 => format!("SELECT DISTINCT ON (k) id, k, v FROM $a a ORDER BY k, {}", ORDERS[0].replace(", k", "")),
        3 | 4 => format!("SELECT id, k, v FROM ({ranks}) WHERE place {filter}"),
        _ => format!("SELECT id, k, CAST(place AS BIGINT) AS v FROM ({ranks}) WHERE place {filter}"),
    }
}

fn over(dice: &mut Dice) -> String {
    let (partition, order) = (pick(dice, &["k", "id % 2", "k, v % 2"]), pick(dice, ORDERS));
    // Two functions share one order, in which no rows tie.
    if dice.random_ratio(1, 4) {
        let (window, first) = ("PARTITION BY k ORDER BY v", pick(dice, OVER_ROWS));
        let frame = pick(dice, &["", "RANGE BETWEEN 30 PRECEDING AND 20 FOLLOWING", "ROWS 2 PRECEDING"]);
        return format!(
            "SELECT CAST({first} OVER ({window}) AS BIGINT) AS id, k, sum(v) OVER ({window} {frame}) AS v \
             FROM (SELECT DISTINCT k, id * 10 + v AS v, 0 AS id FROM $a a)"
        );
    }
    let (function, window) = match dice.random_range(0..6) {
        0 => (pick(dice, OVER_ROWS), format!("ORDER BY {order}")),
        1 => (pick(dice, &["rank()", "dense_rank()"]), "ORDER BY v DESC".to_owned()),
        2 | 3 => (pick(dice, &OVER_FRAMES[..5]), pick(dice, FRAMES).to_owned()),
        _ => (pick(dice, OVER_FRAMES), format!("ORDER BY {order} ROWS {}", pick(dice, ROW_FRAMES))),
    };
    format!("SELECT id, k, CAST({function} OVER (PARTITION BY {partition} {window}) AS BIGINT) AS v FROM $a a")
}

/// The batch engine's own `NOT IN`, `INTERSECT ALL` and `EXCEPT ALL` are not those of the standard.
fn set_operation(dice: &mut Dice) -> (String, String) {
    let operation = pick(dice, &["UNION ALL", "UNION", "INTERSECT", "EXCEPT", "INTERSECT ALL", "EXCEPT ALL", "NOT IN"]);
    let rows = |of: &str| format!("SELECT id % 2 AS id, k, v / 3 AS v FROM {of} x");
    let numbered = |of: &str| format!("SELECT *, row_number() OVER (PARTITION BY id, k, v) AS n FROM ({})", rows(of));
    let sql = format!("{} {operation} {}", rows("$a"), rows("$b"));
    match operation.strip_suffix(" ALL") {
        Some(distinct @ ("INTERSECT" | "EXCEPT")) => {
            (sql, format!("SELECT id, k, v FROM ({} {distinct} {})", numbered("$a"), numbered("$b")))
        }
        _ if operation == "NOT IN" => (
            "SELECT * FROM $a a WHERE v NOT IN (SELECT v FROM $b b WHERE id < 3)".to_owned(),
            "SELECT * FROM $a a WHERE NOT EXISTS (SELECT 1 FROM $b b WHERE b.id < 3 AND coalesce(a.v = b.v, true))"
                .to_owned(),
        ),
        _ => (sql.clone(), sql),
    }
}

pub fn relation(depth: u32, dice: &mut Dice) -> Relation {
    if depth == 0 {
        let sql = pick(dice, LEAVES).to_owned();
        return Relation { plain_sql: sql.clone(), sql, key: &[] };
    }
    let (a, b) = (relation(depth - 1, dice), relation(dice.random_range(0..depth), dice));
    let same = |sql: String| (sql.clone(), sql);
    let ((sql, plain_sql), key): (_, &[&str]) = match dice.random_range(0..12) {
        0..3 => {
            let (sql, key) = aggregate(dice);
            (same(sql), key)
        }
        3..6 => (same(join(dice)), &[]),
        6..8 => (same(ranked(dice)), &[]),
        8 | 9 => (same(over(dice)), &[]),
        10 => (set_operation(dice), &[]),
        _ => (same("SELECT id, k, v * 2 AS v FROM $a a WHERE v IS DISTINCT FROM 1".to_owned()), a.key),
    };
    let filled = |sql: String, a: &str, b: &str| sql.replace("$a", &format!("({a})")).replace("$b", &format!("({b})"));
    Relation { sql: filled(sql, &a.sql, &b.sql), plain_sql: filled(plain_sql, &a.plain_sql, &b.plain_sql), key }
}
