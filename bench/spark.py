"""Apache Spark's Structured Streaming. Its Kafka sink is at-least-once."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from broker import Job
from data import AVRO_SCHEMA, avro_schema
from engine import (
    BULK_CONSUMER,
    BULK_PRODUCER,
    BY_EVENT_TIME,
    FIELDS,
    LATENESS_S,
    LIVE_PRODUCER,
    SAMPLED_COUNTS,
    SCORED,
    SLOTS,
    prefixed,
)
from install import LOGGING, install
from processes import Processes

PACKAGE = "pyspark==4.3.0"
# Iceberg has no runtime for a later Spark.
ICEBERG_PACKAGE = "pyspark==4.1.4"
ICEBERG_VERSION = "1.12.0"


def parsed(query: str) -> str:
    """The generator keeps the optimizer from copying `from_json` into a filter, which would parse twice."""
    return f"(SELECT inline(array(from_json(CAST(value AS STRING), '{FIELDS[query]}'))) FROM kafka)"


AVRO_READ = avro_schema(column.split()[0] for column in FIELDS["etl"].split(","))
DECODE = {
    "wordcount": "SELECT explode(split(CAST(value AS STRING), ' ')) AS word FROM kafka",
    "etl": f"SELECT * FROM {parsed('etl')}",
    "parquet": f"SELECT * FROM {parsed('parquet')}",
    "wide": f"SELECT * FROM {parsed('wide')}",
    "ids": f"SELECT * FROM {parsed('ids')}",
    "python": f"SELECT * FROM {parsed('python')}",
    "avro": f"SELECT inline(array(from_avro(value, '{AVRO_SCHEMA}', map('avroSchema', '{AVRO_READ}')))) FROM kafka",
    "window": f"SELECT timestamp_millis(ts) AS ts, shop, price FROM {parsed('window')}",
    "join": f"SELECT id, timestamp_millis(ts) AS ts, user_id, kind, price FROM {parsed('join')}",
    "relay": f"SELECT from_json(CAST(value AS STRING), '{FIELDS['relay']}') AS record FROM kafka",
}
SQL = {
    "wordcount": "SELECT word AS key, to_json(struct(word, count(*) AS n)) AS value FROM input GROUP BY word",
    "etl": """SELECT to_json(struct(id, user_id, shop, country, quantity * price AS total)) AS value
              FROM input WHERE kind = 'purchase'""",
    "window": """SELECT to_json(struct(window.start AS window_start, shop, count(*) AS n, sum(price) AS total)) AS value
                 FROM input GROUP BY window(ts, '10 seconds'), shop""",
    "wide": """SELECT to_json(struct(id, buyer.name AS name, buyer.address.city AS city, remark, total, tags[0] AS tag))
                   AS value
               FROM input WHERE status = 'paid' AND total > 100""",
    "join": """SELECT to_json(struct(v.id AS view_id, p.id AS purchase_id, p.price)) AS value FROM input v JOIN input p
               ON p.user_id = v.user_id AND p.ts >= v.ts AND p.ts <= v.ts + INTERVAL 10 SECONDS
               WHERE v.kind = 'view' AND p.kind = 'purchase' """,
    "parquet": "SELECT * FROM input",
    "ids": f"SELECT to_json(struct(id, count(*) AS n)) AS value FROM input {SAMPLED_COUNTS}",
    "python": f"SELECT to_json(struct(id, user_id, score)) AS value FROM {SCORED.format('input')}",
    "relay": "SELECT to_json(record) AS value FROM input",
}
SQL["avro"] = SQL["etl"]
DECODE["iceberg"], SQL["iceberg"] = DECODE["parquet"], SQL["parquet"]
CONFIG = {
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.shuffle.partitions": SLOTS,
    "spark.locality.wait": "0s",
    "spark.sql.streaming.checkpoint.fileChecksum.enabled": "false",
    # The default manager starts a `readlink` process for each rename on a local disk.
    "spark.sql.streaming.checkpointFileManagerClass": "org.apache.spark.sql.execution.streaming.checkpointing.FileSystemBasedCheckpointFileManager",
}
# The default file system also writes a checksum beside each file. Batch statements fail without it.
NO_CHECKSUMS = {"spark.hadoop.fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem"}
QUICK_DETECTION = {
    "spark.executor.heartbeatInterval": "1s",
    "spark.network.timeoutInterval": "1s",
    "spark.storage.blockManagerHeartbeatTimeoutMs": "3s",
}


def iceberg_catalog(url: str) -> dict[str, str]:
    return {
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.lake.type": "rest",
        "spark.sql.catalog.lake.uri": url,
        "spark.sql.catalog.lake.io-impl": "org.apache.iceberg.hadoop.HadoopFileIO",
    }


def rocksdb(megabytes: int) -> dict[str, str]:
    provider = "org.apache.spark.sql.execution.streaming.state.RocksDBStateStoreProvider"
    return {
        "spark.sql.streaming.stateStore.providerClass": provider,
        "spark.sql.streaming.stateStore.rocksdb.boundedMemoryUsage": "true",
        "spark.sql.streaming.stateStore.rocksdb.maxMemoryUsageMB": str(megabytes),
        "spark.sql.streaming.stateStore.rocksdb.changelogCheckpointing.enabled": "true",
        "spark.sql.streaming.stateStore.rocksdb.trackTotalNumberOfRows": "false",
        "spark.sql.streaming.minBatchesToRetain": "2",
    }


@dataclass(frozen=True)
class Spark:
    batch_records: int = 2_000_000
    real_time: bool = False
    async_progress: bool = False
    iceberg: bool = False
    heap_mb: int = 2048
    java: str = "-XX:+UseParallelGC"
    config: dict[str, str] = field(default_factory=dict)
    exactly_once = False

    def prepare(self) -> None:
        self.jars()

    def version(self) -> str:
        if self.iceberg:
            return f"Spark {ICEBERG_PACKAGE.split('==')[1]} with Iceberg {ICEBERG_VERSION}"
        return f"Spark {PACKAGE.split('==')[1]}"

    def start(self, job: Job, processes: Processes) -> None:
        self._submit(job, processes, f"local[{SLOTS}]", self._properties(job))

    def start_cluster(self, job: Job, processes: Processes) -> Callable[[], int]:
        """The master and its two agents live in the driver. They start the executors, and replace a lost one."""
        self._submit(job, processes, "local-cluster[2,1,1024]", self._properties(job))
        return lambda: next(p.pid for p in processes.tree() if "CoarseGrainedExecutorBackend" in " ".join(p.cmdline()))

    def execute(self, job: Job, statements: list[str]) -> None:
        """Runs batch SQL to its end."""
        with Processes(job.folder) as processes:
            self._submit(job, processes, f"local[{SLOTS}]", {"statements": ";".join(statements)})
            processes.wait(limit_s=600)

    def jars(self) -> Path:
        if self.iceberg:
            return install("spark", ICEBERG_PACKAGE, "pyspark/jars", "spark-iceberg")
        return install("spark", PACKAGE, "pyspark/jars")

    def application(self) -> tuple[list[object], dict[str, str]]:
        """The last arguments of `spark-submit`, and the variables that they need."""
        return ["--class", "SparkJob", self.jars() / "job.jar", "job.properties"], {}

    def _submit(self, job: Job, processes: Processes, master: str, properties: dict[str, object]) -> None:
        lines = (f"{key}={' '.join(str(value).split())}\n" for key, value in properties.items())
        (job.folder / "job.properties").write_text("".join(lines))
        java = f"{self.java} {LOGGING}"
        config = CONFIG | self.config | {"spark.local.dir": job.folder, "spark.executor.extraJavaOptions": java}
        config |= iceberg_catalog(job.catalog) if self.iceberg else {}
        config |= NO_CHECKSUMS if properties.get("format") == "iceberg" else {}
        home = self.jars().parent
        application, variables = self.application()
        processes.start(
            home / "bin" / "spark-submit",
            "--master",
            master,
            "--driver-memory",
            f"{self.heap_mb}m",
            "--driver-java-options",
            java,
            *(word for key, value in config.items() for word in ("--conf", f"{key}={value}")),
            *application,
            SPARK_HOME=str(home),
            SPARK_LOCAL_IP="127.0.0.1",
            SPARK_SCALA_VERSION="2.13",
            **variables,
        )

    def _properties(self, job: Job) -> dict[str, object]:
        offsets = {job.source: dict.fromkeys(range(job.partitions), job.first_offset)}
        source: dict[str, object] = {
            "kafka.bootstrap.servers": job.bootstrap,
            "subscribe": job.source,
            "startingOffsets": json.dumps(offsets) if job.first_offset else "earliest",
        }
        sink: dict[str, object] = {"kafka.bootstrap.servers": job.bootstrap, "topic": job.sink}
        sink |= {"checkpointLocation": job.folder / "checkpoint"}
        if job.live:
            trigger = "real-time" if self.real_time else "back-to-back"
            sink |= prefixed("kafka.", LIVE_PRODUCER)
            sink |= {"asyncProgressTrackingEnabled": "true"} if self.async_progress else {}
        else:
            trigger = "available-now" if job.ends else "back-to-back"
            source |= {"kafka.isolation.level": "read_committed"} if job.query == "ids" else {}
            source |= prefixed("kafka.", BULK_CONSUMER) | {"maxOffsetsPerTrigger": self.batch_records}
            sink |= prefixed("kafka.", BULK_PRODUCER)
        paths = {"parquet": job.folder / "output", "iceberg": f"lake.{job.iceberg_table}"}
        if job.query in paths:
            sink = {"path": paths[job.query], "checkpointLocation": job.folder / "checkpoint"}
        return {
            "format": job.query if job.query in paths else "kafka",
            "decode": DECODE[job.query],
            "sql": SQL[job.query],
            "trigger": trigger,
            "mode": "update" if job.query in ("wordcount", "ids") or self.real_time else "append",
            **({"lateness": f"{LATENESS_S} seconds"} if job.query in BY_EVENT_TIME else {}),
            **prefixed("source.", source),
            **prefixed("sink.", sink),
        }
