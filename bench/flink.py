"""Apache Flink's SQL."""

import json
import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from broker import Job
from cluster import free_port
from engine import (
    BULK_CONSUMER,
    BULK_PRODUCER,
    BY_EVENT_TIME,
    FIELDS,
    LATENESS_S,
    LIVE_PRODUCER,
    SAMPLED_COUNTS,
    SLOTS,
    prefixed,
)
from install import LOGGING, install
from processes import Processes

PACKAGE = "apache-flink-libraries==2.2.1"
OPENS = ["java.lang", "java.net", "java.io", "java.nio", "sun.nio.ch", "java.time", "java.util", "java.util.concurrent"]

WATERMARK = f"at_time AS TO_TIMESTAMP_LTZ(ts, 3), WATERMARK FOR at_time AS at_time - INTERVAL '{LATENESS_S}' SECOND"
INPUT = FIELDS | {
    "wordcount": "line STRING",
    "wide": FIELDS["wide"].replace("STRUCT", "ROW"),
    **{query: f"{FIELDS[query]}, {WATERMARK}" for query in BY_EVENT_TIME},
}
OUTPUT = {
    "wordcount": "word STRING, n BIGINT, PRIMARY KEY (word) NOT ENFORCED",
    "etl": "id BIGINT, user_id BIGINT, shop STRING, country STRING, total BIGINT",
    "window": "window_start TIMESTAMP(3), shop STRING, n BIGINT, total BIGINT",
    "wide": "id BIGINT, name STRING, city STRING, remark STRING, total DOUBLE, tag STRING",
    "join": "view_id BIGINT, purchase_id BIGINT, price BIGINT",
    "lag": "user_id BIGINT, ms BIGINT, last_ms BIGINT",
    "relay": FIELDS["relay"],
    "ids": "id BIGINT, n BIGINT, PRIMARY KEY (id) NOT ENFORCED",
}
SQL = {
    "wordcount": "SELECT word, count(*) FROM records, LATERAL TABLE(words(line)) AS parts(word) GROUP BY word",
    "etl": "SELECT id, user_id, shop, country, quantity * price FROM records WHERE kind = 'purchase'",
    "window": """SELECT window_start, shop, count(*), sum(price)
                 FROM TABLE(TUMBLE(TABLE records, DESCRIPTOR(at_time), INTERVAL '10' SECOND))
                 GROUP BY window_start, window_end, shop""",
    "wide": """SELECT id, buyer.name, buyer.address.city, remark, total, tags[1] FROM records
               WHERE status = 'paid' AND total > 100""",
    "join": """SELECT v.id, p.id, p.price FROM records v JOIN records p
               ON p.user_id = v.user_id AND p.at_time BETWEEN v.at_time AND v.at_time + INTERVAL '10' SECOND
               WHERE v.kind = 'view' AND p.kind = 'purchase' """,
    "lag": "SELECT user_id, ts, lag(ts) OVER (PARTITION BY user_id ORDER BY at_time) FROM records",
    "relay": "SELECT * FROM records",
    "ids": f"SELECT id, count(*) FROM records {SAMPLED_COUNTS}",
}
CONFIG = {
    "parallelism.default": SLOTS,
    "taskmanager.numberOfTaskSlots": SLOTS,
    "taskmanager.memory.managed.size": "256m",
    "pipeline.object-reuse": "true",
    "state.backend.type": "hashmap",
    "table.local-time-zone": "UTC",
    **dict.fromkeys(["jobmanager.rpc.address", "jobmanager.bind-host", "rest.address"], "127.0.0.1"),
    **dict.fromkeys(["rest.bind-address", "taskmanager.host", "taskmanager.bind-host"], "127.0.0.1"),
}
# A checkpoint flushes the mini-batch, and nothing is visible before one. Any other flush would be wasted.
# Interval joins and OVER have no mini-batch, and would only get their watermarks late.
BULK = {
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "1min",
    "table.exec.mini-batch.size": 5_000_000,
    "table.optimizer.agg-phase-strategy": "TWO_PHASE",
}
# The job is spread over both workers, and either has room for all of it. The start scripts would derive the sizes.
CLUSTER = {
    "execution.target": "remote",
    "taskmanager.load-balance.mode": "SLOTS",
    "taskmanager.cpu.cores": 1,
    **prefixed(
        "taskmanager.memory.",
        {
            "framework.heap.size": "128m",
            "framework.off-heap.size": "128m",
            "task.heap.size": "1g",
            "task.off-heap.size": "0m",
            "network.min": "64m",
            "network.max": "64m",
            "jvm-metaspace.size": "256m",
            "jvm-overhead.min": "192m",
            "jvm-overhead.max": "192m",
        },
    ),
}
# A transaction begun just after a commit may be told to retry, which by default costs 100 ms.
QUICK_RETRY = {"retry.backoff.ms": 2}
QUICK_DETECTION = {"heartbeat.interval": "1s", "heartbeat.timeout": "3s"}


def rocksdb(megabytes: int) -> dict[str, str]:
    """A mini-batch has to fit the heap, and most of its keys differ, so a second phase would gain nothing."""
    return {
        "state.backend.type": "rocksdb",
        "taskmanager.memory.managed.size": f"{megabytes}m",
        "execution.checkpointing.incremental": "true",
        "state.backend.rocksdb.use-bloom-filter": "true",
        "state.backend.rocksdb.memory.partitioned-index-filters": "true",
        "table.exec.mini-batch.size": "100000",
        "table.optimizer.agg-phase-strategy": "ONE_PHASE",
    }


