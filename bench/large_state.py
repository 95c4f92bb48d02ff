"""Counts more keys than memory holds, beside Flink and Spark on RocksDB. README.md says what the figures mean."""

import argparse
import contextlib
import json
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from subprocess import check_output

import duckdb
import flink
import tranche_jobs
from broker import Broker, Job, committed_output
from cluster import Cluster, kafka_version
from data import PARTITIONS, bulk_producer, deal
from engine import SAMPLED, Engine
from growth import KEYS_A_BATCH, await_rows, batches, end_s, join_gap_s, start_cluster
from install import HOME
from processes import Processes
from results import Figures, new_row, record, summary, table
from tranche_jobs import Tranche
from written import Written

import spark

MEGABYTES = 512
MEMORY = ("--memory", f"{MEGABYTES}MB")
# Each partition's part of a load ends with this key. It is sampled, so its count shows how far an engine is.
LAST = -SAMPLED
# An engine that uses less has ended its compactions.
IDLE_CORES = 0.2
DRAW = "(hash(range) >> 1)::BIGINT"
RESTART_BATCHES = 40
LONGEST_LOAD_S = 1800


def loads(keys: int) -> dict[str, str]:
    return {
        "new": f"SELECT range AS id FROM range({keys})",
        "uniform": f"SELECT {DRAW} % {keys} AS id FROM range({keys // 10})",
        "zipf": f"SELECT pow({keys}, {DRAW} % 1000000007 / 1000000007)::BIGINT - 1 AS id FROM range({keys // 10})",
    }


def send(bootstrap: str, topic: str, sql: str) -> None:
    """Deals out a record for each `id` of `sql`. They are one transaction, so an engine meets them as a backlog."""
    settings = {"compression.type": "lz4", "transactional.id": f"fill-{topic}", "transaction.timeout.ms": 900_000}
    producer = bulk_producer(bootstrap, settings)
    producer.init_transactions(60)
    producer.begin_transaction()
    deal(producer, topic, f"SELECT encode(to_json(ids)) FROM ({sql}) AS ids")
    for partition in range(PARTITIONS):
        producer.produce(topic, b'{"id":%d}' % LAST, None, partition)
    producer.commit_transaction(300)


@contextlib.contextmanager
def counting_job(broker: Broker, keys: int) -> Iterator[tuple[Job, str]]:
    """A job that reads the new keys, which all engines share, and the topic of its own that gets the other loads."""
    if not broker.has(shared := f"ids-{keys}"):
        broker.create(shared, PARTITIONS)
        send(broker.bootstrap, shared, loads(keys)["new"])
        os.sync()
    with broker.job("ids", PARTITIONS) as job:
        yield replace(job, source=f"{shared},{job.source}"), job.source


def await_idle(processes: Processes) -> float:
    """Returns the CPU seconds that the engine had used when it went quiet."""
    while True:
        before = processes.cpu_seconds()
        time.sleep(2)
        if processes.cpu_seconds() - before < 2 * IDLE_CORES:
            return before


