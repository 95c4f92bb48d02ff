"""The input: the same rows every time, kept as Parquet in the cache and copied into Kafka."""

import json
import os
import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import duckdb
import nexmark_events
from broker import Broker
from confluent_kafka import Producer
from install import HOME

PARTITIONS = 8
SEED = 1
FIRST_MS = 1_704_067_200_000
EVENTS_PER_MS = 50
VOCABULARY = 50_000

# Lines have 8 to 12 words. A word's rank is log-uniform, which is Zipf's law with exponent 1.
# It is spelled as its rank in base 26, then letters that depend on the rank: 4 to 9 letters in all.
LINES = f"""
WITH vocabulary AS (
    SELECT list(
        translate(lpad(to_base(rank, 26), 4, '0'), '0123456789', 'qrstuvwxyz').lower()
            || translate(md5(rank::TEXT), '0123456789', 'ghilnorstu')[:(hash(rank) % 6)::INT]
        ORDER BY rank) AS words
    FROM range(1, {VOCABULARY + 1}) AS ranks(rank)
)
SELECT array_to_string(list_transform(range(8 + (draw(i, 0) % 5)::INT), lambda position:
    words[floor(pow({VOCABULARY + 1}, draw(i, position + 1) % 1000000007 / 1000000007))::INT]), ' ') AS line
FROM range($records) AS numbers(i), vocabulary
"""

# Events are up to 2 s out of order. Those that are `closing` lie a minute ahead, and close every other window.
EVENTS = f"""
SELECT i AS id,
    {FIRST_MS} + i // {EVENTS_PER_MS} + if({{closing}}, 60000, draw(i, 0) % 2000) AS ts,
    draw(i, 1) % 1000000 AS user_id,
    'shop-' || draw(i, 2) % 10000 AS shop,
    ['view', 'click', 'cart', 'purchase'][1 + draw(i, 3) % 4] AS kind,
    ['US', 'DE', 'IN', 'BR', 'JP', 'FR', 'GB', 'NG'][1 + draw(i, 4) % 8] AS country,
    1 + draw(i, 5) % 9 AS quantity,
    100 + draw(i, 6) % 20000 AS price,
    printf('%016x', draw(i, 7)) AS visit,
    '/catalog/products/' || draw(i, 8) % 100000 || '?ref=home' AS url
FROM range($records) AS numbers(i)
"""

# About 650 bytes of nested JSON, with escapes and text beyond ASCII.
ORDERS = f"""
SELECT i AS id,
    ['new', 'paid', 'sent', 'returned'][1 + draw(i, 0) % 4] AS status,
    'Said "' || ['ring twice', 'déjà vu', '受け取り', 'C:\\drop'][1 + draw(i, 1) % 4] || '"' || chr(10) || i AS remark,
    draw(i, 2) % 100000 / 4 AS total,
    list_transform(range(1 + draw(i, 3) % 4), lambda n: 'tag-' || (draw(i, 4) + n) % 500) AS tags,
    {{'name': 'Buyer ' || draw(i, 5) % 1000000, 'email': printf('b%d@example.com', draw(i, 5) % 1000000),
      'address': {{'street': draw(i, 6) % 900 || ' Main St' || chr(9) || 'Flat ' || draw(i, 7) % 50,
                  'city': ['Zürich', 'São Paulo', 'Lagos', '東京'][1 + draw(i, 8) % 4], 'zip': draw(i, 9) % 100000}},
      'is_member': draw(i, 10) % 2 = 0}} AS buyer,
    list_transform(range(1 + draw(i, 11) % 4), lambda n:
        {{'sku': printf('%08x', (draw(i, 12) >> n) % 4000000000), 'count': 1 + n, 'price': draw(i, 13) % 9000 / 4}}) AS items,
    {FIRST_MS} + i AS placed_at, if(draw(i, 14) % 3 = 0, 'SALE' || i % 100, NULL) AS coupon,
    printf('%016x%016x', draw(i, 14), draw(i, 15)) AS trace,
    'Mozilla/5.0 (X11; Linux x86_64) Browser/' || 100 + i % 30 || '.0' AS agent,
    'https://shop.example.com/cart?step=' || i % 5 || '&from=' || draw(i, 15) % 10000 AS referrer,
    'EUR' AS currency, i % 7 AS warehouse, i % 11 = 0 AS is_gift, draw(i, 2) % 2000 / 8 AS tax
FROM range($records) AS numbers(i)
"""
ORDER_KEYS = (
    "id status remark total tags buyer items placed_at coupon trace agent referrer currency warehouse is_gift tax"
)
FIELD_ORDERS = 8

