"""How fast an engine works in the middle of one long run, when it has started and is warm."""

import os
import time
from dataclasses import asdict, replace

import answers
import data
import psutil
from broker import Broker
from copies import EVENTS, LINES, ORDERS, Copies
from engine import Engine
from processes import Meter, Processes
from slope import Sample, rates

ORIGINALS = {"etl": EVENTS, "window": EVENTS, "wordcount": LINES, "wide": ORDERS}
# How many copies each engine reads. On two cores that takes a JVM about 45 s, and Tranche about 14 s.
COPIES = {
    "etl": {"spark": 18, "flink": 24, "tranche": 88},
    "window": {"spark": 18, "flink": 20, "tranche": 112},
    "wordcount": {"spark": 18, "flink": 18, "tranche": 96},
    "wide": {"spark": 18, "flink": 32, "tranche": 80},
}
# The share of its backlog that an engine reads before it is timed.
WARM_UP = {"spark": 1 / 3, "flink": 1 / 3, "tranche": 1 / 10}


def backlog(query: str, name: str, scale: float) -> Copies:
    """All engines, and all workloads with one input, read from the same topic."""
    longest = max(max(COPIES[other].values()) for other, rows in ORIGINALS.items() if rows == ORIGINALS[query])
    count, stored = (max(2, round(copies * scale)) for copies in (COPIES[query][name], longest))
    return Copies(ORIGINALS[query], count, stored)


def release(broker: Broker, query: str, later_workloads: list[str], scale: float) -> None:
    """Deletes a backlog that nothing more will read, since the disk may not hold them all."""
    topic = backlog(query, "tranche", scale).topic
    if ORIGINALS[query] not in map(ORIGINALS.get, later_workloads) and broker.has(topic):
        broker.delete(topic)


def measure(broker: Broker, name: str, engine: Engine, query: str, scale: float) -> dict[str, float]:
    copies, server = backlog(query, name, scale), psutil.Process(broker.pid)
    copies.produce(broker)
    samples: list[Sample] = []
    with broker.job(query, data.PARTITIONS, copies.topic) as job, Processes(job.folder) as processes:
        os.sync()  # the last run's output
        meter, before = Meter(*broker.server_pids), server.io_counters().read_chars

        def served() -> int:
            """The broker sends its log with `sendfile`, which the kernel counts as reading."""
            return int(server.io_counters().read_chars - before)

        engine.start(replace(job, first_offset=copies.first_offset), processes)
        process = psutil.Process(processes.started[0].pid)
        cpu_s, peak_bytes = processes.wait(
            limit_s=900 * max(1, scale),
            watch=lambda: samples.append(Sample(time.monotonic(), sum(process.cpu_times()[:4]), served())),
        )
        usage, total_bytes = meter.stop(cpu_s), served()
        written = answers.check_copies(job, copies)
    return {
        **rates(samples, total_bytes, copies.records, WARM_UP[name]),
        "records": copies.records,
        "written": written,
        "peak_mb": peak_bytes / 1e6,
        "bytes_a_record": total_bytes / copies.records,
        **asdict(usage),
    }
