//! What to write in place of the forms from other engines that do not run.

const WINDOW: &str = "a window stands in FROM, as in SELECT window_start, count(*) FROM tumble(orders, ts, INTERVAL \
                      '1 minute') GROUP BY window_start, window_end; so do hop and session";
pub(crate) const UNNEST: &str =
    "give it one array, or call unnest in SELECT, as in SELECT id, unnest(items) AS item FROM orders";

/// Each entry is names in lower case, and the remedy.
const FUNCTIONS: &[(&[&str], &str)] = &[
    (&["tumble", "hop", "session"], WINDOW),
    (
        &["tumble_start", "tumble_end", "hop_start", "hop_end", "session_start", "session_end"],
        "GROUP BY the window, with the same arguments",
    ),
    (&["collect"], "write array_agg(x)"),
    (&["arg_max"], "write max_by(x, y)"),
    (&["arg_min"], "write min_by(x, y)"),
    (&["iff"], "write if(condition, x, y)"),
    (&["json_extract"], "write get_json_object(text, '$.key')"),
    (&["epoch_ms"], "write unix_millis(time)"),
    (&["strftime", "format_datetime"], "write to_char(time, '%Y-%m-%d')"),
    (&["strptime", "str_to_date", "parse_datetime"], "write to_timestamp(text, '%Y-%m-%d')"),
    (&["convert_tz"], "write time AT TIME ZONE 'Europe/Berlin'"),
    (&["split_index"], "write split_part(text, delimiter, place), which counts from 1"),
    (&["json_object"], "write to_json(named_struct('key', value))"),
    (&["week"], "write weekofyear(time)"),
];

/// Each entry is a keyword, whose form it is, and the remedy.
pub(super) const KEYWORDS: &[(&str, &str, &str)] = &[
    ("system_time", "FOR SYSTEM_TIME AS OF takes a column, and ON must follow", super::system_time::REMEDY),
    (
        "match_recognize",
        "MATCH_RECOGNIZE is not supported",
        "GROUP BY the key over session(...), and test the rows of array_agg(x ORDER BY ts)",
    ),
    ("pivot", "PIVOT is not supported", "write an aggregate for each column, as in sum(x) FILTER (WHERE kind = 'a')"),
    ("unpivot", "UNPIVOT is not supported", "write a SELECT for each column, with UNION ALL between them"),
];

pub(super) fn remedy_for_function(name: &str) -> Option<String> {
    let name = name.to_lowercase();
    FUNCTIONS.iter().find(|(names, _)| names.contains(&&*name)).map(|(_, remedy)| (*remedy).to_owned())
}