def rates(job: Job, own_topic: str, engine: Engine, keys: int) -> Figures:
    figures: Figures = {}
    counts: dict[int, int] = {}
    with Processes(job.folder) as processes, committed_output(job) as output:

        def read() -> bool:
            rows = [json.loads(message.value() or b"null") for message in output.consume(10_000, 0.5)]
            for row in filter(None, rows):
                counts[row["id"]] = max(counts.get(row["id"], 0), row["n"])
            return bool(rows)

        engine.start(job, processes)
        for number, (name, sql) in enumerate(loads(keys).items()):
            if number:
                send(job.bootstrap, own_topic, sql)
            began, deadline = processes.cpu_seconds() if number else 0, time.monotonic() + LONGEST_LOAD_S
            while counts.get(LAST, 0) < PARTITIONS * (number + 1):
                if (not read() and processes.all_ended()) or time.monotonic() > deadline:
                    raise processes.failure(f"the {name} keys were not counted")
            figures[f"records_per_cpu_s_{name}"] = (keys // 10 if number else keys) / (await_idle(processes) - began)
        while read():
            pass
        figures["peak_mb"] = processes.peak_bytes() / 1e6
    del counts[LAST]
    fed = " UNION ALL ".join(loads(keys).values())
    if counts != dict(duckdb.sql(f"SELECT id, count(*) FROM ({fed}) WHERE id % {SAMPLED} = 0 GROUP BY id").fetchall()):
        raise RuntimeError(f"wrong counts in {job.sink}")
    return figures


def restart(job: Job, own_topic: str, program: str, keys: int) -> Figures:
    """Goes on from the checkpoint that `rates` left, and checks all of the state."""
    few = f"SELECT range * 7919 % {keys} AS id FROM range({RESTART_BATCHES * KEYS_A_BATCH})"
    send(job.bootstrap, own_topic, few)
    file = tranche_jobs.job_file(
        job, {"": {"interval": "50ms"}, "rate": {"backpressure": "off", "max_batch_records": KEYS_A_BATCH}}
    )
    with Processes(job.folder) as processes:
        began = time.time()
        join = start_cluster(program, job, processes, 2, *MEMORY)
        await_rows(job, processes, 10 * KEYS_A_BATCH)
        join()
        await_rows(job, processes, RESTART_BATCHES * KEYS_A_BATCH + PARTITIONS)
    done = batches(job)

    sums = "SELECT count(*) AS keys, sum(n) AS records, sum(id % 1000003 * n) AS total FROM aggregate_1 WHERE id >= 0"
    stored = check_output([program, "state", file, "--json", "--sql", sums])
    fed = " UNION ALL ".join([*loads(keys).values(), few])
    [expected] = duckdb.sql(f"SELECT {keys}, count(*), sum(id % 1000003) FROM ({fed})").fetchall()
    if tuple(json.loads(stored).values()) != expected:
        raise RuntimeError(f"wrong state: {stored.decode()}, not {expected}")
    return {"restore_s": end_s(done[0]) - began, "join_gap_s": join_gap_s(done[9:])}


def measure(broker: Broker, engine: Engine, keys: int) -> Figures:
    with counting_job(broker, keys) as (job, own_topic):
        if not isinstance(engine, Tranche):
            figures = rates(job, own_topic, engine, keys)
        else:
            with Written(job.folder / "checkpoint" / "state") as written:
                figures = rates(job, own_topic, engine, keys)
            figures["write_amplification"] = written.amplification()
            figures |= restart(job, own_topic, engine.program, keys)
    print(f"{engine.version()}, {keys:,} keys: {figures}", file=sys.stderr)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(prog="compare large_state", description=__doc__)
    parser.add_argument("--tranche", metavar="PATH", type=Path, required=True)
    parser.add_argument("--peers", choices=["spark", "flink"], nargs="*", default=["spark", "flink"])
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of keys")
    tranche_jobs.add_record_options(parser)
    options = parser.parse_args()
    ours = replace(tranche_jobs.from_options(parser, options, options.tranche), flags=MEMORY)
    known: dict[str, Engine] = {
        "spark": spark.Spark(batch_records=1_000_000, heap_mb=MEGABYTES, config=spark.rocksdb(MEGABYTES)),
        "flink": flink.Flink(checkpoint_ms=10_000, heap_mb=MEGABYTES, config=flink.rocksdb(MEGABYTES)),
    }
    peers = {name: known[name] for name in options.peers}
    for peer in peers.values():
        peer.prepare()
    sizes = [round(keys * options.scale) for keys in (10_000_000, 30_000_000, 100_000_000)]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory(dir=HOME, prefix="run-") as scratch, Cluster(Path(scratch, "kafka")) as cluster:
        broker = Broker(cluster.bootstrap, cluster.processes[1].pid, Path(scratch))

        def publish(name: str, runs: dict[str, Figures], columns: list[str], engines: list[Engine]) -> None:
            versions = [*(engine.version() for engine in engines), kafka_version()]
            row = new_row({label: [figures] for label, figures in runs.items()}, columns, versions)
            row["scale"] = options.scale
            lines = ([label, *map(summary, figures.values())] for label, figures in row["figures"].items())
            print(table([name, *columns], lines), end="\n\n", flush=True)
            if options.record:
                record(name, row)

        own = {f"{keys:,} keys": measure(broker, ours, keys) for keys in sizes}
        publish("large_restart", own, ["write_amplification", "restore_s", "join_gap_s"], [ours])
        runs = {}
        for name, peer in peers.items():
            try:
                runs[name] = measure(broker, peer, sizes[-1])
            except RuntimeError as error:
                print(f"{name} is left out: {error}", file=sys.stderr)
        runs["tranche"] = own[f"{sizes[-1]:,} keys"]
        columns = [*(f"records_per_cpu_s_{name}" for name in loads(0)), "peak_mb"]
        publish("large_state", runs, columns, [peers.get(name, ours) for name in runs])


if __name__ == "__main__":
    main()
