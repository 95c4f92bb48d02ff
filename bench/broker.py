"""The running broker, and the topics and scratch folder of one job on it."""

import contextlib
import shutil
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec


@dataclass(frozen=True)
class Job:
    """`relay` is the pass-through query. It and `ids` never end, and the others end with their input.

    The `source` of `ids` is several topics, with commas between.
    """

    name: str
    query: str
    bootstrap: str
    source: str
    sink: str
    partitions: int
    folder: Path
    database: str = ""
    catalog: str = ""
    store: str = ""
    # Where the job begins in each partition of its source.
    first_offset: int = 0

    @property
    def iceberg_table(self) -> str:
        return f"bench.{self.name.replace('-', '_')}"

    @property
    def live(self) -> bool:
        return self.query == "relay"

    @property
    def ends(self) -> bool:
        return self.query not in ("relay", "ids")


@dataclass(frozen=True)
class Server:
    url: str
    pids: tuple[int, ...]


class Broker:
    def __init__(
        self,
        bootstrap: str,
        pid: int,
        scratch: Path,
        database: str = "",
        catalog: Server | None = None,
        store: Server | None = None,
    ) -> None:
        self.bootstrap = bootstrap
        self.pid = pid
        self.scratch = scratch
        self.database = database
        self.catalog = catalog
        self.store = store
        self.server_pids = [pid, *(pid for server in (catalog, store) if server for pid in server.pids)]
        self.admin = AdminClient({"bootstrap.servers": bootstrap, "log_level": 2})  # it outlives the broker

    def has(self, topic: str) -> bool:
        return topic in self.admin.list_topics(timeout=30).topics

    def create(self, topic: str, partitions: int) -> None:
        self.admin.create_topics([NewTopic(topic, partitions)])[topic].result(60)
        self._await_leaders(topic, partitions)

    def delete(self, *topics: str) -> None:
        for deletion in self.admin.delete_topics(list(topics)).values():
            deletion.result(60)

    def grow(self, topic: str, partitions: int) -> None:
        if partitions > len(self.admin.list_topics(topic, timeout=30).topics[topic].partitions):
            self.admin.create_partitions([NewPartitions(topic, partitions)])[topic].result(60)
            self._await_leaders(topic, partitions)

    def _await_leaders(self, topic: str, partitions: int) -> None:
        """The broker opens new partitions some time after it has accepted them."""
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            time.sleep(0.3)
            self.admin.list_topics(topic, timeout=30)  # or the client goes by the partitions that it last saw
            answers = self.admin.list_offsets(
                {TopicPartition(topic, n): OffsetSpec.latest() for n in range(partitions)}
            )
            if not any(answer.exception(60) for answer in answers.values()):
                return
        raise RuntimeError(f"the partitions of {topic} got no leader")

    @contextlib.contextmanager
    def job(self, query: str, partitions: int, source: str | None = None) -> Iterator[Job]:
        """Without a `source`, the job gets an empty one of its own."""
        name = f"{query}-{uuid.uuid4().hex[:8]}"
        source_topic, folder = source or f"{name}-in", self.scratch / name
        catalog, store = (server.url if server else "" for server in (self.catalog, self.store))
        sink = f"{name}-out"
        job = Job(name, query, self.bootstrap, source_topic, sink, partitions, folder, self.database, catalog, store)
        topics = [job.sink] if source else [job.sink, job.source]
        for topic in topics:
            self.create(topic, partitions)
        job.folder.mkdir()
        try:
            yield job
        finally:
            self.delete(*topics)
            shutil.rmtree(job.folder, ignore_errors=True)


@contextlib.contextmanager
def committed_output(job: Job, report_end: bool = False) -> Iterator[Consumer]:
    consumer = Consumer(
        {
            "bootstrap.servers": job.bootstrap,
            "group.id": f"{job.name}-reader",
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "enable.partition.eof": report_end,
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 5,
        }
    )
    try:
        consumer.assign([TopicPartition(job.sink, n, OFFSET_BEGINNING) for n in range(job.partitions)])
        yield consumer
    finally:
        consumer.close()
