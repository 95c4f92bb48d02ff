"""Writes the figures of results.json into the docs, and prints the targets. Needs only the standard library."""

import argparse
import re
import statistics
import sys
from pathlib import Path

import chart
from results import THROUGHPUT, Row, best_peer, is_rate, load, median, number, runs, summary, table
from targets import NEXMARK, mean_lead, nexmark_leads, shown, targets_table

ROOT = Path(__file__).resolve().parent.parent
Rows = dict[str, Row]

RATES = ["records_per_cpu_s", "records_per_s", "peak_mb"]
KEY_DRAWS = {"new": "new", "uniform": "uniform", "zipf": "Zipf"}
CAUSES = ["fsync_ms", "broker_jit_percent", "broker_gc_percent", "stolen_percent"]
# How many times the best peer's records a CPU second Tranche aims for.
PYTHON_TARGETS = {"Arrow function": 4, "row function": 2}
# By the marker's name: the rows of a table, and its figures.
TABLES = {
    "throughput": (THROUGHPUT, [*RATES, "timed_s", "drift"]),
    "python": (["python"], RATES),
    "latency_floor": (["latency_floor"], ["p50_ms", "p99_ms", "lone_ms", "put_ms", *CAUSES]),
    "latency": (["latency"], ["p50_ms", "p99_ms", *CAUSES]),
    "start": (["start"], ["first_output_s"]),
    "recovery": (["recovery"], ["longest_gap_s"]),
    "rates": (["backlog", "layout", "bad_records", "skew"], RATES),
    "state": (["state"], ["batch_ms", "state_bytes_a_key", "resident_mb", "restore_s", "join_gap_s"]),
    "large_state": (["large_state"], [*(f"records_per_cpu_s_{keys}" for keys in KEY_DRAWS), "peak_mb"]),
    "large_restart": (["large_restart"], ["write_amplification", "restore_s", "join_gap_s"]),
    "partitions": (["partitions"], ["batch_ms", "bare_fetch_ms", "bare_offsets_ms"]),
    "idle": (["idle"], ["percent_of_a_core"]),
    "outputs": (["outputs"], ["cpu_s", "percent_of_three_jobs"]),
}
# The figures of docs/scale.md.
COUNTS = {
    "driver_connections": "connections to the driver",
    "peer_connections": "to peers",
    "broker_connections": "to the broker",
    "driver_messages": "driver's messages",
    "reports": "reports",
    "shuffle_streams": "shuffle streams",
    "transactions": "transactions",
    "state_files": "state files",
    "journal_bytes": "journal entry, bytes",
}
HEADINGS = {
    **COUNTS,
    "records_per_cpu_s": "million records a CPU second",
    "records_per_s": "million records a second",
    **{f"records_per_cpu_s_{name}": f"{keys} keys, million a CPU second" for name, keys in KEY_DRAWS.items()},
    "write_amplification": "bytes written for a byte of change",
    "peak_mb": "peak memory, MB",
    "p50_ms": "p50, ms",
    "p99_ms": "p99, ms",
    "lone_ms": "a lone record, ms",
    "put_ms": "a bare PUT, ms",
    "fsync_ms": "fsync, ms",
    "broker_jit_percent": "broker's JIT, %",
    "broker_gc_percent": "broker's GC, %",
    "stolen_percent": "stolen, %",
    "timed_s": "timed, s",
    "drift": "drift",
    "bare_fetch_ms": "a bare Fetch, ms",
    "bare_offsets_ms": "a bare ListOffsets, ms",
    "first_output_s": "from the command to the first output, s",
    "longest_gap_s": "gap in output after a worker is killed, s",
    "batch_ms": "a batch, ms",
    "state_bytes_a_key": "state a key, bytes",
    "resident_mb": "whole process, MB",
    "restore_s": "restart to first commit, s",
    "join_gap_s": "gap as a third executor joins, s",
    "percent_of_a_core": "% of a core",
    "cpu_s": "CPU seconds",
    "percent_of_three_jobs": "% of three jobs' CPU",
}
# The README's lines: a title, a row and a figure.
HEADLINES = [
    ("Filtering JSON, million records a CPU second", "etl", "records_per_cpu_s"),
    ("Filtering wide, nested JSON in zstd", "wide", "records_per_cpu_s"),
    ("Word count", "wordcount", "records_per_cpu_s"),
    ("Windowed sums", "window", "records_per_cpu_s"),
    ("Peak memory in windowed sums, MB", "window", "peak_mb"),
    ("Exactly-once latency, p50, ms", "latency", "p50_ms"),
    ("Exactly-once latency, p99, ms", "latency", "p99_ms"),
    ("From the command to the first output, s", "start", "first_output_s"),
    ("Gap after a worker is killed, s", "recovery", "longest_gap_s"),
]


