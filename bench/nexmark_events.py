"""Nexmark's input, in the proportions and sizes that its generator has by default. `i` numbers the events of all kinds."""

COLUMNS = {
    "person": "id BIGINT, name TEXT, email TEXT, card TEXT, city TEXT, state TEXT, date_time TIMESTAMP, extra TEXT",
    "auction": "id BIGINT, item TEXT, description TEXT, initial_bid BIGINT, reserve BIGINT, date_time TIMESTAMP, "
    "expires TIMESTAMP, seller BIGINT, category BIGINT, extra TEXT",
    "bid": "auction BIGINT, bidder BIGINT, price BIGINT, channel TEXT, url TEXT, date_time TIMESTAMP, extra TEXT",
}
LATENESS_S = 4
# The table of q13.
LABELS = "SELECT range AS label_id, 'label-' || range * 7 AS label FROM range(10000)"

# 10,000 events a second.
TIME = "TIMESTAMP '2024-01-01 07:58:00' + to_milliseconds(i // 10)"
LAST_PERSON, LAST_AUCTION = "(i // 50)", "(i // 50 * 3 + 2)"


def text(field: int, shortest: int, longest: int, of: str = "i") -> str:
    """Random small letters and digits."""
    blocks = " || ".join(f"sha256((draw({of}, {field}) + {n})::TEXT)" for n in range(longest // 42 + 1))
    blocks = f"lower(to_base64(unhex({blocks}))).replace('+', 'x').replace('/', 'y')"
    return f"left({blocks}, {shortest} + draw({of}, {field}) % {longest - shortest + 1})"


def price(field: int) -> str:
    """From 100 to 100 million, evenly by its logarithm."""
    return f"(100 * pow(1e6, draw(i, {field}) % 1000000007 / 1000000007))::BIGINT"


def hot_or_recent(last: str, hot_of_four: int, recent: int, field: int) -> str:
    """The hot id changes with every hundredth. A recent one may be up to ten ahead, and so not be there yet."""
    other = f"greatest({last} + 10 - draw(i, {field + 1}) % {recent + 10}, 0)"
    return f"1000 + if(draw(i, {field}) % 4 < {hot_of_four}, {last} // 100 * 100, {other})"


ROWS = {
    "person": f"""
        SELECT 1000 + {LAST_PERSON} AS id, {text(0, 4, 6)} || ' ' || {text(1, 5, 7)} AS name,
            {text(2, 7, 7)} || '@example.com' AS email, (draw(i, 3) % 10000000000000000)::TEXT AS card,
            ['Bend', 'Boise', 'Fresno', 'Mesa', 'Olympia', 'Casper'][1 + draw(i, 4) % 6] AS city,
            ['OR', 'ID', 'CA', 'AZ', 'WA', 'WY'][1 + draw(i, 4) % 6] AS state,
            {TIME} AS date_time, {text(5, 110, 170)} AS extra
        FROM range(0, $records, 50) AS numbers(i)""",
    "auction": f"""
        SELECT 997 + {LAST_AUCTION} + i % 50 AS id, {text(0, 3, 20)} AS item, {text(1, 3, 100)} AS description,
            {price(2)} AS initial_bid, initial_bid + {price(3)} AS reserve, {TIME} AS date_time,
            date_time + to_milliseconds(1 + draw(i, 4) % 333) AS expires,
            {hot_or_recent(LAST_PERSON, 3, 1000, 5)} AS seller, 10 + draw(i, 7) % 5 AS category,
            {text(8, 310, 470)} AS extra
        FROM range($records) AS numbers(i) WHERE i % 50 IN (1, 2, 3)""",
    # Half of the bids come by four channels, and the others by 10,000.
    "bid": f"""
        SELECT {hot_or_recent(LAST_AUCTION, 2, 100, 0)} AS auction, {hot_or_recent(LAST_PERSON, 3, 1000, 2)} AS bidder,
            {price(4)} AS price, coalesce(['Google', 'Facebook', 'Baidu', 'Apple'][c], 'channel-' || c) AS channel,
            'https://www.example.com/' || {text(8, 3, 5, "c")} || '/' || {text(9, 3, 5, "c")} || '/'
                || {text(10, 3, 5, "c")} || '/item.htm?query=1'
                || if(c > 4 AND c % 10 > 0, '&channel_id=' || draw(c, 11) % 1000000000, '') AS url,
            {TIME} AS date_time, {text(7, 55, 81)} AS extra
        FROM (SELECT i, 1 + draw(i, 6) % if(draw(i, 5) % 2 = 0, 4, 10004) AS c FROM range($records) AS numbers(i))
        WHERE i % 50 > 3""",
}
