"""Tranche's targets, each beside what results.json has for it. Needs only the standard library."""

import statistics
from collections.abc import Callable

from results import Row, Values, best_peer, median, number, runs, table

NEXMARK = [f"q{n}" for n in range(23)]
RATE = "records_per_cpu_s"
LEADS = {"etl": 8, "window": 12, "wordcount": 10, "wide": 4}
FLOOR = "latency_floor"

# A figure from the medians, and the same figure from each round alone.
Measured = tuple[float, list[float]]


def combined(formula: Callable[..., float], *inputs: Values) -> Measured:
    """The engines of a round ran one after another, so their figures belong together."""
    lists = [values for values in inputs if isinstance(values, list)]
    has_rounds = len(lists) == len(inputs) and len({len(values) for values in lists}) == 1
    return formula(*map(median, inputs)), [formula(*each) for each in zip(*lists, strict=True)] if has_rounds else []


def shown(measured: Measured) -> str:
    middle, rounds = measured
    spread = f" ({number(min(rounds))} to {number(max(rounds))})" if len(rounds) > 1 else ""
    return number(middle) + spread


def ratio(ours: float, theirs: float) -> float:
    return ours / theirs


def round_trips(distant: float, local: float, put: float) -> float:
    return (distant - local) / put


def growth_without_fetch(many: float, many_fetch: float, few: float, few_fetch: float) -> float:
    """What the larger batch would take if its fetch were no slower than the smaller one's, against the smaller."""
    return (many - (many_fetch - few_fetch)) / few


def nexmark_leads(rows: dict[str, Row]) -> dict[str, tuple[Values, Values]]:
    """Tranche's and Flink's rates, for each query that both ran."""
    figures = {name: rows[name]["figures"] for name in NEXMARK if name in rows}
    both = {name: each for name, each in figures.items() if {"tranche", "flink"} <= each.keys()}
    return {name: (each["tranche"][RATE], each["flink"][RATE]) for name, each in both.items()}


def mean_lead(leads: dict[str, tuple[Values, Values]]) -> Measured:
    def formula(*rates: float) -> float:
        return statistics.geometric_mean(map(ratio, rates[::2], rates[1::2]))

    return combined(formula, *(rates for pair in leads.values() for rates in pair))


def targets_table(rows: dict[str, Row]) -> str:
    lines = []

    def add(title: str, target: str, name: str, formula: Callable[..., float], *inputs: tuple[str, str]) -> None:
        """Each input is a label and a figure of the row `name`."""
        try:
            values = [rows[name]["figures"][label][figure] for label, figure in inputs]
        except KeyError:
            lines.append([title, target, "not measured", ""])
        else:
            lines.append([title, target, shown(combined(formula, *values)), runs(rows[name], name)])

    for name, lead in LEADS.items():
        peer = name in rows and best_peer(name, rows[name], RATE) or "the best peer"
        title = f"`{name}`: records a CPU second, times {peer.capitalize() if ' ' not in peer else peer}'s"
        add(title, f"at least {lead}", name, ratio, ("tranche", RATE), (peer, RATE))
    if leads := nexmark_leads(rows):
        worst = min(leads, key=lambda name: combined(ratio, *leads[name])[0])
        title = f"Nexmark: geometric mean of {len(leads)} queries, times Flink's"
        lines.append([title, "at least 8", shown(mean_lead(leads)), str(min(rows[name]["runs"] for name in leads))])
        add(f"Nexmark: the worst query, {worst}", "at least 3", worst, ratio, ("tranche", RATE), ("flink", RATE))
    for figure in ("p50_ms", "p99_ms"):
        title = f"Exactly-once latency, {figure[:3]}, times a bare transaction's"
        add(title, "at most 1.5", FLOOR, ratio, ("tranche", figure), ("bare transaction", figure))
    for state in ("", " with state"):
        distant, local = f"tranche on S3{state}", f"tranche{state}"
        for figure, what, target in (("lone_ms", "a lone record", "1"), ("p50_ms", "p50 under steady input", "")):
            title = f"Checkpoint on S3{state}: round trips added to {what}"
            add(title, target, FLOOR, round_trips, (distant, figure), (local, figure), (distant, "put_ms"))
    pair = ("tranche at-least-once", "p50_ms"), ("flink at-least-once", "p50_ms")
    add("At-least-once latency, p50, times Flink's", "at most 2", FLOOR, ratio, *pair)
    many, few = "800 partitions", "8 partitions"
    title = "A batch over 800 partitions, times one over 8"
    add(title, "at most 2", "partitions", ratio, (many, "batch_ms"), (few, "batch_ms"))
    inputs = ((label, figure) for label in (many, few) for figure in ("batch_ms", "bare_fetch_ms"))
    add(
        "The same, less the time that a bare Fetch gains",
        "or this at most 2",
        "partitions",
        growth_without_fetch,
        *inputs,
    )
    return table(["", "target", "measured", "runs"], lines)
