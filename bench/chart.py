"""Draws the median records per CPU second as an SVG."""

from results import Row, median, number

WIDTH, LABELS, LONGEST_BAR, ROW = 720, 170, 470, 20
# PostgreSQL is left out, since its server does most of that work.
WORKLOADS = ["etl", "window", "wordcount", "join", "lag", "wide", "avro", "parquet"]
COLOURS = {"spark": "#9aa5b1", "flink": "#616e7c", "tranche": "#0b7285"}


def draw(rows: dict[str, Row]) -> str:
    rates = {
        workload: {engine: median(each["records_per_cpu_s"]) for engine, each in rows[workload]["figures"].items()}
        for workload in WORKLOADS
        if workload in rows
    }
    fastest = max((rate for engines in rates.values() for rate in engines.values()), default=1)
    shapes, top = ['<text x="12" y="22" font-weight="bold">Million records per CPU second</text>'], 40
    for workload, engines in rates.items():
        shapes.append(f'<text x="12" y="{top + 13}" font-weight="bold">{workload}</text>')
        for engine, rate in engines.items():
            length = round(rate / fastest * LONGEST_BAR)
            shapes += [
                f'<text x="{LABELS - 8}" y="{top + 13}" text-anchor="end">{engine.title()}</text>',
                f'<rect x="{LABELS}" y="{top}" width="{length}" height="{ROW - 4}" fill="{COLOURS[engine]}"/>',
                f'<text x="{LABELS + length + 6}" y="{top + 13}">{number(rate / 1e6)}</text>',
            ]
            top += ROW
        top += ROW // 2
    size = f'width="{WIDTH}" height="{top}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
