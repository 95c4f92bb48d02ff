//! Random queries, each with a twin in plain SQL that has no windows and no state.

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng as Dice;
use tranche_common::job::Mode;

use crate::data::SECOND;

pub struct Case {
    pub mode: Mode,
    pub sql: String,
    pub plain_sql: String,
    /// In `update` mode, how many leading columns name a group.
    pub key_columns: usize,
    pub is_ordered: bool,
    /// The plain SQL leaves out what was late, so some rows may be.
    pub models_late_rows: bool,
}

/// Each has the columns id, k, v and ts. `$` stands for the columns that only the batch engine has.
const STREAMS: &[&str] = &[
    "SELECT id, k, v, ts$ FROM t",
    "SELECT id, k, v, ts$ FROM t",
    "SELECT id, upper(k) AS k, v * 2 AS v, ts$ FROM t WHERE v > -3 OR k IS NULL",
    "SELECT id, k, v, ts$ FROM t UNION ALL SELECT id, k, v + 1, ts$ FROM u",
    "SELECT id, k, v, ts$ FROM t WHERE v < 2 UNION ALL SELECT -id - 1, 'again', v, ts$ FROM t WHERE v > -2",
    "SELECT id, unnest(string_to_array(k, ' ')) AS k, v, ts$ FROM t",
    "SELECT id, unnest([k, 'x', k]) AS k, unnest([v, 1]) AS v, ts$ FROM t",
    "SELECT id, coalesce(name, k) AS k, v, ts$ FROM t LEFT JOIN names ON v = n",
    "SELECT id, name AS k, v, ts$ FROM names RIGHT JOIN t ON v = n AND id % 3 < n",
    "SELECT id, name AS k, v, ts$ FROM names, t WHERE v > n",
    "SELECT id, k, v, ts$ FROM t WHERE v IN (SELECT n FROM names) OR id % 2 = 0",
    "SELECT id, k, v, ts$ FROM t WHERE v NOT IN (SELECT n FROM names WHERE n > 0)",
    "SELECT id, k, v, ts$ FROM t WHERE NOT EXISTS (SELECT 1 FROM names WHERE n = v)",
    "SELECT id, k, v - (SELECT max(n) FROM names) AS v, ts$ FROM t",
];

const KEYS: &[&[&str]] = &[&[], &["k"], &["k"], &["v % 3"], &["v > 0", "k"], &["CAST(v AS DOUBLE) / 2"], &["[k, 'x']"]];

const AGGREGATES: &[&str] = &[
    "count(*)",
    "count(v)",
    "sum(v)",
    "min(v)",
    "max(k)",
    "min(ts)",
    "round(avg(v), 6) + 0",
    "sum(CAST(v AS DECIMAL(12, 2)) / 4)",
    "avg(CAST(v + 1 AS DECIMAL(12, 2)))",
    "count(DISTINCT v)",
    "count(DISTINCT k)",
    "sum(DISTINCT v)",
    "round(avg(DISTINCT v), 6) + 0",
    "count(*) FILTER (WHERE v > 0)",
    "sum(60 / v) FILTER (WHERE v <> 0)",
    "count(DISTINCT k) FILTER (WHERE v % 2 = 0)",
    "approx_distinct(k)",
    "approx_distinct(v)",
    "median(v)",
    "round(percentile_cont(0.25) WITHIN GROUP (ORDER BY v), 3) + 0",
    "approx_percentile_cont(1.0) WITHIN GROUP (ORDER BY v)",
    "round(stddev(v), 5)",
    "round(var_pop(v), 5)",
    "round(covar_pop(v, id) + 0.0000001234, 4) + 0",
    "regr_count(v, id)",
    "bool_and(v > -4)",
    "bool_or(k = 'a')",
    "bit_xor(id)",
    "first_value(v ORDER BY id, v)",
    "last_value(k ORDER BY id, k)",
    "first_value(v ORDER BY id DESC, v) IGNORE NULLS",
    "nth_value(v, 2 ORDER BY id, k, v)",
    "array_agg(v ORDER BY id DESC, v)",
    "array_sort(array_agg(k))",
    "array_sort(array_agg(DISTINCT v))",
    "string_agg(k, ',' ORDER BY id, k)",
    "length(string_agg(k, ','))",
    "max(struct(id, v))",
];

