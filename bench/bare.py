"""The floor under exactly-once latency: a relay that is only a Kafka transaction in a loop."""

from collections.abc import Callable

from broker import Broker, Job
from cluster import kafka_version
from install import kafka_tool
from processes import Processes


class BareRelay:
    exactly_once = True

    def prepare(self) -> None:
        kafka_tool("BareRelay")

    def version(self) -> str:
        return kafka_version()

    def start(self, job: Job, processes: Processes) -> None:
        markers = f"{job.name}-markers"
        Broker(job.bootstrap, 0, job.folder).create(markers, 1)
        processes.start(*kafka_tool("BareRelay", job.bootstrap, job.source, job.sink, markers, job.partitions))

    def start_cluster(self, job: Job, processes: Processes) -> Callable[[], int]:
        raise NotImplementedError("the bare relay is one process")