@dataclass(frozen=True)
class Flink:
    checkpoint_ms: int = 1000
    exactly_once: bool = True
    transaction_naming: str = "POOLING"
    heap_mb: int = 2048
    java: str = "-XX:+UseParallelGC"
    config: dict[str, str] = field(default_factory=dict)

    def prepare(self) -> None:
        self._jars()

    def version(self) -> str:
        return f"Flink {PACKAGE.split('==')[1]}"

    def start(self, job: Job, processes: Processes) -> None:
        self.start_statements(job, self._statements(job), processes)

    def start_statements(self, job: Job, statements: list[str], processes: Processes) -> None:
        self._write(job, statements, {"execution.target": "local"})
        self._java(processes, "FlinkJob", job.folder)

    def start_cluster(self, job: Job, processes: Processes) -> Callable[[], int]:
        rest = free_port()
        self._write(job, self._statements(job), CLUSTER | {"rest.port": rest, "jobmanager.rpc.port": free_port()})
        runtime = "org.apache.flink.runtime"
        self._java(processes, f"{runtime}.entrypoint.StandaloneSessionClusterEntrypoint", "-c", job.folder)
        workers = [self._java(processes, f"{runtime}.taskexecutor.TaskManagerRunner", "-c", job.folder) for _ in "ab"]
        deadline = time.monotonic() + 120
        while len(free_slots(rest)) < 2:
            if time.monotonic() > deadline:
                raise processes.failure("the workers did not register")
            time.sleep(0.5)
        self._java(processes, "FlinkJob", job.folder)

        def victim() -> int:
            if free_slots(rest) != [1, 1]:
                raise processes.failure("the job is not spread over both workers")
            return workers[0]

        return victim

    def _jars(self) -> Path:
        return install("flink", PACKAGE, "pyflink/lib")

    def _java(self, processes: Processes, *arguments: object) -> int:
        opens = (f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in OPENS)
        options = [f"-Xmx{self.heap_mb}m", *self.java.split(), LOGGING, f"-Djava.io.tmpdir={processes.folder}", *opens]
        return processes.start("java", *options, "-cp", f"{self._jars()}/*", *arguments)

    def _write(self, job: Job, statements: list[str], deployment: dict[str, object]) -> None:
        config = (
            CONFIG
            | deployment
            | ({} if job.live or job.query in ("join", "lag") else BULK)
            | self.config
            | {
                "execution.checkpointing.interval": f"{self.checkpoint_ms}ms",
                "execution.checkpointing.dir": (job.folder / "checkpoint").as_uri(),
            }
        )
        (job.folder / "config.yaml").write_text("".join(f"{key}: {value}\n" for key, value in config.items()))
        (job.folder / "job.sql").write_text(";\n".join(statements))

    def _statements(self, job: Job) -> list[str]:
        return [
            table("records", INPUT[job.query], self.source(job)),
            table("results", OUTPUT[job.query], self.sink(job)),
            f"INSERT INTO results {SQL[job.query]}",
        ]

    def source(self, job: Job) -> dict[str, object]:
        offsets = ";".join(f"partition:{n},offset:{job.first_offset}" for n in range(job.partitions))
        later = {"scan.startup.mode": "specific-offsets", "scan.startup.specific-offsets": offsets}
        return {
            "connector": "kafka",
            "topic": job.source.replace(",", ";"),
            "format": "raw" if job.query == "wordcount" else "json",
            **(later if job.first_offset else {"scan.startup.mode": "earliest-offset"}),
            "properties.bootstrap.servers": job.bootstrap,
            "properties.group.id": job.name,
            **({} if job.live else prefixed("properties.", BULK_CONSUMER)),
            **({"scan.bounded.mode": "latest-offset"} if job.ends else {}),
            **({"properties.isolation.level": "read_committed"} if job.query == "ids" else {}),
        }

    def sink(self, job: Job) -> dict[str, object]:
        upsert = {"connector": "upsert-kafka", "key.format": "raw"}
        return {
            **(upsert if job.query in ("wordcount", "ids") else {"connector": "kafka"}),
            "topic": job.sink,
            "value.format": "json",
            "sink.delivery-guarantee": "exactly-once" if self.exactly_once else "at-least-once",
            "sink.transactional-id-prefix": job.name,
            "sink.transaction-naming-strategy": self.transaction_naming,
            "properties.bootstrap.servers": job.bootstrap,
            "properties.transaction.timeout.ms": 600_000,
            **prefixed("properties.", LIVE_PRODUCER | QUICK_RETRY if job.live else BULK_PRODUCER),
        }


def table(name: str, columns: str, options: dict[str, object]) -> str:
    settings = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
    return f"CREATE TABLE {name} ({columns}) WITH ({settings})"


def free_slots(rest_port: int) -> list[int]:
    """One number for each registered worker."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"http://127.0.0.1:{rest_port}/taskmanagers", timeout=5) as reply:
            return [worker["freeSlots"] for worker in json.load(reply)["taskmanagers"]]
    except OSError:
        return []
