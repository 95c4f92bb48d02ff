"""The marginal rate: a small run is subtracted from a large one. steady.py has the four main workloads."""

from dataclasses import asdict
from functools import partial

import answers
import data
import database
import lake
from broker import Broker
from engine import Engine
from processes import Meter, Processes, undisturbed
from python_engines import Quix
from tranche_jobs import Tranche

SMALL = 4_000_000
LARGER_BY = 4


def small_backlog(query: str, scale: float) -> int:
    # `iceberg` is slow to check, and Python is slow.
    return round(SMALL * scale / {"iceberg": 2, "python": 2}.get(query, 1))


def measure(broker: Broker, engine: Engine, query: str, scale: float) -> dict[str, float]:
    # Quix is the slowest by far, and has no compiler to warm up.
    records = small_backlog(query, scale / 4 if isinstance(engine, Quix) else scale)
    runs = (partial(run, broker, engine, query, n) for n in (records, records * LARGER_BY))
    # The database's own work shows as `other_cores`, and is no disturbance.
    small, large = (once() if query == "postgres" else undisturbed(once) for once in runs)
    if large["wall_s"] <= small["wall_s"] or large["cpu_s"] <= small["cpu_s"]:
        raise RuntimeError("the large run took no longer than the small one: raise --scale")
    if query == "iceberg" and isinstance(engine, Tranche):
        run(broker, engine, query, records, maintain=True)
    extra = records * (LARGER_BY - 1)
    return {
        "records_per_s": extra / (large["wall_s"] - small["wall_s"]),
        "records_per_cpu_s": extra / (large["cpu_s"] - small["cpu_s"]),
        **large,
        "other_cores": max(small["other_cores"], large["other_cores"]),
        **{f"small_{key}": value for key, value in small.items()},
    }


def run(broker: Broker, engine: Engine, query: str, records: int, maintain: bool = False) -> dict[str, float]:
    source = data.topic(broker, answers.ANSWERS[query].input, records)
    with broker.job(query, data.PARTITIONS, source) as job, Processes(job.folder) as processes:
        if query == "postgres":
            database.prepare(job, data.parquet("events", records), answers.ORDER_COLUMNS)
        if query == "iceberg":
            lake.create_table(job, answers.ORDER_COLUMNS)
        meter = Meter(*broker.server_pids)
        engine.start(job, processes)
        cpu_s, peak_bytes = processes.wait(limit_s=900, has_workers=query == "python")
        usage = meter.stop(cpu_s)
        written = answers.check(job, records)
        if maintain:
            answers.check_maintained(job, records)
    return {"records": records, "written": written, "peak_mb": peak_bytes / 1e6, **asdict(usage)}
