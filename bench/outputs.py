"""The CPU time of one job with three outputs, against that of the same three as a job each."""

from collections.abc import Mapping
from functools import partial

import answers
import data
from broker import Broker, Job
from deltalake import DeltaTable
from engine import FIELDS, LATENESS_S, SLOTS
from processes import Meter, Processes, undisturbed
from results import Figures
from tranche_jobs import NO_PAGE, SQL, write_toml

Keys = Mapping[str, object]

TYPES = {name: "BIGINT" if kind == "long" else "TEXT" for name, kind in data.EVENT_TYPES.items()} | {"ts": "TIMESTAMP"}
# By output: the fields that it reads.
READS = {
    "archive": list(TYPES),
    **{query: [field.split()[0] for field in FIELDS[query].split(",")] for query in ("etl", "window")},
}


def measure(broker: Broker, program: str, records: int) -> dict[str, Figures]:
    def cpu_s(*names: str) -> float:
        return undisturbed(partial(run, broker, program, records, names))["cpu_s"]

    # One after another, so that the three do not slow each other.
    apart = sum(cpu_s(name) for name in READS)
    totals = {"three jobs": apart, "one job, three outputs": cpu_s(*READS)}
    return {label: {"cpu_s": total, "percent_of_three_jobs": total / apart * 100} for label, total in totals.items()}


def run(broker: Broker, program: str, records: int, names: tuple[str, ...]) -> Figures:
    source = data.topic(broker, "events", records)
    with (
        broker.job("etl", data.PARTITIONS, source) as etl,
        broker.job("window", data.PARTITIONS, source) as window,
        Processes(etl.folder) as processes,
    ):
        topics = {job.query: job for job in (etl, window)}
        outputs: dict[str, Keys] = {
            name: {"sql": SQL[name], "type": "kafka", "topic": job.sink} for name, job in topics.items()
        }
        outputs["archive"] = {"sql": "SELECT * FROM records", "type": "delta", "path": "archive"}
        path = write_toml(etl.folder / "job.toml", sections(etl, {name: outputs[name] for name in names}))
        meter = Meter(broker.pid)
        processes.start(program, "run", path, "--executors", 1, "--slots", SLOTS, *NO_PAGE, "--drain")
        usage = meter.stop(processes.wait(limit_s=300)[0])
        for name in names:
            if name == "archive":
                check_archive(etl, records)
            else:
                answers.check(topics[name], records)
    return {"cpu_s": usage.cpu_s, "other_cores": usage.other_cores}


def sections(job: Job, outputs: Mapping[str, Keys]) -> dict[str, Keys]:
    fields = [field for field in TYPES if any(field in READS[name] for name in outputs)]
    source = {"topics": [job.source], "start": "earliest", "format": "json"}
    source["schema"] = ", ".join(f"{field} {TYPES[field]}" for field in fields)
    source |= {"epoch_unit": "ms"} if "ts" in fields else {}
    source |= {"event_time": "ts", "lateness": f"{LATENESS_S}s"} if "window" in outputs else {}
    top: dict[str, object] = {"name": job.name, "interval": "0s", "checkpoint": "checkpoint"}
    sinks = {f"[output.{name}]": keys for name, keys in outputs.items()}
    if len(outputs) == 1:
        [sink] = map(dict, outputs.values())
        top["sql"], sinks = sink.pop("sql"), {"[sink]": sink}
    kafka = {'"bootstrap.servers"': job.bootstrap, '"compression.type"': "lz4"}
    return {"": top, "[kafka]": kafka, "[source.records]": source, **sinks}


def check_archive(job: Job, records: int) -> None:
    files = DeltaTable(job.folder / "archive").file_uris()
    actual = answers.digest(f"SELECT * REPLACE (epoch_ms(ts) AS ts) FROM read_parquet({files})")
    if actual != (expected := answers.digest(f"FROM '{data.parquet('events', records)}'")):
        raise RuntimeError(f"wrong archive: (rows, checksum) is {actual}, not {expected}")
