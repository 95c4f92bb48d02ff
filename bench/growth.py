"""Measures Tranche against itself, to find what grows faster than the work. README.md says what the figures mean."""

import argparse
import itertools
import json
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import answers
import bare_reader
import data
import outputs
import psutil
import tranche_jobs
from broker import Broker, Job
from cluster import Cluster, free_port, kafka_version
from confluent_kafka import Producer
from engine import FIELDS
from install import HOME
from processes import Processes
from results import Figures, new_row, record, summary, table
from tranche_jobs import NO_PAGE, SQL, write_toml

Batch = dict[str, Any]

KEYS_A_BATCH = 10_000
MEASURED_BATCHES = 100


def job_file(job: Job, top: Mapping[str, object], schema: str, **sections: Mapping[str, object]) -> Path:
    source = {"topics": [job.source], "format": "json", "schema": schema.replace("STRING", "TEXT")}
    source |= {"on_bad_record": "dead-letter"} if "dead_letter" in sections else {}
    return write_toml(
        job.folder / "job.toml",
        {
            "": {"name": job.name, "interval": "0s", "checkpoint": "checkpoint", **top},
            "[kafka]": {'"bootstrap.servers"': job.bootstrap, '"compression.type"': "lz4"},
            "[source.records]": source,
            "[sink]": {"type": "kafka", "topic": job.sink},
            **{f"[{name}]": keys for name, keys in sections.items()},
        },
    )


def batches(job: Job) -> list[Batch]:
    path = job.folder / "progress"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def end_s(batch: Batch) -> float:
    return float(datetime.fromisoformat(batch["time"]).timestamp() + batch["duration_ms"] / 1000)


def send(job: Job, records: Iterable[tuple[int, int]]) -> None:
    """Each is a partition and a number, which is both its key and its `id`."""
    settings = {"compression.type": "lz4", "linger.ms": 20, "queue.buffering.max.messages": 0}
    producer = Producer({"bootstrap.servers": job.bootstrap, "enable.idempotence": True, **settings})
    for partition, number in records:
        producer.produce(job.source, b'{"id":%d}' % number, b"%d" % number, partition)
    if producer.flush(300):
        raise RuntimeError(f"could not fill {job.source}")


def trickle(job: Job, partitions: int, numbers: Iterable[int]) -> None:
    """About 8,000 records a second, dealt out in turn."""
    producer = Producer({"bootstrap.servers": job.bootstrap, "linger.ms": 50})
    for number in numbers:
        producer.produce(job.source, b'{"id":%d}' % number, None, number % partitions)
        if number % 800 == 0:
            producer.poll(0)
            time.sleep(0.1)
    producer.flush(60)


def await_rows(job: Job, processes: Processes, rows: int) -> None:
    deadline = time.monotonic() + 300
    while sum(batch["input_rows"] for batch in batches(job)) < rows:
        if time.monotonic() > deadline or processes.all_ended():
            raise processes.failure(f"{rows} rows were not read")
        time.sleep(0.1)


def expect(job: Job, columns: dict[str, str], sql: str, **tables: str) -> None:
    """The committed output must be the rows that DuckDB gives."""
    actual = answers.digest("FROM output", output=answers.saved_output(job, columns))
    if actual != (expected := answers.digest(sql, **tables)):
        raise RuntimeError(f"wrong result in {job.sink}: (rows, checksum) is {actual}, not {expected}")


def start_cluster(
    program: str, job: Job, processes: Processes, executors: int, *executor_flags: str
) -> Callable[[], int]:
    """Starts a driver and executors of one slot. The result starts one more."""
    address = f"127.0.0.1:{free_port()}"
    flags = ["--listen", address, "--min-executors", executors, "--progress", "progress", *NO_PAGE]
    processes.start(program, "driver", job.folder / "job.toml", *flags)

    def executor() -> int:
        return processes.start(program, "executor", "--driver", address, "--slots", 1, *executor_flags)

    for _ in range(executors):
        executor()
    return executor


def join_gap_s(done: list[Batch]) -> float:
    """The longest time between the commits of these batches, during which a third executor joined."""
    if len({lane["executor"] for lane in done[-1]["lanes"] if lane["stage"] == 1}) != 3:
        raise RuntimeError("the third executor got no shards")
    return max(end_s(later) - end_s(earlier) for earlier, later in itertools.pairwise(done))


