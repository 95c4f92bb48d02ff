"""Draws records per CPU second as an SVG, from the file that `compare --json` keeps: chart.py RESULTS.json > OUT.svg"""

import json
import statistics
import sys
from pathlib import Path

WIDTH, LABELS, LONGEST_BAR, ROW = 720, 170, 470, 20
# PostgreSQL is left out, since its server does most of that work.
CHARTED = ["etl", "window", "wordcount", "wide", "avro", "parquet"]
COLOURS = {"spark": "#9aa5b1", "flink": "#616e7c", "tranche": "#0b7285"}


def medians(path: Path) -> dict[str, dict[str, float]]:
    """By workload and engine."""
    rates: dict[str, dict[str, float]] = {}
    for workload, rows in json.loads(path.read_text()).items():
        for label, runs in rows.items() if workload in CHARTED else ():
            if any(isinstance(run, str) for run in runs):
                sys.exit(f"{workload}, {label} has a void run: measure it again")
            rates.setdefault(workload, {})[label] = statistics.median(run["records_per_cpu_s"] for run in runs)
    return rates


def chart(rates: dict[str, dict[str, float]]) -> str:
    fastest = max(rate for engines in rates.values() for rate in engines.values())
    shapes, top = ['<text x="12" y="22" font-weight="bold">Million records per CPU second</text>'], 40
    for workload, engines in rates.items():
        shapes.append(f'<text x="12" y="{top + 13}" font-weight="bold">{workload}</text>')
        for engine, rate in engines.items():
            length = round(rate / fastest * LONGEST_BAR)
            shapes += [
                f'<text x="{LABELS - 8}" y="{top + 13}" text-anchor="end">{engine.title()}</text>',
                f'<rect x="{LABELS}" y="{top}" width="{length}" height="{ROW - 4}" fill="{COLOURS[engine]}"/>',
                f'<text x="{LABELS + length + 6}" y="{top + 13}">{rate / 1e6:.2f}</text>',
            ]
            top += ROW
        top += ROW // 2
    size = f'width="{WIDTH}" height="{top}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>"])


if __name__ == "__main__":
    print(chart(medians(Path(sys.argv[1]))))
