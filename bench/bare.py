"""The floor under exactly-once latency: a relay that is only a Kafka transaction in a loop."""

import functools
from collections.abc import Callable
from pathlib import Path

from broker import Broker, Job
from cluster import classpath, kafka_version
from install import HOME, JVM, run
from processes import Processes


@functools.cache
def classes() -> Path:
    source, folder = JVM / "BareRelay.java", HOME / "bare"
    compiled = folder / "BareRelay.class"
    if not compiled.exists() or compiled.stat().st_mtime < source.stat().st_mtime:
        run("javac", "-proc:none", "-nowarn", "-cp", classpath(), "-d", folder, source)
    return folder


class BareRelay:
    exactly_once = True

    def prepare(self) -> None:
        classes()

    def version(self) -> str:
        return kafka_version()

    def start(self, job: Job, processes: Processes) -> None:
        markers = f"{job.name}-markers"
        Broker(job.bootstrap, 0, job.folder).create(markers, 1)
        java = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-cp", f"{classes()}:{classpath()}"]
        processes.start(*java, "BareRelay", job.bootstrap, job.source, job.sink, markers, job.partitions)

    def start_cluster(self, job: Job, processes: Processes) -> Callable[[], int]:
        raise NotImplementedError("the bare relay is one process")