def cell(row: Row, label: str, figure: str) -> str:
    values = row["figures"][label].get(figure)
    return "" if values is None else summary(values, 1e6 if is_rate(figure) else 1)


def machine(row: Row) -> str:
    return "{cpu}, {cores} cores, {memory_gb} GB".format_map(row["machine"])


def figures_table(rows: Rows, names: list[str], figures: list[str]) -> str:
    """A figure that none of the rows has gets no column."""
    lines, names = [], [name for name in names if name in rows]
    known = {figure for name in names for each in rows[name]["figures"].values() for figure in each}
    figures = [figure for figure in figures if figure in known]
    for name in names:
        row = rows[name]
        for index, label in enumerate(row["figures"]):
            title, count = ("", "") if index else (f"`{name}`", runs(row, name))
            text = label if label.startswith(("psql", "order")) else label[0].upper() + label[1:]
            lines.append([title, count, text, *(cell(row, label, figure) for figure in figures)])
    return table(["", "runs", "", *(HEADINGS[figure] for figure in figures)], lines) if lines else "Not measured."


def nexmark_table(rows: Rows) -> str:
    lines, ratios, engines, rate = [], [], ("flink", "tranche"), "records_per_cpu_s"
    for name in filter(rows.__contains__, NEXMARK):
        row, ratio = rows[name], ""
        figures = row["figures"]
        if all(engine in figures for engine in engines):
            ratios.append(median(figures["tranche"][rate]) / median(figures["flink"][rate]))
            ratio = number(ratios[-1])
        rates, peaks = (
            [cell(row, of, figure) if of in figures else "" for of in engines] for figure in (rate, "peak_mb")
        )
        lines.append([name, *rates, ratio, *peaks])
    if ratios:
        lines.append([f"geometric mean of {len(ratios)}", "", "", number(statistics.geometric_mean(ratios)), "", ""])
    header = ["", "Flink, million events a CPU second", "Tranche", "ratio", "Flink, peak MB", "Tranche"]
    return table(header, lines) if lines else "Not measured."


def python_ratios(row: Row) -> str:
    rates = {label: median(figures["records_per_cpu_s"]) for label, figures in row["figures"].items()}
    peers = {label: rate for label, rate in rates.items() if not label.startswith("tranche")}
    lines = []
    for form, target in PYTHON_TARGETS.items():
        alike = [rate for label, rate in peers.items() if label.endswith(f" {form}")]
        if alike and (ours := rates.get(f"tranche {form}")):
            lines.append([form, number(ours / max(alike)), number(ours / max(peers.values())), str(target)])
    header = ["Tranche's", "times the best peer with that function, a CPU second", "with either function", "target"]
    return table(header, lines) if lines else ""


