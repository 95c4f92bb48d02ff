"""What the measurements need from an engine."""

from collections.abc import Callable, Mapping
from typing import Protocol

from broker import Job
from processes import Processes

SLOTS = 2
LATENESS_S = 5
# The queries that have a watermark.
BY_EVENT_TIME = ("window", "join", "lag")

# Every engine is told only of the fields that its query reads.
ORDER_FIELDS = "id BIGINT, user_id BIGINT, shop STRING, kind STRING, country STRING, quantity BIGINT, price BIGINT"
FIELDS = {
    **dict.fromkeys(["etl", "parquet", "iceberg", "postgres"], ORDER_FIELDS),
    "wide": """id BIGINT, status STRING, remark STRING, total DOUBLE, tags ARRAY<STRING>,
               buyer STRUCT<name STRING, address STRUCT<city STRING>>""",
    "window": "ts BIGINT, shop STRING, price BIGINT",
    "join": "id BIGINT, ts BIGINT, user_id BIGINT, kind STRING, price BIGINT",
    "lag": "ts BIGINT, user_id BIGINT",
    "relay": "id BIGINT, note STRING",
    "ids": "id BIGINT",
    "python": "id BIGINT, user_id BIGINT, country STRING, quantity BIGINT, price BIGINT",
}
# `python` keeps the events whose score is above this, which is about a quarter.
RISKY = 0.5
SCORED = f"(SELECT id, user_id, score(country, quantity, price) AS score FROM {{}}) WHERE score > {RISKY}"
# `ids` counts every key, and writes those that this divides. The count keeps an optimizer from filtering first.
SAMPLED = 10_007
SAMPLED_COUNTS = f"GROUP BY id HAVING (id % {SAMPLED}) * count(*) = 0"

# For the Java client. Its defaults suit latency, so live jobs keep them, but for the linger.
BULK_CONSUMER = {"max.poll.records": 10_000, "max.partition.fetch.bytes": 4 << 20, "receive.buffer.bytes": 1 << 20}
BULK_PRODUCER = {"compression.type": "lz4", "batch.size": 256 << 10, "linger.ms": 50}
LIVE_PRODUCER = {"compression.type": "lz4", "linger.ms": 0}


class Engine(Protocol):
    @property
    def exactly_once(self) -> bool: ...

    def prepare(self) -> None:
        """Installs what is missing, so that no clock runs meanwhile."""

    def version(self) -> str:
        """The engine's name and version, for the results file."""

    def start(self, job: Job, processes: Processes) -> None:
        """Runs the job in one process."""

    def start_cluster(self, job: Job, processes: Processes) -> Callable[[], int]:
        """Runs the job on two workers. The result finds the process id of one that has work."""


def prefixed(prefix: str, settings: Mapping[str, object]) -> dict[str, object]:
    return {prefix + key: value for key, value in settings.items()}
