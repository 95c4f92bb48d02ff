"""Runs the examples that Spark gives for its built-in functions on Spark and on Tranche, and compares the answers."""

import argparse
import json
import math
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from install import install

from spark import PACKAGE

ROOT = Path(__file__).resolve().parent.parent
CASES = ROOT / "query/tests/query/spark_cases.tsv"

# These give rows or need OVER, or are about XML, geometry or sketches.
OTHER_GROUPS = {"generator_funcs", "table_funcs", "window_funcs", "xml_funcs", "st_funcs", "sketch_funcs"}
SKETCH_OR_JVM = re.compile(r"(approx_top_k|count_min_sketch|hll_|kll_|theta_|tuple_|java_method|(try_)?reflect).*")
# Only the type of their result can be compared.
VARYING = re.compile(
    r"\b(now|curdate|current_(date|time|timestamp)|localtime(stamp)?|uuid)\b|unix_timestamp\(\)", re.IGNORECASE
)
NUMBER = re.compile(r"(-?\d+\.\d+(?:E-?\d+)?)")

JOB = """name = "example"
checkpoint = "unused"
dialect = "spark"
sql = {sql}
[kafka]
"bootstrap.servers" = "unused"
[source.one_row]
topics = ["unused"]
[sink]
type = "discard"
"""

# Each row has the type and the text of each value.
Rows = list[list[str | None]]


def start_spark() -> Any:
    home = install("spark", PACKAGE, "pyspark/jars").parent
    sys.path[:0] = [str(home.parent), *map(str, home.glob("python/lib/py4j*.zip"))]
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[1]")
    settings = {"ui.enabled": "false", "driver.host": "127.0.0.1", "driver.bindAddress": "127.0.0.1"}
    settings |= {"sql.session.timeZone": "UTC", "sql.shuffle.partitions": "1", "log.level": "OFF"}
    for key, value in settings.items():
        builder = builder.config(f"spark.{key}", value)
    return builder.getOrCreate()


def examples(spark: Any) -> Iterator[tuple[str, str]]:
    """A function's name and one of its queries. A SET among them is not run."""
    for function in spark._jvm.org.apache.spark.sql.api.python.PythonSQLUtils.listBuiltinFunctionInfos():
        if function.getGroup() not in OTHER_GROUPS and not SKETCH_OR_JVM.fullmatch(function.getName()):
            for query in re.findall(
                r"^\s*> (SELECT .*?);$", function.getExamples(), re.IGNORECASE | re.MULTILINE | re.DOTALL
            ):
                yield function.getName(), query


def shown(query: str, types: list[str], tables: str = "") -> str:
    """Both engines write the values as text. An interval is seen in where it moves a time."""
    columns = []
    for place, kind in enumerate(types):
        column, named = f"q.c{place}", f"typeof(q.c{place})"
        if kind.startswith("interval"):
            column, named = f"TIMESTAMP'2000-01-31' + {column}", "'interval'"
        elif kind == "binary":
            column = f"hex({column})"
        columns += [f"{named} AS t{place}", f"CAST({column} AS STRING) AS v{place}"]
    names = ", ".join(f"c{place}" for place in range(len(types)))
    return f"SELECT {', '.join(columns)} FROM {tables}({query}) AS q({names})"


def on_spark(spark: Any, query: str) -> tuple[list[str], Rows] | None:
    """The types and the rows, unless Spark fails on the query with its default settings."""
    try:
        types = [field.dataType().catalogString() for field in spark._jsparkSession.sql(query).schema().fields()]
        return types, [list(row) for row in spark.sql(shown(query, types)).collect()]
    except Exception:  # noqa: BLE001
        return None


def on_tranche(binary: Path, query: str, types: list[str]) -> Rows | str:
    """The rows, or the reason why there are none."""
    with tempfile.TemporaryDirectory() as folder:
        (job := Path(folder, "job.toml")).write_text(
            JOB.format(sql=json.dumps(shown(query, types, "one_row, "), ensure_ascii=False))
        )
        (rows := Path(folder, "row.jsonl")).write_text("{}\n")
        ran = subprocess.run(
            [binary, "test", job, "--input", f"one_row={rows}"], capture_output=True, text=True, check=False
        )
    if ran.returncode == 2:
        return ran.stderr.strip().splitlines()[0].replace(folder, "")
    if ran.returncode != 0:
        return [[ran.stderr]]
    keys = [f"{kind}{place}" for place in range(len(types)) for kind in "tv"]
    return [[json.loads(line).get(key) for key in keys] for line in ran.stdout.splitlines()]


def is_alike(kind: str | None, ours: str | None, sparks: str | None) -> bool:
    """Floating-point numbers may differ after 12 digits, as those of two libraries of mathematics do."""
    if ours is None or sparks is None or not re.search("double|float", kind or ""):
        return ours == sparks
    one, other = NUMBER.split(ours), NUMBER.split(sparks)
    numbers = zip(one[1::2], other[1::2], strict=False)
    return one[::2] == other[::2] and all(math.isclose(float(a), float(b), rel_tol=1e-12) for a, b in numbers)


def verdict(query: str, ours: Rows | str, sparks: Rows) -> str:
    if isinstance(ours, str):
        return "refused"
    if len(ours) != len(sparks):
        return "different"
    for our, their in zip(sorted(ours, key=str), sorted(sparks, key=str), strict=True):
        values = zip(their[::2], our[1::2], their[1::2], strict=False)
        if our[::2] != their[::2] or not (VARYING.search(query) or all(is_alike(*value) for value in values)):
            return "different"
    return "same"


def record(spark: Any) -> None:
    """Writes Spark's answer after each of the project's own cases, for a test to compare with."""
    lines = []
    for case in (line.split("\t")[0] for line in CASES.read_text().split("\n") if line):
        try:
            rows = spark.sql(f"SELECT typeof(v), CAST(v AS STRING) FROM (SELECT {case}) AS q(v)").collect()
            answer = " ".join(sorted(f"{kind}|{'NULL' if text is None else text}" for kind, text in rows))
        except Exception:  # noqa: BLE001
            answer = "fails"
        lines.append(case + "\t" + answer.translate({9: r"\t", 10: r"\n", 13: r"\r"}) + "\n")
    CASES.write_text("".join(lines))


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/compare functions", description=__doc__)
    parser.add_argument("--tranche", type=Path, default=ROOT / "target/release/tranche", help="the binary")
    parser.add_argument("--refusals", action="store_true", help="print each refusal too")
    parser.add_argument("--record", action="store_true", help=f"only write Spark's answers into {CASES.name}")
    options = parser.parse_args()
    spark = start_spark()
    if options.record:
        record(spark)
        return 0
    counts: Counter[str] = Counter()
    with ThreadPoolExecutor(1) as pool:
        runs = []
        for name, query in sorted(examples(spark)):
            if found := on_spark(spark, query):
                runs.append((name, query, found[1], pool.submit(on_tranche, options.tranche, query, found[0])))
            else:
                counts["failed"] += 1
        for name, query, sparks, ours in runs:
            counts[outcome := verdict(query, ours.result(), sparks)] += 1
            if outcome == "different" or (outcome == "refused" and options.refusals):
                print(f"{outcome}: {name}: {query}\n  Spark:   {sparks}\n  Tranche: {ours.result()}")
    print(
        f"same {counts['same']} ({counts['same'] / len(runs):.1%}), refused {counts['refused']}, different {counts['different']}"
    )
    print(f"{counts['failed']} more examples fail on Spark {spark.version} with its default settings")
    return int(counts["different"] > 0)


if __name__ == "__main__":
    sys.exit(main())
