//! What to write in place of the forms that users bring from Spark and Flink.

const WINDOW: &str = "a window stands in FROM, as in SELECT window_start, count(*) FROM tumble(orders, ts, INTERVAL \
                      '1 minute') GROUP BY window_start, window_end; so do hop and session";
pub(crate) const UNNEST: &str = "call unnest in SELECT, as in SELECT id, unnest(items) AS item FROM orders";

/// Each entry is names in lower case, and the remedy.
const FUNCTIONS: &[(&[&str], &str)] = &[
    (&["window", "session_window", "tumble", "hop", "session"], WINDOW),
    (&["tumble_start", "tumble_end", "hop_start", "hop_end", "session_start", "session_end"], WINDOW),
    (&["explode", "explode_outer"], UNNEST),
    (&["split"], "write string_to_array(text, delimiter); the delimiter is not a pattern"),
    (&["collect_list", "collect"], "write array_agg(x)"),
    (&["collect_set"], "write array_agg(DISTINCT x)"),
    (&["listagg"], "write string_agg(x, ',')"),
    (&["approx_count_distinct"], "write approx_distinct(x)"),
    (&["percentile_approx", "approx_percentile"], "write approx_percentile_cont(0.5) WITHIN GROUP (ORDER BY x)"),
    (&["count_if"], "write count(*) FILTER (WHERE condition)"),
    (&["max_by", "arg_max", "last"], "write last_value(x ORDER BY y)"),
    (&["min_by", "arg_min", "first"], "write first_value(x ORDER BY y)"),
    (&["if", "iff"], "write CASE WHEN condition THEN x ELSE y END"),
    (&["proctime"], "write now(), which is the batch time"),
    (&["get_json_object", "json_value", "json_extract"], "write json_as_text(text, 'key', 'inner key')"),
    (&["from_json"], "set format = \"json\" and a schema in the [source], or use json_get_str and its kin"),
];

/// Each entry is a keyword, whose form it is, and the remedy.
pub(super) const KEYWORDS: &[(&str, &str, &str)] = &[
    ("descriptor", "TABLE(...) and DESCRIPTOR(...) are Flink's", WINDOW),
    ("system_time", "FOR SYSTEM_TIME AS OF is Flink's", "leave it out: each batch joins one version of a [table]"),
    ("explode", "explode and LATERAL VIEW are Spark's", UNNEST),
];

pub(super) fn remedy_for_function(name: &str) -> Option<&'static str> {
    let name = name.to_lowercase();
    FUNCTIONS.iter().find(|(names, _)| names.contains(&name.as_str())).map(|&(_, remedy)| remedy)
}
