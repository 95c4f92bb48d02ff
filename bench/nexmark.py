"""Runs Nexmark beside Flink. README.md says what the figures mean."""

import argparse
import functools
import signal
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import answers
import data
import duckdb
import flink
import tranche_jobs
from broker import Broker, Job
from cluster import Cluster, kafka_version
from engine import SLOTS
from install import HOME
from nexmark_events import LABELS, LATENESS_S
from nexmark_queries import BID, CERTAIN, DUCKDB, FLINK, QUERIES, TRANCHE, Query
from processes import Processes
from report import nexmark_table
from results import Figures, new_row, record
from tranche_jobs import Tranche

SMALL, LARGER_BY = 1_000_000, 4
# As in Flink's own Nexmark suite. The heap holds all of the state.
PEER = flink.Flink(
    checkpoint_ms=180_000,
    heap_mb=12_000,
    config={
        "table.exec.sink.upsert-materialize": "NONE",
        "table.exec.deduplicate.mini-batch.compact-changes-enabled": "true",
    },
)
NO_MINI_BATCH = {"table.exec.mini-batch.enabled": "false"}
MINI_BATCH = {"table.exec.mini-batch.size": "50000"}
ONE_PHASE = MINI_BATCH | {"table.optimizer.agg-phase-strategy": "ONE_PHASE"}
SPLIT_DISTINCT = {"table.optimizer.distinct-agg.split.enabled": "true"}
# What Flink tries for a query. In the others, mini-batches would only hold back the watermark.
SETTINGS: dict[str, list[dict[str, str]]] = {
    **{name: [MINI_BATCH, NO_MINI_BATCH] for name in ("q3", "q4", "q9", "q18", "q20")},
    "q15": [{}, ONE_PHASE, SPLIT_DISTINCT],
    "q16": [{}, ONE_PHASE, SPLIT_DISTINCT],
    "q17": [{}, ONE_PHASE],
}
FLINK_TYPES = {"VARCHAR": "STRING", "TIMESTAMP": "TIMESTAMP(3)", "HUGEINT": "BIGINT"}


@dataclass(frozen=True)
class Case:
    """A query, and how many events of all kinds it runs over."""

    name: str
    events: int

    @property
    def query(self) -> Query:
        return QUERIES[self.name]

    def tables(self) -> dict[str, str]:
        """For DuckDB."""
        return {kind: f"'{data.parquet(kind, self.events)}'" for kind in self.query.inputs()} | {
            "labels": f"({LABELS})"
        }

    def columns(self) -> dict[str, str]:
        with answers.connect(self.tables()) as db:
            return {name: kind for name, kind, *_ in db.execute(f"DESCRIBE {self.query.text(DUCKDB)}").fetchall()}


Start = Callable[[Case, Job, dict[str, str], Processes], None]


def start_tranche(engine: Tranche, case: Case, job: Job, topics: dict[str, str], processes: Processes) -> None:
    query, by_time = case.query, {"event_time": "date_time", "lateness": f"{LATENESS_S}s"}
    mode = "append" if query.key is None else "changelog"
    has_watermark = query.by_event_time and query.key is None
    sections: dict[str, dict[str, object]] = {
        "": {"name": job.name, "interval": "0s", "checkpoint": "checkpoint", "mode": mode, "sql": query.text(TRANCHE)},
        "[kafka]": {'"bootstrap.servers"': job.bootstrap},
        "[sink]": {"type": "kafka", "topic": job.sink, "format": "json", **({"key": query.key} if query.key else {})},
        "[sink.kafka]": {'"compression.type"': "lz4"},
    }
    for kind, schema in query.inputs().items():
        source: dict[str, object] = {"topics": [topics[kind]], "start": "earliest", "format": "json", "schema": schema}
        sections[f"[source.{kind}]"] = source | (by_time if has_watermark else {})
    if "labels" in query.sql:
        sections["[table.labels]"] = {"path": "labels.csv", "schema": "label_id BIGINT, label TEXT"}
    file, end = (
        tranche_jobs.write_toml(job.folder / "job.toml", sections),
        "--drain" if has_watermark else "--until-caught-up",
    )
    processes.start(engine.program, "run", file, "--executors", 1, "--slots", SLOTS, *tranche_jobs.NO_PAGE, end)


def start_flink(
    engine: flink.Flink, sql: str, case: Case, job: Job, topics: dict[str, str], processes: Processes
) -> None:
    query, statements = case.query, []
    watermark = f", WATERMARK FOR date_time AS date_time - INTERVAL '{LATENESS_S}' SECOND" * query.by_event_time
    for kind, schema in query.inputs().items():
        columns = schema.replace("TEXT", "STRING").replace("TIMESTAMP", "TIMESTAMP(3)") + watermark
        statements.append(flink.table(kind, columns, engine.source(replace(job, source=topics[kind]))))
    columns = ", ".join(f"{name} {FLINK_TYPES.get(kind, kind)}" for name, kind in case.columns().items())
    sink = engine.sink(job)
    if query.key:
        # The buffer keeps only the last change of each key.
        columns += f", PRIMARY KEY ({', '.join(query.key)}) NOT ENFORCED"
        sink |= {"connector": "upsert-kafka", "key.format": "json"}
        sink |= {"sink.buffer-flush.max-rows": 100_000, "sink.buffer-flush.interval": "1min"}
    statements += [flink.table("results", columns, sink), f"INSERT INTO results {sql.format_map(FLINK)}"]
    engine.start_statements(job, statements, processes)


