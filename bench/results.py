"""results.json: the figures that the docs show. Needs only the standard library.

A row is one workload with its engines, or one case of `compare growth`. It is always replaced whole, so the engines that
are compared with each other come from one run.
"""

import json
import os
import re
import statistics
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NotRequired, TypedDict

FILE = Path(__file__).resolve().parent / "results.json"
# A run counts as disturbed when other processes used this much CPU.
DISTURBED_CORES = 0.15

# The rows beside Spark and Flink whose rates may be of either method.
THROUGHPUT = ["etl", "window", "wordcount", "join", "lag", "wide", "avro", "parquet", "iceberg", "postgres"]

Figures = dict[str, float]
# The value of each run, or the median alone where the runs are not known.
Values = list[float] | float


class Machine(TypedDict):
    cpu: str
    cores: int
    memory_gb: int


class Row(TypedDict):
    date: NotRequired[str]
    machine: Machine
    versions: list[str]
    scale: NotRequired[float]
    # `steady` for a rate from within one run. Without it, a rate beside the peers' is marginal.
    method: NotRequired[str]
    runs: int
    # By label, which names an engine or a variant, and then by figure.
    figures: dict[str, dict[str, Values]]


def this_machine() -> Machine:
    model = re.search(r"^model name\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    cpu = re.sub(r"\((R|TM)\)| Processor| CPU", "", model[1]) if model else os.uname().machine
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return {"cpu": " ".join(cpu.split()), "cores": len(os.sched_getaffinity(0)), "memory_gb": round(memory / 2**30)}


def new_row(runs: Mapping[str, Sequence[Figures]], columns: Sequence[str], versions: Iterable[str]) -> Row:
    """`runs` is by label, and every label has as many. A label may lack a column."""
    [count] = {len(each) for each in runs.values()}
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "machine": this_machine(),
        "versions": list(dict.fromkeys(versions)),
        "runs": count,
        "figures": {
            label: {column: [rounded(run[column]) for run in each] for column in columns if column in each[0]}
            for label, each in runs.items()
        },
    }


def rounded(value: float) -> float:
    return round(value) if value >= 1000 else float(f"{value:.4g}")


def load(path: Path = FILE) -> dict[str, Row]:
    return json.loads(path.read_text()) if path.exists() else {}


def record(name: str, row: Row, path: Path = FILE) -> None:
    rows = load(path)
    if name in rows and (lost := [label for label in rows[name]["figures"] if label not in row["figures"]]):
        print(f"{name}: this run left out {'; '.join(lost)}, so their figures leave {path.name}", file=sys.stderr)
    rows[name] = row
    text = json.dumps(dict(sorted(rows.items())), indent=2)
    # Each list on one line, so that a diff has one line for each figure.
    text = re.sub(r"\[\n[^]]*]", lambda found: json.dumps(json.loads(found[0])), text)
    partial = path.with_suffix(".partial")
    partial.write_text(text + "\n")
    partial.replace(path)


def median(values: Values) -> float:
    return statistics.median(values) if isinstance(values, list) else values


def number(value: float) -> str:
    """Three digits, and no zero is added to a value that has fewer."""
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 3):.3g}"


def summary(values: Values, unit: float = 1) -> str:
    """The median, and the lowest to the highest if there are several runs."""
    middle = number(median(values) / unit)
    if isinstance(values, list) and len(values) > 1:
        return f"{middle} ({number(min(values) / unit)} to {number(max(values) / unit)})"
    return middle


def is_rate(figure: str) -> bool:
    return figure.startswith("records_per_")


def runs(row: Row, name: str = "") -> str:
    """The number of runs, and what a reader should know about them."""
    others = (figures.get("other_cores") for figures in row["figures"].values())
    notes = {
        "marginal": name in THROUGHPUT and row.get("method") != "steady",
        "disturbed": any(isinstance(cores, list) and max(cores) >= DISTURBED_CORES for cores in others),
    }
    return ", ".join([str(row["runs"]), *(note for note, applies in notes.items() if applies)])


def best_peer(name: str, row: Row, figure: str) -> str | None:
    """For latency, only a peer with Tranche's guarantee counts."""
    peers = [label for label in row["figures"] if label != "tranche" and (name != "latency" or "exactly-once" in label)]
    best = max if is_rate(figure) else min
    return best(peers, key=lambda label: median(row["figures"][label][figure])) if peers else None


def table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    """In Markdown."""
    first, *rest = ("|" + "".join(f" {cell} |" if cell else " |" for cell in line) for line in (header, *lines))
    return "\n".join([first, "|" + "---|" * len(header), *rest])