EVENT_TYPES = dict.fromkeys(["id", "ts", "user_id"], "long") | dict.fromkeys(["shop", "kind", "country"], "string")
EVENT_TYPES |= {"quantity": "long", "price": "long", "visit": "string", "url": "string"}


def avro_schema(names: Iterable[str]) -> str:
    fields = [{"name": name, "type": EVENT_TYPES[name]} for name in names]
    return json.dumps({"type": "record", "name": "Event", "fields": fields})


AVRO_SCHEMA = avro_schema(EVENT_TYPES)
# Avro's long in hex, for numbers that are not negative: doubled, then seven bits a byte, lowest first.
AVRO_LONG = """CREATE MACRO avro_long(n) AS concat({})""".format(
    ", ".join(
        f"if({k} = 0 OR (n * 2) >> {7 * k} > 0, "
        f"printf('%02x', ((n * 2) >> {7 * k} & 127) + if((n * 2) >> {7 * k + 7} > 0, 128, 0)), '')"
        for k in range(7)
    )
)


def avro_record() -> str:
    parts = (
        f"avro_long({name})" if kind == "long" else f"avro_long(strlen({name})), hex({name})"
        for name, kind in EVENT_TYPES.items()
    )
    return f"unhex(concat({', '.join(parts)}))"


def shuffled_json() -> str:
    """Each record has one of several orders of its fields, picked at random."""
    keys, dice = ORDER_KEYS.split(), random.Random(SEED)
    orders = (", ".join(dice.sample(keys, len(keys))) for _ in range(FIELD_ORDERS))
    cases = " ".join(f"WHEN {n} THEN to_json(struct_pack({order}))" for n, order in enumerate(orders))
    return f"encode(CASE hash(id) % {FIELD_ORDERS} {cases} END)"


@dataclass(frozen=True)
class Input:
    rows: str
    record: str
    codec: str = "lz4"


IS_SPOILED = "id % 100 = 0"
ROWS = {
    "lines": LINES,
    "events": EVENTS.format(closing=f"i >= $records - {PARTITIONS}"),
    "endless": EVENTS.format(closing="false"),
    "orders": ORDERS,
    **nexmark_events.ROWS,
}
INPUTS = {
    "lines": Input("lines", "encode(line)"),
    "events": Input("events", "encode(to_json(input))"),
    "endless": Input("endless", "encode(to_json(input))"),
    "spoiled": Input("events", f"encode(left(to_json(input), if({IS_SPOILED}, 150, 1000)))"),
    "avro": Input("events", avro_record()),
    "orders": Input("orders", shuffled_json(), "zstd"),
    **{kind: Input(kind, "encode(to_json(input))") for kind in nexmark_events.ROWS},
}


def parquet(kind: str, records: int) -> Path:
    kind = INPUTS[kind].rows
    path = HOME / f"{kind}-{records}-seed{SEED}.parquet"
    if not path.exists():
        partial = path.with_suffix(".partial")
        with duckdb.connect() as db:
            db.execute("SET enable_progress_bar = false")
            db.execute(f"CREATE MACRO draw(i, field) AS (hash(i * 16 + field + ({SEED}::BIGINT << 40)) >> 1)::BIGINT")
            db.execute(f"COPY ({ROWS[kind]}) TO '{partial}' (FORMAT parquet)", {"records": records})
        partial.rename(path)
    return path


def bulk_producer(bootstrap: str, more: Mapping[str, object]) -> Producer:
    settings = {"batch.size": 256 << 10, "linger.ms": 100, "queue.buffering.max.messages": 0}
    return Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True, **settings, **more})


def deal(producer: Producer, name: str, sql: str) -> None:
    """Deals the records of `sql` out in turn, so that all partitions advance through event time together."""
    with duckdb.connect() as db:
        db.execute(f"SET enable_progress_bar = false; {AVRO_LONG}")
        db.execute(sql)
        while rows := db.fetchmany(PARTITIONS * 50_000):
            for partition in range(PARTITIONS):
                for (value,) in rows[partition::PARTITIONS]:
                    producer.produce(name, value, None, partition)
            if producer.flush(120):
                raise RuntimeError(f"could not fill {name}")


def topic(broker: Broker, kind: str, records: int) -> str:
    name = f"{kind}-{records}"
    if broker.has(name):
        return name
    broker.create(name, PARTITIONS)
    records_sql = f"SELECT {INPUTS[kind].record} FROM '{parquet(kind, records)}' AS input"
    deal(bulk_producer(broker.bootstrap, {"compression.type": INPUTS[kind].codec}), name, records_sql)
    os.sync()  # or the first engine to run would share the disk with the writing of its input
    return name