const WHOLE_BATCH_QUERIES: &[&str] = &[
    "SELECT id, k, v FROM s ORDER BY v DESC, id, k LIMIT 7",
    "SELECT id, k, rank() OVER (PARTITION BY k ORDER BY v), sum(v) OVER (PARTITION BY k) FROM s",
    "SELECT s.id AS ours, u.id AS theirs FROM s FULL JOIN u ON s.v = u.v AND s.k = u.k",
    "SELECT id, k FROM s WHERE v > (SELECT avg(v) FROM u)",
    "SELECT name, count(id) FROM names LEFT JOIN s ON v = n GROUP BY name",
    "SELECT k, v % 2, count(*) FROM s GROUP BY ROLLUP (k, v % 2)",
    "SELECT DISTINCT k FROM s",
    "SELECT DISTINCT ON (k) k, v FROM s ORDER BY k, id, v",
    "SELECT k FROM s EXCEPT SELECT k FROM u WHERE v > 2",
    "SELECT c, count(*) FROM (SELECT k, count(*) AS c FROM s GROUP BY k) GROUP BY c",
    "SELECT k, count(*) AS c FROM s GROUP BY k UNION ALL SELECT 'all', count(*) FROM u UNION ALL SELECT 'one', 1",
    "SELECT count(*) FROM s CROSS JOIN u",
];

fn pick<T: Copy>(dice: &mut Dice, choices: &[T]) -> T {
    *choices.choose(dice).unwrap()
}

/// A windowed table, and a query that gives the same rows.
struct Windows {
    table: String,
    plain: String,
}

fn timestamp(micros: &str) -> String {
    format!("arrow_cast({micros}, 'Timestamp(Microsecond, Some(\"UTC\"))')")
}

/// `closed` is an expression for the watermark that each row met.
fn fixed_windows(
    dice: &mut Dice,
    (from, columns): (&str, &str),
    (time, plain_time): (&str, &str),
    closed: &str,
) -> Windows {
    let (slide, size) = pick(dice, &[(2, 2), (5, 5), (6, 6), (2, 6), (3, 7), (4, 6), (1, 9), (2, 19)]);
    let table = if slide == size {
        format!("tumble({from}, {time}, INTERVAL '{size} seconds')")
    } else {
        format!("hop({from}, {time}, INTERVAL '{slide} seconds', INTERVAL '{size} seconds')")
    };
    let steps = Vec::from_iter((0..=size / slide).map(|back| format!("({back})"))).join(", ");
    let (slide, size, micros) = (slide * SECOND, size * SECOND, format!("CAST({from}.{plain_time} AS BIGINT)"));
    let start = format!("({micros} - ({micros} % {slide} + {slide}) % {slide} - back * {slide})");
    let (window_start, window_end) = (timestamp(&start), timestamp(&format!("{start} + {size}")));
    let plain = format!(
        "(SELECT {columns}, {window_start} AS window_start, {window_end} AS window_end
          FROM {from}, (VALUES {steps}) AS steps(back)
          WHERE {start} + {size} > {micros} AND {start} + {size} > {closed})"
    );
    Windows { table, plain }
}

fn sessions(dice: &mut Dice, keys: &[&str]) -> Windows {
    let gap = pick(dice, &[1, 2, 4]);
    let by: String = keys.iter().map(|key| format!(", {key}")).collect();
    let (micros, gap_micros) = ("CAST(ts AS BIGINT)", gap * SECOND);
    let end = timestamp(&format!("max({micros}) OVER (PARTITION BY run{by}) + {gap_micros}"));
    let plain = format!(
        "(SELECT id, k, v, ts, min(ts) OVER (PARTITION BY run{by}) AS window_start, {end} AS window_end
          FROM (SELECT *, sum(begins) OVER (PARTITION BY one{by} ORDER BY ts) AS run
                FROM (SELECT *, CASE WHEN {micros} - lag({micros}) OVER (PARTITION BY one{by} ORDER BY ts) < {gap_micros}
                                     THEN 0 ELSE 1 END AS begins
                      FROM (SELECT *, 1 AS one FROM s))))"
    );
    Windows { table: format!("session(s, ts, INTERVAL '{gap} seconds')"), plain }
}

fn grouped(dice: &mut Dice, keys: &[&str], from: &str) -> String {
    let count = dice.random_range(1..=4);
    let mut columns: Vec<String> = keys.iter().enumerate().map(|(place, key)| format!("{key} AS g{place}")).collect();
    columns.extend(AGGREGATES.sample(dice, count).enumerate().map(|(place, call)| format!("{call} AS a{place}")));
    let group_by = if keys.is_empty() { String::new() } else { format!("GROUP BY {}", keys.join(", ")) };
    // Once true it stays true, so it also suits `update` mode, which takes nothing back.
    let having = pick(dice, &["", "", "HAVING count(*) > 1"]);
    format!("SELECT {} FROM {from} {group_by} {having}", columns.join(", "))
}

/// The kinds of query, in turn.
pub const KINDS: u64 = 16;

