"""Nexmark's 23 queries. What is in braces differs between the engines."""

import re
from dataclasses import dataclass

from nexmark_events import COLUMNS


@dataclass(frozen=True)
class Query:
    sql: str
    # A result that changes goes to a topic with this key. With an empty one, it gets `_diff`.
    key: tuple[str, ...] | None = None
    by_event_time: bool = False
    # Flink tries each of these in place of `sql`.
    for_flink: tuple[str, ...] = ()

    def text(self, dialect: dict[str, str]) -> str:
        return self.sql.format_map(dialect)

    def inputs(self) -> dict[str, str]:
        """The columns that the query names, of each kind of event that it reads."""
        sql = self.text(TRANCHE)
        words = set(re.findall(r"\w+", sql))
        read = (kind for kind in COLUMNS if re.search(rf"(FROM |JOIN |(tumble|hop|session)\(){kind}\b", sql))
        return {kind: ", ".join(c for c in COLUMNS[kind].split(", ") if c.split()[0] in words) for kind in read}


TRANCHE = {
    **{f"tumble_{kind}": f"tumble({kind}, date_time, INTERVAL '10 seconds')" for kind in COLUMNS},
    "hop": "hop(bid, date_time, INTERVAL '2 seconds', INTERVAL '10 seconds')",
    "session": "session(bid, date_time, INTERVAL '10 seconds')",
    "day": "to_char(date_time, '%Y-%m-%d')",
    "minute": "to_char(date_time, '%H:%M')",
    "c_count": "length(extra) - length(replace(extra, 'c', ''))",
    "channel_id": "regexp_match(url, '(&|^)channel_id=([^&]*)')[2]",
    **{f"dir{n}": f"split_part(url, '/', {n + 3})" for n in (1, 2, 3)},
}
FLINK = {
    **{f"tumble_{kind}": f"TUMBLE(TABLE {kind}, DESCRIPTOR(date_time), INTERVAL '10' SECOND)" for kind in COLUMNS},
    "hop": "HOP(TABLE bid, DESCRIPTOR(date_time), INTERVAL '2' SECOND, INTERVAL '10' SECOND)",
    "session": "SESSION(TABLE bid PARTITION BY bidder, DESCRIPTOR(date_time), INTERVAL '10' SECOND)",
    "day": "DATE_FORMAT(date_time, 'yyyy-MM-dd')",
    "minute": "DATE_FORMAT(date_time, 'HH:mm')",
    "c_count": "count_of_c(extra)",
    "channel_id": "REGEXP_EXTRACT(url, '(&|^)channel_id=([^&]*)', 2)",
    **{f"dir{n}": f"SPLIT_INDEX(url, '/', {n + 2})" for n in (1, 2, 3)},
}
WINDOWS = """(SELECT *, time_bucket(INTERVAL {1} SECOND, date_time) - to_seconds(back) AS window_start,
    window_start + INTERVAL 10 SECOND AS window_end FROM {0}, range(0, 10, {1}) AS slides(back))"""
DUCKDB = TRANCHE | {
    **{f"tumble_{kind}": WINDOWS.format(kind, 10) for kind in COLUMNS},
    "hop": WINDOWS.format("bid", 2),
    "session": """(
        SELECT bidder, min(date_time) OVER own AS window_start, max(date_time) OVER own + INTERVAL 10 SECOND AS window_end
        FROM (SELECT *, count(*) FILTER (pause >= INTERVAL 10 SECOND) OVER (PARTITION BY bidder ORDER BY date_time) AS n
              FROM (SELECT *, date_time - lag(date_time) OVER (PARTITION BY bidder ORDER BY date_time) AS pause FROM bid))
        WINDOW own AS (PARTITION BY bidder, n))""",
    "day": "strftime(date_time, '%Y-%m-%d')",
    "minute": "strftime(date_time, '%H:%M')",
    "channel_id": "nullif(regexp_extract(url, '(&|^)channel_id=([^&]*)', 2), '')",
}