def flink_forms(name: str) -> list[Start]:
    engines = [replace(PEER, config=PEER.config | config) for config in SETTINGS.get(name, [NO_MINI_BATCH])]
    forms = QUERIES[name].for_flink or [QUERIES[name].sql]
    return [functools.partial(start_flink, engine, sql) for engine in engines for sql in forms]


def check(case: Case, job: Job) -> None:
    path, columns, key = job.folder / "saved", case.columns(), case.query.key
    answers.download(job, path, by_key=bool(key))
    output = f"read_json('{path}', format = 'newline_delimited', columns = {columns | {'_diff': 'BIGINT'}})"
    tables, names = {"output": output, **case.tables()}, ", ".join(columns)
    actual, expected, strays = f"SELECT {names} FROM output", case.query.text(DUCKDB), "SELECT 1 WHERE false"
    if key == ():
        sums = f"(SELECT {names}, sum(_diff)::BIGINT AS n FROM output GROUP BY ALL)"
        actual, strays = f"SELECT {names} FROM {sums}, range(n)", f"FROM {sums} WHERE n < 0"
    if certain := CERTAIN.get(case.name):
        actual, expected = f"SELECT {certain} FROM output", f"SELECT {certain} FROM ({expected})"
        strays = f"FROM output ANTI JOIN bid USING ({BID})"
    found, right, (stray_rows, _) = (answers.digest(sql, **tables) for sql in (actual, expected, strays))
    if found != right or stray_rows:
        raise RuntimeError(f"{case.name}: (rows, checksum) is {found}, not {right}; {stray_rows} rows cannot be right")


def run(broker: Broker, start: Start, case: Case, is_checked: bool) -> Figures:
    topics = {kind: data.topic(broker, kind, case.events) for kind in case.query.inputs()}
    with broker.job(case.name, data.PARTITIONS, "none") as job, Processes(job.folder) as processes:
        duckdb.sql(LABELS).write_csv(str(job.folder / "labels.csv"))
        start(case, job, topics, processes)
        cpu_s, peak_bytes = processes.wait(limit_s=900)
        if is_checked:
            check(case, job)
    return {"cpu_s": cpu_s, "peak_mb": peak_bytes / 1e6}


def measure(broker: Broker, forms: list[Start], name: str, scale: float) -> Figures:
    """The form that is cheapest on the small backlog goes on to the large one."""
    # All but 8% of the events are bids, so a query that reads none gets more.
    events = round(SMALL * scale) * (1 if "bid" in QUERIES[name].inputs() else 8)
    small, large = Case(name, events), Case(name, events * LARGER_BY)
    trials = [run(broker, start, small, is_checked=False)["cpu_s"] for start in forms if len(forms) > 1]
    best = forms[trials.index(min(trials)) if trials else 0]
    # The best of several trials was partly lucky, so it is not the one that is subtracted.
    less, more = run(broker, best, small, is_checked=False), run(broker, best, large, is_checked=True)
    seconds = " ".join(f"{cpu_s:.1f}" for cpu_s in trials)
    print(f"{name}: CPU s of trials [{seconds}], small {less['cpu_s']:.1f}, large {more['cpu_s']:.1f}", file=sys.stderr)
    return {"records_per_cpu_s": (large.events - events) / (more["cpu_s"] - less["cpu_s"]), "peak_mb": more["peak_mb"]}


def main() -> None:
    parser = argparse.ArgumentParser(prog="compare nexmark", description=__doc__)
    parser.add_argument("--tranche", metavar="PATH", type=Path, required=True)
    parser.add_argument("--engines", choices=["flink", "tranche"], nargs="+", default=["flink", "tranche"])
    parser.add_argument("--queries", choices=QUERIES, nargs="+", default=QUERIES, metavar="qN")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of events")
    parser.add_argument("--runs", type=int, default=1)
    tranche_jobs.add_record_options(parser)
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    ours, rows = tranche_jobs.from_options(parser, options, options.tranche), {}
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory(dir=HOME, prefix="run-") as scratch, Cluster(Path(scratch, "kafka")) as cluster:
        broker = Broker(cluster.bootstrap, cluster.processes[1].pid, Path(scratch))
        for name in options.queries:
            own: list[Start] = [functools.partial(start_tranche, ours)]
            forms = {"flink": flink_forms(name), "tranche": own}
            # Flink's OVER cannot take rows that change.
            engines = [engine for engine in options.engines if (engine, name) != ("flink", "q6")]
            runs: dict[str, list[Figures]] = {engine: [] for engine in engines}
            for engine in engines * options.runs:
                runs[engine].append(measure(broker, forms[engine], name, options.scale))
            if runs:
                row = new_row(runs, ["records_per_cpu_s", "peak_mb"], [PEER.version(), ours.version(), kafka_version()])
                row["scale"] = options.scale
                rows[name] = row
                if options.record:
                    record(name, row)
    print(nexmark_table(rows))


if __name__ == "__main__":
    main()
