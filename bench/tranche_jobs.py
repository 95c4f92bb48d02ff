"""Tranche, through its commands and its job file."""

import argparse
import json
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import s3
from broker import Job
from cluster import free_port
from data import AVRO_SCHEMA
from engine import BY_EVENT_TIME, FIELDS, LATENESS_S, SAMPLED_COUNTS, SCORED, SLOTS
from processes import Processes

SQL = {
    "wordcount": """SELECT word, count(*) AS n
                    FROM (SELECT unnest(string_to_array(value, ' ')) AS word FROM records) GROUP BY word""",
    "etl": "SELECT id, user_id, shop, country, quantity * price AS total FROM records WHERE kind = 'purchase'",
    "window": """SELECT window_start, shop, count(*) AS n, sum(price) AS total
                 FROM tumble(records, ts, INTERVAL '10 seconds') GROUP BY window_start, window_end, shop""",
    "wide": """SELECT id, buyer.name AS name, buyer.address.city AS city, remark, total, tags[1] AS tag FROM records
               WHERE status = 'paid' AND total > 100""",
    "join": """SELECT v.id AS view_id, p.id AS purchase_id, p.price FROM records v JOIN records p
               ON p.user_id = v.user_id AND p.ts BETWEEN v.ts AND v.ts + INTERVAL '10 seconds'
               WHERE v.kind = 'view' AND p.kind = 'purchase' """,
    "lag": """SELECT user_id, ms, lag(ms) OVER (PARTITION BY user_id ORDER BY ts) AS last_ms
              FROM (SELECT *, CAST(ts AS BIGINT) / 1000 AS ms FROM records)""",
    "ids": f"SELECT id, count(*) AS n FROM records {SAMPLED_COUNTS}",
    "python": f"SELECT * FROM {SCORED.format('records')}",
    **dict.fromkeys(["relay", "parquet", "iceberg", "postgres"], "SELECT * FROM records"),
}
SQL["avro"] = SQL["etl"]
COUNTED_RELAY = "SELECT id, note, count(*) AS n FROM records GROUP BY id, note"
NO_PAGE = ["--http", "127.0.0.1:0"]


@dataclass(frozen=True)
class Tranche:
    program: str
    profile: str | None = None
    flags: tuple[str, ...] = ()
    exactly_once: bool = True
    on_s3: bool = False
    # Counts by id in place of the pass-through query. Each record still has one result.
    with_state: bool = False

    def prepare(self) -> None:
        """The program is built elsewhere."""

    def version(self) -> str:
        return f"Tranche {subprocess.check_output([self.program, '--version'], text=True).split()[1]} ({self.profile})"

    def start(self, job: Job, processes: Processes) -> None:
        end = ["--drain" if job.query in BY_EVENT_TIME else "--until-caught-up"] if job.ends else []
        changes: dict[str, dict[str, object]] = {"": {}, "sink": {}}
        if not self.exactly_once:
            changes["sink"]["guarantee"] = "at-least-once"
        if self.on_s3:
            changes[""]["checkpoint"] = f"s3://{s3.BUCKET}/{job.name}"
        if self.with_state:
            changes[""] |= {"sql": COUNTED_RELAY, "mode": "update"}
        file, variables = job_file(job, changes), s3.variables(job.store) if self.on_s3 else {}
        flags = ["--executors", 1, "--slots", SLOTS, *NO_PAGE, *end, *self.flags]
        processes.start(self.program, "run", file, *flags, **variables)

    def start_cluster(self, job: Job, processes: Processes) -> Callable[[], int]:
        driver = f"127.0.0.1:{free_port()}"
        processes.start(self.program, "driver", job_file(job), "--listen", driver, "--min-executors", 2, *NO_PAGE)
        executor = [self.program, "executor", "--driver", driver, "--slots", 1, "--listen", "127.0.0.1:0", *NO_PAGE]
        workers = [processes.start(*executor, "--id", name) for name in ("e1", "e2")]
        return lambda: workers[0]


def add_record_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--record", action="store_true", help="put each row into results.json as it ends")
    parser.add_argument(
        "--profile", help="the Cargo profile of the binary, for --record; default: its folder in target/"
    )


def from_options(parser: argparse.ArgumentParser, options: argparse.Namespace, program: Path) -> Tranche:
    program = program.resolve()
    in_target = program.parent.parent.name == "target"
    profile = options.profile or (program.parent.name if in_target else None)
    if options.record and not profile:
        parser.error("the binary is not in target/PROFILE/, so --record needs --profile")
    return Tranche(str(program), profile)


def job_file(job: Job, changes: Mapping[str, Mapping[str, object]] | None = None) -> Path:
    """`changes` holds keys to set, by section. The top level's name is empty."""
    top = {"name": job.name, "interval": "0s", "checkpoint": "checkpoint", "sql": SQL[job.query]}
    source: dict[str, object] = {"topics": job.source.split(","), "start": "earliest"}
    if job.first_offset:
        del source["start"]
        source |= {f'start."{job.source}".{n}': job.first_offset for n in range(job.partitions)}
    sink = {"type": "kafka", "topic": job.sink, "format": "json", "guarantee": "exactly-once"}
    if job.query == "wordcount":
        top["mode"], source["format"], sink["key"] = "update", "text", "word"
    elif job.query == "avro":
        (job.folder / "event.avsc").write_text(AVRO_SCHEMA)
        source |= {"format": "avro", "schema_file": "event.avsc"}
    else:
        schema = FIELDS[job.query].replace("STRING", "TEXT").replace("ts BIGINT", "ts TIMESTAMP")
        source |= {"format": "json", "schema": schema}
    if job.query == "ids":
        top["mode"] = "update"
    if job.query == "python":
        top["python"] = "functions.py"
    if job.query in BY_EVENT_TIME:
        source |= {"event_time": "ts", "epoch_unit": "ms", "lateness": f"{LATENESS_S}s"}
    sections: dict[str, Mapping[str, object]] = {
        "": top,
        "[kafka]": {'"bootstrap.servers"': job.bootstrap},
        "[source.records]": source,
        "[sink]": sink,
        "[sink.kafka]": {'"compression.type"': "lz4"},
    }
    elsewhere = {
        "parquet": {"type": "files", "format": "parquet", "path": "output"},
        "iceberg": {"type": "iceberg", "catalog": job.catalog, "table": job.iceberg_table},
        "postgres": {"type": "postgres", "url": job.database, "table": job.sink},
    }
    if job.query in elsewhere:
        sections["[sink]"] = elsewhere[job.query]
        del sections["[sink.kafka]"]
    for name, keys in (changes or {}).items():
        header = name and f"[{name}]"
        sections[header] = {**sections.get(header, {}), **keys}
    return write_toml(job.folder / "job.toml", sections)


def write_toml(path: Path, sections: Mapping[str, Mapping[str, object]]) -> Path:
    with path.open("w") as file:
        for header, keys in sections.items():
            print(header, *(f"{key} = {json.dumps(value)}" for key, value in keys.items()), sep="\n", file=file)
    return path
