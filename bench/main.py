"""Measures stream engines side by side against real Kafka. README.md says what the figures mean."""

import argparse
import json
import re
import shutil
import signal
import statistics
import sys
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from subprocess import SubprocessError

import duckdb
import flink
import live
import throughput
from answers import ANSWERS
from broker import Broker
from cluster import Cluster
from confluent_kafka import KafkaException
from database import Copy, postgres
from engine import Engine
from flink import Flink
from install import HOME
from processes import undisturbed
from tranche import Tranche

import spark
from spark import Spark

Figures = dict[str, float]
Results = dict[str, dict[str, list[Figures | str]]]

ENGINES = ["spark", "flink", "psql", "tranche"]
COLUMNS = {
    **{query: ["records_per_s", "records_per_cpu_s", "wall_s", "peak_mb", "other_cores"] for query in ANSWERS},
    # The server does most of the work, and it is no part of the engine.
    "postgres": ["records_per_s", "wall_s"],
    "latency": ["p50_ms", "p99_ms", "cores", "other_cores"],
    "start": ["first_output_s", "other_cores"],
    "recovery": ["longest_gap_s", "duplicates"],
}


def contenders(workload: str, program: str) -> dict[str, Engine]:
    """A label begins with its engine's name."""
    if workload == "latency":
        others: dict[str, Engine] = {
            "spark micro-batch": Spark(),
            "spark micro-batch, async progress": Spark(async_progress=True),
            "spark real-time": Spark(real_time=True),
            "flink exactly-once, 100 ms": Flink(checkpoint_ms=100),
            "flink exactly-once, 30 ms": Flink(checkpoint_ms=30),
            "flink at-least-once": Flink(exactly_once=False),
        }
    elif workload == "start":
        others = {"spark": Spark(), "flink": Flink(checkpoint_ms=100)}
    elif workload == "recovery":
        others = {
            "spark": Spark(),
            "spark quick detection": Spark(config=spark.QUICK_DETECTION),
            "flink": Flink(checkpoint_ms=100),
            "flink quick detection": Flink(checkpoint_ms=100, config=flink.QUICK_DETECTION),
        }
    elif workload in ("parquet", "avro"):
        others = {"spark": Spark()}
    elif workload == "postgres":
        others = {"psql COPY": Copy()}
    else:
        others = {"spark": Spark(), "flink": Flink()}
    return others | {"tranche": Tranche(program)}


def measurement(workload: str, broker: Broker, engine: Engine, scale: float) -> Callable[[], Figures]:
    if workload in ANSWERS:
        return partial(throughput.measure, broker, engine, workload, scale)
    if workload == "recovery":
        return partial(live.recovery, broker, engine)
    return partial(undisturbed, partial(live.latency if workload == "latency" else live.start, broker, engine))


def cell(values: list[float]) -> str:
    def number(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 1 else f"{value:.2f}"

    spread = f" ({number(min(values))} to {number(max(values))})" if len(values) > 1 else ""
    return number(statistics.median(values)) + spread


def print_tables(results: Results) -> None:
    for workload, rows in results.items():
        columns = COLUMNS[workload]
        print(f"| {workload} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
        for label, runs in rows.items():
            valid = [run for run in runs if not isinstance(run, str)]
            cells = [cell([run[column] for run in valid]) if valid == runs else "void" for column in columns]
            print(f"| {label} | {' | '.join(cells)} |")
        print()


def names(known: list[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"{', '.join(unknown)}: choose from {', '.join(known)}")
        return text.split(",")

    return parse


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="compare", description=__doc__)
    parser.add_argument("--engines", type=names(ENGINES), help="default: spark,flink,psql, and tranche with --tranche")
    parser.add_argument("--workloads", type=names(list(COLUMNS)), default=list(COLUMNS), help=",".join(COLUMNS))
    parser.add_argument("--skip", type=re.compile, metavar="REGEX", help='leaves out each "workload, label" it matches')
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--tranche", metavar="PATH", help="default: tranche, from the search path")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the input of the throughput workloads")
    parser.add_argument("--json", type=Path, metavar="FILE", help="keep the JSON here, up to date after each run")
    options = parser.parse_args()
    options.engines = options.engines or (ENGINES if options.tranche else ENGINES[:-1])
    program = shutil.which(options.tranche or "tranche")
    if "tranche" in options.engines and not program:
        parser.error("no tranche program: give its path with --tranche")
    options.tranche = str(Path(program or "tranche").resolve())
    return options


def main() -> int:
    options = arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    results: Results = {}
    plan = [
        (workload, label, engine)
        for workload in options.workloads
        for label, engine in contenders(workload, options.tranche).items()
        if label.split()[0] in options.engines and not (options.skip and options.skip.search(f"{workload}, {label}"))
    ]
    for _, _, engine in plan:
        engine.prepare()
    failed = False
    with (
        tempfile.TemporaryDirectory(dir=HOME, prefix="run-") as scratch,
        Cluster(Path(scratch, "kafka")) as cluster,
        postgres() if "postgres" in options.workloads else nullcontext("") as database,
    ):
        broker = Broker(cluster.bootstrap, cluster.processes[1].pid, Path(scratch), database)
        for workload, label, engine in plan * options.runs:
            outcome: Figures | str
            try:
                outcome = {k: round(v, 3) for k, v in measurement(workload, broker, engine, options.scale)().items()}
            except (RuntimeError, OSError, SubprocessError, KafkaException, duckdb.Error) as error:
                outcome, failed = str(error), True
            print(f"{workload}, {label}: {outcome}", file=sys.stderr)
            results.setdefault(workload, {}).setdefault(label, []).append(outcome)
            if options.json:
                options.json.write_text(json.dumps(results, indent=1))
    print_tables(results)
    print(json.dumps(results))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
