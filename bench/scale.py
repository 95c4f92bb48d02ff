"""Counts what a batch of a shuffled job costs as executors are added. docs/scale.md says what the figures mean.

Nothing is timed, so any build of Tranche gives the same counts.
"""

import argparse
import collections
import contextlib
import re
import signal
import sys
import tempfile
import urllib.request
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import psutil
import tranche_jobs
from broker import Broker, Job, committed_output
from cluster import Cluster, free_port, kafka_version
from confluent_kafka import KafkaError
from growth import await_rows, batches, expect, job_file, send
from install import HOME
from processes import ATTEMPTS, Processes
from results import Figures, new_row, record, summary, table
from tranche_jobs import NO_PAGE

PARTITIONS = 64
# Too few for state files to be merged, so every delta is still there to be counted.
BATCHES = 4
ROWS_A_PARTITION = 512
ROWS_A_BATCH = PARTITIONS * ROWS_A_PARTITION
# With 512 keys in every range, each lane has rows for every other. With one, all lanes after the shuffle but one are empty.
KEYS = {"512 keys": ROWS_A_PARTITION, "one key": 1}


def metric_totals(pages: Sequence[str]) -> dict[str, float]:
    totals: dict[str, float] = collections.defaultdict(float)
    for page in pages:
        with urllib.request.urlopen(f"http://{page}/metrics", timeout=60) as response:
            for name, value in re.findall(r"^tranche_executor_(\w+)\S* (\S+)$", response.read().decode(), re.MULTILINE):
                totals[name] += float(value)
    return dict(totals)


def connections(driver: int, executors: Sequence[int], broker_port: int) -> Figures:
    """The open connections that executors have dialled, from /proc."""
    sockets = {pid: psutil.Process(pid).net_connections("tcp") for pid in (driver, *executors)}
    listening = {pid: {each.laddr.port for each in own if each.status == "LISTEN"} for pid, own in sockets.items()}
    dialled = [
        each.raddr.port for pid in executors for each in sockets[pid] if each.raddr and each.status == "ESTABLISHED"
    ]
    peers = {port for pid in executors for port in listening[pid]}
    return {
        "driver_connections": sum(port in listening[driver] for port in dialled),
        "peer_connections": sum(port in peers for port in dialled),
        "broker_connections": dialled.count(broker_port),
    }


def transactions(broker: Broker, job: Job, marker_topic: str) -> int:
    """Each transaction commits one marker, so these are the committed records of the marker topic."""
    partitions = len(broker.admin.list_topics(marker_topic, timeout=30).topics[marker_topic].partitions)
    markers, ended = 0, set[int | None]()
    with committed_output(replace(job, sink=marker_topic, partitions=partitions), report_end=True) as consumer:
        while len(ended) < partitions:
            if (message := consumer.poll(60)) is None:
                raise RuntimeError(f"could not read {marker_topic} to its end")
            if (error := message.error()) is None:
                markers += 1
            elif error.code() == KafkaError._PARTITION_EOF:
                ended.add(message.partition())
            else:
                raise RuntimeError(f"could not read {marker_topic}: {error}")
    return markers