BID = "auction, bidder, price, channel, url, date_time, extra"
AUCTION = "a.item, a.description, a.initial_bid, a.reserve, a.date_time AS opened, a.expires, a.seller, a.category"
WHILE_OPEN = "auction a JOIN bid b ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires"
BANDS = {"low": "price < 10000", "middle": "price >= 10000 AND price < 1000000", "high": "price >= 1000000"}
PEAKS = """SELECT b.auction, b.price, b.bidder, b.date_time, b.extra FROM bid b
    JOIN (SELECT max(price) AS price, %s AS closed FROM {tumble_bid} GROUP BY window_start, window_end%s) p
    ON b.price = p.price AND b.date_time BETWEEN %s"""
Q7 = PEAKS % ("window_end", "", "p.closed - INTERVAL '10' SECOND AND p.closed")
Q11 = (
    "SELECT bidder, count(*) AS bids, window_start, window_end FROM {session} GROUP BY bidder, window_start, window_end"
)


def by_band(**counted: str) -> str:
    """Each count over all bids, and over those of each band of prices."""
    filters = {"all": "", **{band: f" FILTER (WHERE {test})" for band, test in BANDS.items()}}
    return ", ".join(
        f"count({of}){only} AS {band}_{name}" for name, of in counted.items() for band, only in filters.items()
    )


