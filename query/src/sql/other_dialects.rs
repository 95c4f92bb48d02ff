//! What to write in place of the forms that users bring from Spark and Flink.

const WINDOW: &str = "a window stands in FROM, as in SELECT window_start, count(*) FROM tumble(orders, ts, INTERVAL \
                      '1 minute') GROUP BY window_start, window_end; so do hop and session";
const REGEXP: &str = "write regexp_like(text, 'pattern'), or text ~ 'pattern'";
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
    (&["rlike", "regexp"], REGEXP),
    (&["regexp_extract", "regexp_substr"], "write regexp_match(text, '(pattern)')[1]"),
    (&["unix_timestamp"], "write to_unixtime(time)"),
    (&["unix_millis", "epoch_ms"], "write CAST(time AS BIGINT) / 1000"),
    (&["timestamp_millis", "to_timestamp_ltz"], "write to_timestamp_millis(number)"),
    (&["date"], "write CAST(time AS DATE)"),
    (&["strftime", "format_datetime"], "write to_char(time, '%Y-%m-%d')"),
    (&["strptime", "str_to_date", "parse_datetime"], "write to_timestamp(text, '%Y-%m-%d')"),
    (&["date_add", "dateadd", "date_sub", "timestampadd", "add_months"], "write time + INTERVAL '1 day', or with -"),
    (
        &["datediff", "date_diff", "timestampdiff"],
        "subtract two DATEs for days, or their to_unixtime for seconds; to bound a join, write b.ts <= a.ts + INTERVAL '10 seconds'",
    ),
    (&["from_utc_timestamp", "convert_tz", "convert_timezone"], "write time AT TIME ZONE 'Europe/Berlin'"),
    (&["size"], "write cardinality(x)"),
    (&["len"], "write length(text)"),
    (&["mod"], "write x % y"),
    (&["isnull", "isnotnull"], "write x IS NULL, or x IS NOT NULL"),
];

/// Functions that give a part of a time, and the name of that part.
const DATE_PARTS: &[(&[&str], &str)] = &[
    (&["year"], "year"),
    (&["quarter"], "quarter"),
    (&["month"], "month"),
    (&["week", "weekofyear"], "week"),
    (&["day", "dayofmonth"], "day"),
    (&["dayofweek", "weekday"], "dow"),
    (&["dayofyear"], "doy"),
    (&["hour"], "hour"),
    (&["minute"], "minute"),
    (&["second"], "second"),
];

/// Each entry is a keyword, whose form it is, and the remedy.
pub(super) const KEYWORDS: &[(&str, &str, &str)] = &[
    ("descriptor", "TABLE(...) and DESCRIPTOR(...) are Flink's", WINDOW),
    ("system_time", "FOR SYSTEM_TIME AS OF takes a column, and ON must follow", super::system_time::REMEDY),
    ("explode", "explode and LATERAL VIEW are Spark's", UNNEST),
    ("rlike", "RLIKE is not supported", REGEXP),
    ("regexp", "REGEXP is not supported", REGEXP),
    (
        "match_recognize",
        "MATCH_RECOGNIZE is not supported",
        "GROUP BY the key over session(...), and test the rows of array_agg(x ORDER BY ts)",
    ),
    ("pivot", "PIVOT is not supported", "write an aggregate for each column, as in sum(x) FILTER (WHERE kind = 'a')"),
    ("unpivot", "UNPIVOT is not supported", "write a SELECT for each column, with UNION ALL between them"),
    ("div", "DIV is not supported", "write /, which drops the remainder of two integers"),
];

pub(super) fn remedy_for_function(name: &str) -> Option<String> {
    let name = name.to_lowercase();
    let find = |table: &[(&[&str], &'static str)]| Some(table.iter().find(|(names, _)| names.contains(&&*name))?.1);
    find(FUNCTIONS).map(str::to_owned).or_else(|| Some(format!("write date_part('{}', time)", find(DATE_PARTS)?)))
}