pub fn case(kind: u64, dice: &mut Dice) -> Case {
    const NEVER_LATE: &str = "-9000000000000000000";
    let (stream, keys) = (pick(dice, STREAMS), pick(dice, KEYS));
    let bounds = pick(dice, &[&["window_start", "window_end"][..], &["window_start"], &["window_end"]]);
    let window_keys = [bounds, keys].concat();
    let all = ("s", "id, k, v, ts");
    let (mut key_columns, mut is_ordered, mut outer) = (0, false, None);
    // `#` stands for the windows of the stream, and `^` for windows over those.
    let (mode, select, windows) = match kind % KINDS {
        0 => (Mode::Append, "SELECT id, k, v, ts FROM s".to_owned(), None),
        1 => (Mode::Append, "SELECT DISTINCT k, v FROM s".to_owned(), None),
        2 => {
            key_columns = keys.len();
            // With no rows at all, a batch engine still gives a group that no batch has updated.
            (Mode::Update, grouped(dice, keys, "s").replace("FROM s  ", "FROM s HAVING count(*) > 0 --"), None)
        }
        3 => (Mode::Complete, grouped(dice, keys, "s"), None),
        4 => {
            is_ordered = true;
            let ranked = "SELECT k, n, n * 100 / sum(n) OVER () FROM (SELECT k, count(*) AS n FROM s GROUP BY k)";
            (pick(dice, &[Mode::Complete, Mode::PerBatch]), format!("{ranked} ORDER BY n DESC, k LIMIT 3"), None)
        }
        5 => (Mode::PerBatch, grouped(dice, keys, "s"), None),
        6 => (Mode::PerBatch, pick(dice, WHOLE_BATCH_QUERIES).to_owned(), None),
        7 => (Mode::Append, grouped(dice, &window_keys, "#"), Some(fixed_windows(dice, all, ("ts", "ts"), "closed"))),
        8 => {
            key_columns = window_keys.len();
            (Mode::Update, grouped(dice, &window_keys, "#"), Some(fixed_windows(dice, all, ("ts", "ts"), "closed")))
        }
        9 | 10 => {
            let mode = pick(dice, &[Mode::Append, Mode::Append, Mode::Append, Mode::PerBatch]);
            (mode, grouped(dice, &window_keys, "#"), Some(sessions(dice, keys)))
        }
        11 => {
            let windows = fixed_windows(dice, all, ("now()", "arrived"), NEVER_LATE);
            (Mode::Append, grouped(dice, &window_keys, "#"), Some(windows))
        }
        12 => {
            let counts =
                "(SELECT window_start, window_end, k, count(*) AS n FROM # GROUP BY window_start, window_end, k)";
            let select = match dice.random_range(0..3) {
                0 => format!(
                    "SELECT * FROM (SELECT *, rank() OVER (PARTITION BY window_end ORDER BY n DESC) AS place \
                     FROM {counts}) WHERE place <= 2"
                ),
                1 => format!("SELECT window_end, count(*), max(n) FROM {counts} GROUP BY window_end"),
                _ => format!(
                    ", c AS {counts} SELECT c.window_start, k, n FROM c \
                     JOIN (SELECT window_end, max(n) AS most FROM c GROUP BY window_end) AS m \
                     ON c.window_end = m.window_end AND n = most"
                ),
            };
            let windows =
                if dice.random() { sessions(dice, &["k"]) } else { fixed_windows(dice, all, ("ts", "ts"), NEVER_LATE) };
            (Mode::Append, select, Some(windows))
        }
        13 => {
            let edge = pick(dice, &["window_start", "window_end"]);
            outer = Some(fixed_windows(dice, ("fine", "k, n"), (edge, edge), NEVER_LATE));
            key_columns = 1;
            let select = ", fine AS (SELECT window_start, window_end, k, count(*) AS n FROM # GROUP BY 1, 2, 3) \
                          SELECT window_start, sum(n), count(DISTINCT k) FROM ^ GROUP BY window_start";
            let windows = fixed_windows(dice, all, ("ts", "ts"), NEVER_LATE);
            (pick(dice, &[Mode::Append, Mode::Update]), select.to_owned(), Some(windows))
        }
        14 => {
            let select = pick(
                dice,
                &[
                    "SELECT window_start, window_end, id, k FROM #",
                    "SELECT window_end, k, count(*), max(ts - window_start) FROM # GROUP BY window_end, k",
                    "SELECT DISTINCT window_start, k FROM #",
                ],
            );
            let closed = if select.contains("id, k") { NEVER_LATE } else { "closed" };
            (Mode::Append, select.to_owned(), Some(fixed_windows(dice, all, ("ts", "ts"), closed)))
        }
        _ => {
            let mode = pick(dice, &[Mode::Complete, Mode::PerBatch]);
            (mode, grouped(dice, &window_keys, "#"), Some(fixed_windows(dice, all, ("ts", "ts"), NEVER_LATE)))
        }
    };
    let write = |extra_columns: &str, form: fn(&Windows) -> &str| {
        let select =
            select.replace('#', windows.as_ref().map_or("", form)).replace('^', outer.as_ref().map_or("", form));
        format!("WITH s AS ({}) {select}", stream.replace('$', extra_columns))
    };
    Case {
        mode,
        sql: write("", |windows| &windows.table),
        plain_sql: write(", arrived, closed", |windows| &windows.plain),
        key_columns,
        is_ordered,
        models_late_rows: matches!(kind % KINDS, 7 | 8 | 14),
    }
}
