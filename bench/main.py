"""Measures stream engines side by side against real Kafka. README.md says what the figures mean."""

import argparse
import json
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from subprocess import SubprocessError

import duckdb
import flink
import lake
import live
import python_engines
import s3
import steady
import throughput
import tranche_jobs
from answers import ANSWERS
from bare import BareRelay
from broker import Broker
from cluster import Cluster, kafka_version
from confluent_kafka import KafkaException
from database import Copy, postgres
from engine import Engine
from flink import Flink
from install import HOME
from processes import undisturbed
from report import python_ratios
from results import Figures, median, new_row, record, summary, table
from tranche_jobs import Tranche

import spark
from spark import Spark

# By label: the figures of each run, or why it is void.
Outcomes = dict[str, list[Figures | str]]

BASELINE = "tranche baseline"
# A broker is warm once its compiler takes less than this much of a core.
WARM_JIT_PERCENT = 10
MOST_WARMING_RUNS = 8
ENGINES = ["bare", "spark", "flink", "psql", "quix", "tranche"]
RATES = ["records_per_s", "records_per_cpu_s"]
MARGINAL = [query for query in ANSWERS if query not in steady.COPIES]
LATENCIES = ["latency_floor", "latency"]
CAUSES = ["fsync_ms", "broker_jit_percent", "broker_gc_percent", "stolen_percent", "other_cores"]
COLUMNS = {
    **{query: [*RATES, "timed_s", "drift", "written", "peak_mb", "other_cores"] for query in steady.COPIES},
    **{query: [*RATES, "wall_s", "peak_mb", "other_cores"] for query in MARGINAL},
    # The server does most of the work, and it is no part of the engine.
    "postgres": ["records_per_s", "wall_s"],
    "latency_floor": ["p50_ms", "p99_ms", "lone_ms", "put_ms", "cores", *CAUSES],
    "latency": ["p50_ms", "p99_ms", "cores", *CAUSES],
    "start": ["first_output_s", "other_cores"],
    "recovery": ["longest_gap_s", "duplicates"],
}