def setup_table(rows: Rows) -> str:
    """Rows that were measured alike share a line."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for name in filter(rows.__contains__, [*(name for names, _ in TABLES.values() for name in names), *NEXMARK]):
        row = rows[name]
        scale = f"{row['scale']:g}" if "scale" in row else ""
        setup = (machine(row), ", ".join(row["versions"]), scale, row.get("date", "not kept"))
        groups.setdefault(setup, []).append(f"`{name}`")
    lines = ([", ".join(names), *setup] for setup, names in groups.items())
    return table(["", "machine", "versions", "scale", "date"], lines) if groups else "Not measured."


def headline_table(rows: Rows) -> str:
    lines = []
    for title, name, figure in HEADLINES:
        if (row := rows.get(name)) and (peer := best_peer(name, row, figure)):
            theirs = f"{peer.split()[0].title()}: {cell(row, peer, figure)}"
            lines.append([title, theirs, cell(row, "tranche", figure), runs(row, name), machine(row)])
    header, machines = ["", "best peer", "Tranche", "runs", "machine"], {line[-1] for line in lines}
    if len(machines) == 1:
        return f"{table(header[:-1], (line[:-1] for line in lines))}\n\nThe machine: {machines.pop()}."
    return table(header, lines) if lines else "Not measured."


def nexmark_headline(rows: Rows) -> str:
    if not (leads := nexmark_leads(rows)):
        return ""
    count = min(rows[name]["runs"] for name in leads)
    return (
        f"\n\nOn [Nexmark](docs/performance.md#nexmark), the geometric mean over the {len(leads)} queries that Flink runs is "
        f"{shown(mean_lead(leads))} times its events a\nCPU second, in {'one run' if count == 1 else f'{count} runs'}."
    )


def filled(page: Path, blocks: dict[str, str]) -> str:
    """The page, with each block between its two markers."""
    text = page.read_text()
    for name, block in blocks.items():
        begin, end = f"<!-- bench/compare report: {name} -->", "<!-- end -->"
        # A block holds no comment, so a lost end marker cannot swallow the prose up to the next one.
        found = re.search(f"{re.escape(begin)}((?:(?!<!--).)*){end}", text, re.DOTALL)
        if not found:
            sys.exit(f"{page.name} lacks `{begin}`, or the `{end}` after it")
        text = f"{text[: found.start(1)]}\n\n{block}\n\n{text[found.end(1) :]}"
    return text


def stale_files(root: Path, rows: Rows) -> dict[Path, str]:
    """The files that differ from the rows, each with the text that it should have."""
    page, readme = root / "docs" / "performance.md", root / "README.md"
    blocks = {marker: figures_table(rows, *contents) for marker, contents in TABLES.items()}
    if "python" in rows and (ratios := python_ratios(rows["python"])):
        blocks["python"] += f"\n\n{ratios}"
    # A table with no figures needs no place on the page.
    text = page.read_text()
    blocks = {name: block for name, block in blocks.items() if block != "Not measured." or f"report: {name} " in text}
    blocks |= {"targets": targets_table(rows), "nexmark": nexmark_table(rows), "setup": setup_table(rows)}
    texts = {
        page: filled(page, blocks),
        page.with_suffix(".svg"): chart.draw(rows),
        readme: filled(readme, {"headlines": headline_table(rows) + nexmark_headline(rows)}),
    }
    if "scale" in rows:
        scale = page.with_name("scale.md")
        texts[scale] = filled(scale, {"scale": figures_table(rows, ["scale"], list(COUNTS))})
    return {path: text for path, text in texts.items() if not path.exists() or path.read_text() != text}


def main() -> int:
    parser = argparse.ArgumentParser(prog="compare report", description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the docs are stale")
    options = parser.parse_args()
    rows = load()
    stale = stale_files(ROOT, rows)
    if not options.check:
        print(targets_table(rows))
    for path, text in stale.items():
        if options.check:
            print(f"{path.relative_to(ROOT)} is stale: run bench/compare report", file=sys.stderr)
        else:
            path.write_text(text)
            print(f"wrote {path.relative_to(ROOT)}")
    return int(options.check and bool(stale))


if __name__ == "__main__":
    sys.exit(main())