def count(broker: Broker, program: str, source: str, keys: int, executors: int) -> Figures | None:
    """Gives nothing if a lane ran twice, as when a busy host lets a connection time out."""
    with broker.job("scale", 1, source) as job, Processes(job.folder) as processes:
        marker_topic = f"{job.name}-markers"
        job_file(
            job,
            {"sql": "SELECT id, count(*) AS n FROM records GROUP BY id", "mode": "update"},
            "id BIGINT",
            sink={"type": "kafka", "topic": job.sink, "marker_topic": marker_topic},
            rate={"backpressure": "off", "max_batch_records": ROWS_A_BATCH},
            # So many processes on one host take turns, and must not be taken for lost or slow.
            schedule={"executor_timeout": "120s", "speculation": False},
        )
        address = f"127.0.0.1:{free_port()}"
        flags = ["--listen", address, "--min-executors", executors, "--progress", "progress", *NO_PAGE]
        driver = processes.start(program, "driver", job.folder / "job.toml", *flags)
        # On an address each, so that no other executor's socket can take a page's port first.
        pages = [f"127.0.1.{n}:{free_port(f'127.0.1.{n}')}" for n in range(1, executors + 1)]
        pids = [
            processes.start(program, "executor", "--driver", address, "--slots", 1, "--http", page) for page in pages
        ]
        await_rows(job, processes, BATCHES * ROWS_A_BATCH)

        done, metrics = batches(job), metric_totals(pages)
        open_connections = connections(driver, pids, int(job.bootstrap.rpartition(":")[2]))
        counts = f"SELECT id, batch * {ROWS_A_BATCH // keys} FROM range({keys}) a(id), range(1, {BATCHES + 1}) b(batch)"
        expect(job, {"id": "BIGINT", "n": "BIGINT"}, counts)
        markers = transactions(broker, job, marker_topic)
        broker.admin.delete_topics([marker_topic])[marker_topic].result(60)
        if any(lane["attempt"] > 1 for batch in done for lane in batch["lanes"]):
            return None
        totals = {
            "driver_messages": metrics["driver_messages_total"],
            "reports": metrics["lanes_finished_total"],
            "shuffle_streams": metrics["shuffle_streams_total"],
            "transactions": markers,
            "state_files": len(list(job.folder.glob("checkpoint/state/*/*.delta"))),
        }
        # The last entry that has a plan, which names the most state files.
        entry_bytes = max(entry.stat().st_size for entry in job.folder.glob("checkpoint/journal/0*"))
        per_batch = {name: total / BATCHES for name, total in totals.items()}
        return open_connections | per_batch | {"journal_bytes": entry_bytes}


def measure(broker: Broker, program: str, sizes: Sequence[int]) -> dict[str, Figures]:
    results = {}
    for label, keys in KEYS.items():
        with broker.job("scale", PARTITIONS) as filled:
            send(filled, ((n % PARTITIONS, n // PARTITIONS % keys) for n in range(BATCHES * ROWS_A_BATCH)))
            for executors in sizes:
                name = f"{label}, {executors} executors"
                runs = (count(broker, program, filled.source, keys, executors) for _ in range(ATTEMPTS))
                if (figures := next(filter(None, runs), None)) is None:
                    raise RuntimeError(f"{name}: lanes were retried in each of {ATTEMPTS} runs; is the host busy?")
                print(name, figures, file=sys.stderr)
                results[name] = figures
    return results


@contextlib.contextmanager
def broker_at(bootstrap: str | None) -> Iterator[Broker]:
    with tempfile.TemporaryDirectory(dir=HOME, prefix="run-") as scratch, contextlib.ExitStack() as stack:
        bootstrap = bootstrap or stack.enter_context(Cluster(Path(scratch, "kafka"))).bootstrap
        yield Broker(bootstrap, 0, Path(scratch))


def main() -> None:
    parser = argparse.ArgumentParser(prog="compare scale", description=__doc__)
    parser.add_argument("--tranche", metavar="PATH", type=Path, required=True)
    parser.add_argument(
        "--executors", type=int, choices=range(1, PARTITIONS + 1), metavar="N", nargs="+", default=[8, 16, 32, 64]
    )
    parser.add_argument("--bootstrap", metavar="HOST:PORT", help="a scratch broker to use, in place of starting one")
    tranche_jobs.add_record_options(parser)
    options = parser.parse_args()
    engine = tranche_jobs.from_options(parser, options, options.tranche)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with broker_at(options.bootstrap) as broker:
        results = measure(broker, engine.program, options.executors)
    columns = list(next(iter(results.values())))
    row = new_row(
        {label: [figures] for label, figures in results.items()}, columns, [engine.version(), kafka_version()]
    )
    print(
        table(
            ["scale", *columns], ([label, *map(summary, figures.values())] for label, figures in row["figures"].items())
        )
    )
    if options.record:
        record("scale", row)


if __name__ == "__main__":
    main()