def contenders(workload: str, options: argparse.Namespace) -> dict[str, Engine]:
    """A label begins with its engine's name."""
    ours: Tranche = options.tranche
    if workload == "latency_floor":
        others: dict[str, Engine] = {
            "bare transaction": BareRelay(),
            "tranche": ours,
            "tranche with state": replace(ours, with_state=True),
            "tranche on S3": replace(ours, on_s3=True),
            "tranche on S3 with state": replace(ours, on_s3=True, with_state=True),
            "tranche at-least-once": replace(ours, exactly_once=False),
            "flink at-least-once": Flink(exactly_once=False),
        }
    elif workload == "latency":
        others = {
            "spark micro-batch": Spark(),
            "spark micro-batch, async progress": Spark(async_progress=True),
            "spark real-time": Spark(real_time=True),
            "flink exactly-once, 100 ms": Flink(checkpoint_ms=100),
            "flink exactly-once, 30 ms": Flink(checkpoint_ms=30),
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
    elif workload == "iceberg":
        others = {"spark": Spark(iceberg=True)}
    elif workload == "lag":
        others = {"flink": Flink()}
    elif workload == "postgres":
        others = {"psql COPY": Copy()}
    elif workload == "python":
        others = python_engines.contenders(ours)
    else:
        others = {"spark": Spark(), "flink": Flink()}
    if workload != "python":
        others["tranche"] = ours
    if options.baseline:
        others[BASELINE] = options.baseline
    return {
        label: engine
        for label, engine in others.items()
        if label.split()[0] in options.engines and not (options.skip and options.skip.search(f"{workload}, {label}"))
    }


def measurement(workload: str, broker: Broker, label: str, engine: Engine, scale: float) -> Callable[[], Figures]:
    if workload in steady.COPIES:
        return partial(undisturbed, partial(steady.measure, broker, label.split()[0], engine, workload, scale))
    if workload in MARGINAL:
        return partial(throughput.measure, broker, engine, workload, scale)
    if workload == "recovery":
        return partial(live.recovery, broker, engine)
    if workload in LATENCIES:
        return partial(undisturbed, partial(live.latency, broker, engine, scale))
    return partial(undisturbed, partial(live.start, broker, engine))


def attempt(title: str, measure: Callable[[], Figures]) -> Figures | str:
    outcome: Figures | str
    try:
        outcome = {name: round(value, 3) for name, value in measure().items()}
    except (RuntimeError, OSError, SubprocessError, KafkaException, duckdb.Error) as error:
        outcome = str(error)
    print(f"{title}: {outcome}", file=sys.stderr)
    return outcome


def warm_up(workload: str, broker: Broker, engines: dict[str, Engine], scale: float) -> None:
    """A cold broker or binary slows the first small run, which would raise the marginal rate of whichever goes first."""
    records = throughput.small_backlog(workload, scale)
    for label in filter(engines.__contains__, ("tranche", BASELINE)):
        attempt(f"{workload}, {label}, warm-up", partial(throughput.run, broker, engines[label], workload, records))


def warm_broker(broker: Broker, engines: dict[str, Engine], scale: float) -> None:
    """Runs that do not count, so that no engine meets a cold broker. Their figures show what a cold one costs."""
    for label in filter(engines.__contains__, ("bare transaction", "tranche")):
        is_tranche = label == "tranche"
        for _ in range(MOST_WARMING_RUNS if is_tranche else 1):
            run = partial(live.latency, broker, engines[label], scale if is_tranche else scale / 3)
            figures = attempt(f"warming the broker, {label}", run)
            if isinstance(figures, str) or figures["broker_jit_percent"] < WARM_JIT_PERCENT:
                break


def valid_runs(outcomes: Outcomes) -> dict[str, list[Figures]]:
    """Leaves out each label that has a void run."""
    valid = {label: [run for run in runs if not isinstance(run, str)] for label, runs in outcomes.items()}
    return {label: runs for label, runs in valid.items() if runs == outcomes[label]}


def outcome_table(workload: str, outcomes: Outcomes) -> str:
    columns, valid = COLUMNS[workload], valid_runs(outcomes)

    def values(label: str, column: str) -> list[float]:
        return [run[column] for run in valid[label] if column in run]

    def cell(label: str, column: str) -> str:
        if label not in valid:
            return "void"
        return summary(values(label, column)) if values(label, column) else ""

    def ratio(column: str) -> str:
        if column in CAUSES or not values("tranche", column):
            return ""
        ours, theirs = (median(values(label, column)) for label in ("tranche", BASELINE))
        return f"{ours / theirs:.3f}" if theirs else ""

    lines = [[label, *(cell(label, column) for column in columns)] for label in outcomes]
    if "tranche" in valid and BASELINE in valid:
        lines.append(["tranche / baseline", *map(ratio, columns)])
    return table([workload, *columns], lines)


def record_outcomes(workload: str, outcomes: Outcomes, versions: list[str], scale: float) -> None:
    outcomes = {label: runs for label, runs in outcomes.items() if label != BASELINE}
    valid = valid_runs(outcomes)
    if valid != outcomes:
        print(f"{workload} is not recorded: it has a void run", file=sys.stderr)
        return
    row = new_row(valid, COLUMNS[workload], [*versions, kafka_version()])
    if workload in ANSWERS or workload in LATENCIES:
        row["scale"] = scale
    if workload in steady.COPIES:
        row["method"] = "steady"
    record(workload, row)


def names(known: list[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"{', '.join(unknown)}: choose from {', '.join(known)}")
        return text.split(",")

    return parse


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="compare", description=__doc__)
    parser.add_argument("--engines", type=names(ENGINES), help="default: all peers, and tranche with --tranche")
    # `python` needs the wheel's command, not the plain binary.
    usual = [workload for workload in COLUMNS if workload != "python"]
    parser.add_argument("--workloads", type=names(list(COLUMNS)), default=usual, help=",".join(COLUMNS))
    parser.add_argument("--skip", type=re.compile, metavar="REGEX", help='leaves out each "workload, label" it matches')
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--tranche", metavar="PATH", help="default: tranche, from the search path")
    parser.add_argument("--baseline", metavar="PATH", help="another Tranche binary, which takes turns with the first")
    parser.add_argument(
        "--scale", type=float, default=1.0, help="multiplies the backlogs, and the length of latency runs"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="keep the JSON here, up to date after each run")
    tranche_jobs.add_record_options(parser)
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    options.engines = options.engines or (ENGINES if options.tranche else ENGINES[:-1])
    program = shutil.which(options.tranche or "tranche")
    if "tranche" in options.engines and not program:
        parser.error("no tranche program: give its path with --tranche")
    if (options.record or options.baseline) and "tranche" not in options.engines:
        parser.error("--record and --baseline need Tranche among the engines: give its path with --tranche")
    options.tranche = tranche_jobs.from_options(parser, options, Path(program or "tranche"))
    if options.baseline:
        if "python" in options.workloads:
            parser.error("the python workload takes no --baseline")
        if not (baseline := shutil.which(options.baseline)):
            parser.error(f"--baseline: {options.baseline} is not a program")
        options.baseline = Tranche(str(Path(baseline).resolve()))
    taking_part = ({label.split()[0] for label in contenders(workload, options)} for workload in options.workloads)
    if options.record and any("tranche" not in engines for engines in taking_part):
        parser.error("--record needs Tranche in every workload, and --skip leaves it out")
    return options


def main() -> int:
    options = arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    plan = {workload: engines for workload in options.workloads if (engines := contenders(workload, options))}
    versions: dict[str, list[str]] = {}
    for workload, engines in plan.items():
        for engine in engines.values():
            engine.prepare()
        if options.record:
            versions[workload] = [engine.version() for label, engine in engines.items() if label != BASELINE]
    first_backlog = next((workload for workload in plan if workload in MARGINAL), None)
    first_latency = next((workload for workload in plan if workload in LATENCIES), None)
    needs_store = any("on S3" in label for engines in plan.values() for label in engines)
    results: dict[str, Outcomes] = {}
    with (
        tempfile.TemporaryDirectory(dir=HOME, prefix="run-") as scratch,
        Cluster(Path(scratch, "kafka")) as cluster,
        postgres() if "postgres" in plan else nullcontext("") as database,
        lake.catalog(Path(scratch, "catalog")) if "iceberg" in plan else nullcontext() as catalog,
        s3.distant_store(Path(scratch, "s3")) if needs_store else nullcontext() as store,
    ):
        broker = Broker(cluster.bootstrap, cluster.processes[1].pid, Path(scratch), database, catalog, store)
        for workload, engines in plan.items():
            if options.baseline and workload == first_backlog:
                warm_up(workload, broker, engines, options.scale)
            if workload == first_latency:
                warm_broker(broker, engines, options.scale)
            outcomes = results[workload] = {}
            # The engines take turns, so that a drift of the machine falls on all alike.
            for label, engine in list(engines.items()) * options.runs:
                outcome = attempt(f"{workload}, {label}", measurement(workload, broker, label, engine, options.scale))
                outcomes.setdefault(label, []).append(outcome)
                if options.json:
                    options.json.write_text(json.dumps(results, indent=1))
            if workload in steady.COPIES:
                steady.release(broker, workload, [later for later in plan if later not in results], options.scale)
            print(outcome_table(workload, outcomes), end="\n\n", flush=True)
            if workload == "python" and (valid := valid_runs(outcomes)):
                print(python_ratios(new_row(valid, COLUMNS[workload], [])), end="\n\n", flush=True)
            if options.record:
                record_outcomes(workload, outcomes, versions[workload], options.scale)
    print(json.dumps(results))
    return int(any(valid_runs(outcomes) != outcomes for outcomes in results.values()))


if __name__ == "__main__":
    sys.exit(main())