COUNTS = by_band(bids="*", bidders="DISTINCT bidder", auctions="DISTINCT auction")
QUERIES = {
    "q0": Query("SELECT auction, bidder, price, date_time, extra FROM bid"),
    "q1": Query("SELECT auction, bidder, CAST(0.908 AS DECIMAL(4, 3)) * price AS euros, date_time, extra FROM bid"),
    "q2": Query("SELECT auction, price FROM bid WHERE auction % 123 = 0"),
    "q3": Query(
        """SELECT name, city, state, a.id FROM auction a JOIN person p ON a.seller = p.id
        WHERE category = 10 AND state IN ('OR', 'ID', 'CA')"""
    ),
    "q4": Query(
        f"""SELECT category, avg(CAST(best AS DOUBLE)) AS mean
        FROM (SELECT a.category, max(b.price) AS best FROM {WHILE_OPEN} GROUP BY a.id, a.category) GROUP BY category""",
        key=("category",),
    ),
    "q5": Query(
        """WITH bids AS (SELECT auction, count(*) AS n, window_start, window_end FROM {hop}
                         GROUP BY auction, window_start, window_end)
        SELECT auction, n FROM bids b
        JOIN (SELECT max(n) AS most, window_start, window_end FROM bids GROUP BY window_start, window_end) m
        ON b.window_start = m.window_start AND b.window_end = m.window_end AND n >= most""",
        by_event_time=True,
    ),
    "q6": Query(
        f"""SELECT seller, avg(CAST(price AS DOUBLE))
            OVER (PARTITION BY seller ORDER BY date_time, id ROWS BETWEEN 10 PRECEDING AND CURRENT ROW) AS mean
        FROM (SELECT id, seller, price, b.date_time,
                  row_number() OVER (PARTITION BY id, seller ORDER BY price DESC, b.date_time) AS place FROM {WHILE_OPEN})
        WHERE place = 1""",
        key=(),
    ),
    "q7": Query(
        Q7,
        by_event_time=True,
        # The second is an interval join.
        for_flink=(
            Q7,
            PEAKS
            % (
                "window_time",
                ", window_time",
                "p.closed - INTERVAL '9.999' SECOND AND p.closed + INTERVAL '0.001' SECOND",
            ),
        ),
    ),
    "q8": Query(
        """SELECT id, name, p.window_start
        FROM (SELECT id, name, window_start, window_end FROM {tumble_person} GROUP BY id, name, window_start, window_end) p
        JOIN (SELECT seller, window_start, window_end FROM {tumble_auction} GROUP BY seller, window_start, window_end) a
        ON id = seller AND p.window_start = a.window_start AND p.window_end = a.window_end""",
        by_event_time=True,
    ),
    "q9": Query(
        f"""SELECT id, item, description, initial_bid, reserve, opened, expires, seller, category, auction_extra,
            auction, bidder, price, date_time, extra
        FROM (SELECT id, {AUCTION}, a.extra AS auction_extra, b.auction, bidder, price, b.date_time, b.extra,
                  row_number() OVER (PARTITION BY id ORDER BY price DESC, b.date_time) AS place FROM {WHILE_OPEN})
        WHERE place = 1""",
        key=("id",),
    ),
    "q10": Query("SELECT auction, bidder, price, date_time, extra, {day} AS dt, {minute} AS hm FROM bid"),
    "q11": Query(
        Q11,
        by_event_time=True,
        for_flink=(
            Q11,
            """SELECT bidder, count(*), SESSION_START(date_time, INTERVAL '10' SECOND),
                SESSION_END(date_time, INTERVAL '10' SECOND)
            FROM bid GROUP BY bidder, SESSION(date_time, INTERVAL '10' SECOND)""",
        ),
    ),
    # Nexmark has processing time here, whose result could not be checked.
    "q12": Query(Q11.replace("{session}", "{tumble_bid}"), by_event_time=True),
    "q13": Query(
        "SELECT auction, bidder, price, date_time, label FROM bid JOIN labels ON auction % 10000 = label_id",
        for_flink=("SELECT auction, bidder, price, date_time, label_of(auction % 10000) FROM bid",),
    ),
    "q14": Query(
        """SELECT auction, bidder, euros,
            CASE WHEN h >= 8 AND h <= 18 THEN 'day' WHEN h <= 6 OR h >= 20 THEN 'night' ELSE 'other' END AS part_of_day,
            date_time, extra, {c_count} AS c_count
        FROM (SELECT *, CAST(0.908 AS DECIMAL(4, 3)) * price AS euros, extract(HOUR FROM date_time) AS h FROM bid)
        WHERE euros > 1000000 AND euros < 50000000"""
    ),
    "q15": Query(f"SELECT {{day}} AS dt, {COUNTS} FROM bid GROUP BY {{day}}", key=("dt",)),
    "q16": Query(
        f"SELECT channel, {{day}} AS dt, max({{minute}}) AS hm, {COUNTS} FROM bid GROUP BY channel, {{day}}",
        key=("channel", "dt"),
    ),
    "q17": Query(
        f"""SELECT auction, {{day}} AS dt, {by_band(bids="*")}, min(price) AS lowest, max(price) AS highest,
            avg(CAST(price AS DOUBLE)) AS mean, sum(price) AS total
        FROM bid GROUP BY auction, {{day}}""",
        key=("auction", "dt"),
    ),
    # By the event time alone, which gives Flink its operator for de-duplication.
    "q18": Query(
        f"""SELECT {BID} FROM (
            SELECT *, row_number() OVER (PARTITION BY bidder, auction ORDER BY date_time DESC) AS place FROM bid
        ) WHERE place = 1""",
        key=("bidder", "auction"),
        by_event_time=True,
    ),
    "q19": Query(
        f"""SELECT {BID}, place FROM (
            SELECT *, row_number() OVER (PARTITION BY auction ORDER BY price DESC) AS place FROM bid
        ) WHERE place <= 10""",
        key=("auction", "place"),
    ),
    "q20": Query(
        f"""SELECT b.auction, bidder, price, channel, url, b.date_time, b.extra, {AUCTION}, a.extra AS auction_extra
        FROM bid b JOIN auction a ON b.auction = a.id WHERE category = 10"""
    ),
    "q21": Query(
        """SELECT * FROM (
            SELECT auction, bidder, price, channel,
                CASE lower(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2'
                    WHEN 'baidu' THEN '3' ELSE {channel_id} END AS channel_id
            FROM bid
        ) WHERE channel_id IS NOT NULL"""
    ),
    "q22": Query("SELECT auction, bidder, price, channel, {dir1} AS dir1, {dir2} AS dir2, {dir3} AS dir3 FROM bid"),
}
# Bids can tie in these two. So each row must be a bid, and only the columns that a tie leaves certain are compared.
CERTAIN = {"q18": "bidder, auction, date_time", "q19": "auction, place, price"}
