"""Checks an engine's committed output against what DuckDB computes from the same input."""

import functools
import subprocess
import time
from dataclasses import dataclass, replace
from pathlib import Path

import data
import database
import duckdb
import lake
from broker import Job, committed_output
from confluent_kafka import KafkaError
from copies import Copies
from engine import ORDER_FIELDS, RISKY
from install import kafka_tool

from spark import Spark


@dataclass(frozen=True)
class Answer:
    input: str
    expected: str
    columns: dict[str, str]
    actual: str = "FROM output"
    # In place of `expected`, where that would be too slow over many copies of the input.
    of_copies: str = ""


ORDER_COLUMNS = dict(field.replace("STRING", "TEXT").split() for field in ORDER_FIELDS.split(", "))

# Engines that drain also emit the window of the closing records, and Spark does not. It is left out on both sides.
ANSWERS = {
    "wordcount": Answer(
        "lines",
        "SELECT word, count(*) FROM (SELECT unnest(string_split(line, ' ')) AS word FROM input) GROUP BY word",
        {"word": "TEXT", "n": "BIGINT"},
        "SELECT word, max(n) FROM output GROUP BY word",
        """SELECT word, count(*) * (SELECT count(*) FROM copies)
           FROM (SELECT unnest(string_split(line, ' ')) AS word FROM original) GROUP BY word""",
    ),
    "etl": Answer(
        "events",
        "SELECT id, user_id, shop, country, quantity * price FROM input WHERE kind = 'purchase'",
        {"id": "BIGINT", "user_id": "BIGINT", "shop": "TEXT", "country": "TEXT", "total": "BIGINT"},
    ),
    "wide": Answer(
        "orders",
        """SELECT id, buyer.name, buyer.address.city, remark, total, tags[1] FROM input
           WHERE status = 'paid' AND total > 100""",
        {"id": "BIGINT", "name": "TEXT", "city": "TEXT", "remark": "TEXT", "total": "DOUBLE", "tag": "TEXT"},
    ),
    "window": Answer(
        "events",
        """SELECT ts // 10000 * 10000 AS start, shop, count(*), sum(price) FROM input
           WHERE start < (SELECT max(ts) - 20000 FROM input) GROUP BY start, shop""",
        {"window_start": "TEXT", "shop": "TEXT", "n": "BIGINT", "total": "BIGINT"},
        """SELECT epoch_ms(window_start::TIMESTAMP) AS start, shop, n, total FROM output
           WHERE start < (SELECT max(ts) - 20000 FROM input)""",
    ),
    "join": Answer(
        "events",
        """SELECT v.id, p.id, p.price FROM input v JOIN input p
           ON p.user_id = v.user_id AND p.ts BETWEEN v.ts AND v.ts + 10000
           WHERE v.kind = 'view' AND p.kind = 'purchase' """,
        dict.fromkeys(["view_id", "purchase_id", "price"], "BIGINT"),
    ),
    # Engines differ on one user's events of one millisecond, so those are left out on both sides.
    "lag": Answer(
        "events",
        """SELECT user_id, ts, lag(ts) OVER (PARTITION BY user_id ORDER BY ts) FROM input
           QUALIFY count(*) OVER (PARTITION BY user_id, ts) = 1""",
        dict.fromkeys(["user_id", "ms", "last_ms"], "BIGINT"),
        "FROM output QUALIFY count(*) OVER (PARTITION BY user_id, ms) = 1",
    ),
    # The model of scoring/risk_model.py, written again. Scores are compared to six places.
    "python": Answer(
        "events",
        f"""SELECT id, user_id, round(score * 1e6)::BIGINT FROM (
                SELECT id, user_id, ln(quantity * price) AS amount,
                    list_position(['DE', 'JP', 'US', 'FR', 'IN', 'GB', 'BR', 'NG'], country) / 10 AS risk,
                    1 / (1 + exp(1.9
                        - 1.1 * greatest(0, -6.1 + 0.62 * amount + 1.3 * risk - 0.05 * quantity)
                        + 0.9 * greatest(0, 2.4 - 0.31 * amount - 0.8 * risk + 0.21 * quantity)
                        - 0.7 * greatest(0, -1.7 + 0.08 * amount + 2.2 * risk + 0.12 * quantity))) AS score
                FROM input)
            WHERE score > {RISKY}""",
        {"id": "BIGINT", "user_id": "BIGINT", "score": "DOUBLE"},
        "SELECT id, user_id, round(score * 1e6)::BIGINT FROM output",
    ),
}
ANSWERS["avro"] = replace(ANSWERS["etl"], input="avro")
ANSWERS["parquet"] = ANSWERS["iceberg"] = ANSWERS["postgres"] = Answer(
    "events", f"SELECT {', '.join(ORDER_COLUMNS)} FROM input", ORDER_COLUMNS
)