class Growth:
    def __init__(self, broker: Broker, program: str) -> None:
        self.broker, self.program = broker, program
        self.has_warmed_partitions = False

    def _run(self, job: Job, processes: Processes, *flags: object) -> int:
        return processes.start(self.program, "run", job.folder / "job.toml", "--progress", "progress", *NO_PAGE, *flags)

    def _etl(self, records: int, start: Callable[[Job, Processes], object]) -> Figures:
        source = data.topic(self.broker, "events", records)
        with self.broker.job("etl", data.PARTITIONS, source) as job, Processes(job.folder) as processes:
            job_file(job, {"sql": SQL["etl"]}, FIELDS["etl"])
            start(job, processes)
            rates = self._rates(job, processes, records)
            answers.check(job, records)
            return rates

    def _rates(self, job: Job, processes: Processes, records: int) -> Figures:
        await_rows(job, processes, records)
        done = batches(job)
        seconds = end_s(done[-1]) - end_s(done[0]) + done[0]["duration_ms"] / 1000
        return {
            "records_per_s": records / seconds,
            "records_per_cpu_s": records / processes.cpu_seconds(),
            "peak_mb": processes.peak_bytes() / 1e6,
        }

    def backlog(self) -> dict[str, Figures]:
        self._etl(1_600_000, self._run)  # a broker is slow with its first transactions
        return {f"{n:,} records": self._etl(n, self._run) for n in (1_600_000, 16_000_000)}

    def layout(self) -> dict[str, Figures]:
        return {
            "one slot": self._etl(16_000_000, lambda job, processes: self._run(job, processes, "--slots", 1)),
            "two slots": self._etl(16_000_000, lambda job, processes: self._run(job, processes, "--slots", 2)),
            "two processes": self._etl(
                16_000_000, lambda job, processes: start_cluster(self.program, job, processes, 2)
            ),
        }

    def bad_records(self) -> dict[str, Figures]:
        records, results = 16_000_000, {}
        inputs = [("no bad records", "events", "true"), ("1% bad records", "spoiled", f"NOT ({data.IS_SPOILED})")]
        for label, kind, good in inputs:
            source, rows = data.topic(self.broker, kind, records), f"'{data.parquet(kind, records)}'"
            with (
                self.broker.job("etl", data.PARTITIONS, source) as job,
                self.broker.job("letters", 1, source) as letters,
                Processes(job.folder) as processes,
            ):
                job_file(job, {"sql": SQL["etl"]}, FIELDS["etl"], dead_letter={"type": "kafka", "topic": letters.sink})
                self._run(job, processes)
                results[label] = self._rates(job, processes, records)
                etl = answers.ANSWERS["etl"]
                expect(job, etl.columns, etl.expected, input=f"(FROM {rows} WHERE {good})")
                bad = f"SELECT id % {data.PARTITIONS}, id // {data.PARTITIONS} FROM {rows} WHERE NOT ({good})"
                expect(letters, {"partition": "BIGINT", "offset": "BIGINT"}, bad)
        return results

    def partitions(self) -> dict[str, Figures]:
        if not self.has_warmed_partitions:
            self._partitions(800)  # a cold broker would slow the first case, and so flatter the ratio
            self.has_warmed_partitions = True
        return {f"{count} partitions": self._partitions(count) for count in (8, 80, 800)}

    def _partitions(self, count: int) -> Figures:
        records = 160_000
        with self.broker.job("relay", 8) as job:
            self.broker.grow(job.source, count)
            with Processes(job.folder) as processes:
                job_file(job, {"sql": SQL["relay"], "interval": "500ms"}, "id BIGINT")
                self._run(job, processes)
                trickle(job, count, range(records))
                await_rows(job, processes, records)
            expect(job, {"id": "BIGINT"}, f"FROM range({records})")
            warm = batches(job)[len(batches(job)) // 2 :]
            # The bare reader meets the same input. It has its own process, so that it never waits for Python's lock.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                bare = pool.submit(bare_reader.follow, job.bootstrap, job.source, count, batches=20, interval_s=0.5)
                trickle(job, count, itertools.takewhile(lambda _: not bare.done(), itertools.count()))
                return {"batch_ms": statistics.median(batch["duration_ms"] for batch in warm), **bare.result()}

    def skew(self) -> dict[str, Figures]:
        records, results = 4_000_000, {}
        with self.broker.job("relay", 8) as filled:
            send(filled, ((0 if n % 10 else 1 + n // 10 % 7, n) for n in range(records)))
            for order in ("partition", "key", "none"):
                with self.broker.job("relay", 8, filled.source) as job, Processes(job.folder) as processes:
                    sql = "SELECT id, md5(CAST(id AS TEXT)) AS digest FROM records"
                    job_file(job, {"sql": sql, "order": order}, "id BIGINT")
                    self._run(job, processes, "--slots", 2)
                    results[f"order = {order}"] = self._rates(job, processes, records)
                    digests = f"SELECT range, md5(range::TEXT) FROM range({records})"
                    expect(job, {"id": "BIGINT", "digest": "TEXT"}, digests)
        return results

    def idle(self) -> dict[str, Figures]:
        with self.broker.job("relay", 8) as job, Processes(job.folder) as processes:
            job_file(job, {"sql": SQL["relay"], "interval": "1s"}, "id BIGINT")
            self._run(job, processes)
            send(job, ((n % 8, n) for n in range(80)))
            await_rows(job, processes, 80)
            time.sleep(2)
            before = processes.cpu_seconds()
            time.sleep(20)
            return {"no input": {"percent_of_a_core": (processes.cpu_seconds() - before) / 20 * 100}}

    def outputs(self) -> dict[str, Figures]:
        return outputs.measure(self.broker, self.program, 16_000_000)

    def state(self) -> dict[str, Figures]:
        return {f"{keys:,} keys": self._state(keys) for keys in (1_000_000, 10_000_000)}

    def _state(self, keys: int) -> Figures:
        top = {"sql": "SELECT id, count(*) AS n FROM records GROUP BY id", "mode": "update"}
        steady = {"backpressure": "off", "max_batch_records": KEYS_A_BATCH}

        def touch(count: int) -> None:
            send(job, ((n % 8, n * 7919 % keys) for n in range(count * KEYS_A_BATCH)))

        with self.broker.job("state", 8) as job:
            send(job, ((n % 8, n) for n in range(keys)))
            with Processes(job.folder) as processes:
                job_file(job, top, "id BIGINT", sink={"type": "discard"})
                self._run(job, processes, "--until-caught-up")
                processes.wait(limit_s=300)
            touch(MEASURED_BATCHES)
            job_file(job, top, "id BIGINT", sink={"type": "discard"}, rate=steady)
            (job.folder / "progress").unlink()
            with Processes(job.folder) as processes:
                began = time.time()
                process = psutil.Process(self._run(job, processes, "--slots", 2))
                await_rows(job, processes, MEASURED_BATCHES * KEYS_A_BATCH)
                first, *rest = batches(job)
                figures = {
                    "batch_ms": statistics.median(batch["duration_ms"] for batch in rest),
                    "state_bytes_a_key": rest[-1]["state_bytes"] / keys,
                    "resident_mb": process.memory_info().rss / 1e6,
                    "restore_s": end_s(first) - began,
                }
            touch(MEASURED_BATCHES)
            job_file(job, top | {"interval": "50ms"}, "id BIGINT", sink={"type": "discard"}, rate=steady)
            (job.folder / "progress").unlink()
            with Processes(job.folder) as processes:
                join = start_cluster(self.program, job, processes, 2)
                await_rows(job, processes, 10 * KEYS_A_BATCH)
                join()
                await_rows(job, processes, MEASURED_BATCHES * KEYS_A_BATCH)
            return figures | {"join_gap_s": join_gap_s(batches(job)[9:])}


def main() -> None:
    known = ["state", "backlog", "layout", "bad_records", "partitions", "skew", "idle", "outputs"]
    parser = argparse.ArgumentParser(prog="compare growth", description=__doc__)
    parser.add_argument("--tranche", metavar="PATH", type=Path, required=True)
    parser.add_argument("--only", choices=known, nargs="+", default=known)
    parser.add_argument("--runs", type=int, default=3)
    tranche_jobs.add_record_options(parser)
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    engine = tranche_jobs.from_options(parser, options, options.tranche)
    versions = [engine.version(), kafka_version()]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory(dir=HOME, prefix="run-") as scratch, Cluster(Path(scratch, "kafka")) as cluster:
        growth = Growth(Broker(cluster.bootstrap, cluster.processes[1].pid, Path(scratch)), engine.program)
        for name in options.only:
            rounds: list[dict[str, Figures]] = [getattr(growth, name)() for _ in range(options.runs)]
            columns = list(next(iter(rounds[0].values())))
            row = new_row({label: [each[label] for each in rounds] for label in rounds[0]}, columns, versions)
            lines = ([label, *map(summary, figures.values())] for label, figures in row["figures"].items())
            print(table([name, *columns], lines), end="\n\n", flush=True)
            if options.record:
                record(name, row)


if __name__ == "__main__":
    main()