def check(job: Job, records: int) -> int:
    """Returns how many records the engine wrote."""
    rows = data.parquet(ANSWERS[job.query].input, records)
    return compare(job, expected(job.query, records), {"input": f"'{rows}'"})


def check_copies(job: Job, copies: Copies) -> int:
    """Returns how many records the engine wrote."""
    return compare(job, expected_of_copies(job.query, copies), copies.tables())


def compare(job: Job, right: tuple[int, int], tables: dict[str, str]) -> int:
    answer = ANSWERS[job.query]
    output = saved_output(job, answer.columns)
    actual = digest(answer.actual, **tables, output=output)
    if actual != right:
        raise RuntimeError(f"wrong result: (rows, checksum) is {actual}, not {right}")
    return actual[0] if answer.actual == "FROM output" else digest("FROM output", output=output)[0]


def check_maintained(job: Job, records: int) -> None:
    """Spark must read the right rows from an Iceberg table, and so must both readers once it has maintained it."""
    table, files = f"lake.{job.iceberg_table}", lake.data_files(job)
    before, after = job.folder / "before", job.folder / "after"
    export = "INSERT OVERWRITE DIRECTORY '{}' USING parquet SELECT * FROM " + table
    statements = [
        export.format(before),
        f"CALL lake.system.rewrite_data_files(table => '{table}', options => map('rewrite-all', 'true'))",
        f"CALL lake.system.rewrite_manifests('{table}')",
        f"CALL lake.system.expire_snapshots(table => '{table}', older_than => TIMESTAMP '9999-01-01', retain_last => 1)",
        export.format(after),
    ]
    Spark(iceberg=True).execute(job, statements)
    for folder in (before, after):
        if (actual := digest(f"FROM '{folder}/*.parquet'")) != (right := expected(job.query, records)):
            raise RuntimeError(f"Spark reads (rows, checksum) {actual} {folder.name} maintenance, not {right}")
    if left := [path for path in files if path.exists()]:
        raise RuntimeError(f"Spark's maintenance left {len(left)} of {len(files)} data files, such as {left[0]}")
    check(job, records)


def saved_output(job: Job, columns: dict[str, str]) -> str:
    """What DuckDB reads the committed output from."""
    path = job.folder / "saved"
    if job.query == "parquet":
        return f"read_parquet('{job.folder}/output/*.parquet')"
    if job.query == "iceberg":
        lake.export(job, path)
        return f"read_parquet('{path}')"
    if job.query == "postgres":
        database.export_and_drop(job, path)
        return f"read_csv('{path}', header = false, columns = {columns})"
    download(job, path)
    return f"read_json('{path}', format = 'newline_delimited', columns = {columns})"


@functools.cache
def expected(query: str, records: int) -> tuple[int, int]:
    answer = ANSWERS[query]
    return digest(answer.expected, input=f"'{data.parquet(answer.input, records)}'")


@functools.cache
def expected_of_copies(query: str, copies: Copies) -> tuple[int, int]:
    answer = ANSWERS[query]
    return digest(answer.of_copies or answer.expected, **copies.tables())


def connect(tables: dict[str, str]) -> duckdb.DuckDBPyConnection:
    db = duckdb.connect()
    db.execute("SET enable_progress_bar = false")
    for name, table in tables.items():
        db.execute(f"CREATE VIEW {name} AS FROM {table}")
    return db


def digest(sql: str, **tables: str) -> tuple[int, int]:
    with connect(tables) as db:
        row = "concat_ws('|', *COLUMNS(*))"
        [(rows, checksum)] = db.execute(f"SELECT count(*), sum(hash({row})) FROM ({sql})").fetchall()
    return rows, checksum


def download(job: Job, path: Path, by_key: bool = False) -> None:
    """`by_key` saves only the last value of each key."""
    time.sleep(0.5)  # a commit returns before its markers reach the partitions
    if not by_key:
        command = kafka_tool("Bulk", "save", job.bootstrap, job.sink, job.partitions, path)
        subprocess.run(command, check=True, timeout=600)
        return
    last: dict[bytes | None, bytes | None] = {}
    unfinished = set(range(job.partitions))
    deadline = time.monotonic() + 600
    with committed_output(job, report_end=True) as consumer, path.open("wb") as file:
        while unfinished:
            if time.monotonic() > deadline:
                raise RuntimeError(f"could not read {job.sink} to its end")
            for message in consumer.consume(10_000, 0.1):
                if (error := message.error()) is None:
                    last[message.key()] = message.value()
                elif error.code() == KafkaError._PARTITION_EOF:
                    unfinished.discard(message.partition())
                else:
                    raise RuntimeError(error.str())
        file.writelines(value + b"\n" for value in last.values() if value)
