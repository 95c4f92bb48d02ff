"""Merging and rendering, on made-up figures: python3 -B -m unittest discover -s bench"""

import contextlib
import io
import shutil
import tempfile
import unittest
from pathlib import Path

import report
import results
import targets


def row(figure: str, values: dict[str, list[float]], cpu: str = "One") -> results.Row:
    runs = {label: [{figure: value} for value in each] for label, each in values.items()}
    made = results.new_row(runs, [figure], ["Tranche 9.9.9 (release)"])
    made["machine"] = {"cpu": cpu, "cores": 2, "memory_gb": 8}
    return made


ETL = row("records_per_cpu_s", {"spark": [1e5, 2e5, 9e5], "flink": [3e5, 5e5, 4e5], "tranche": [3e6, 1e6, 2.5e6]})


class ReportTest(unittest.TestCase):
    def setUp(self) -> None:
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.root / "docs").mkdir()
        for page in ("README.md", "docs/performance.md"):
            shutil.copy(report.ROOT / page, self.root / page)

    def test_a_row_is_replaced_whole_and_the_others_stay(self) -> None:
        path, start = self.root / "results.json", row("first_output_s", {"tranche": [0.1]})
        alone = row("records_per_cpu_s", {"tranche": [7e6]})
        results.record("start", start, path)
        results.record("etl", ETL, path)
        with contextlib.redirect_stderr(io.StringIO()) as warning:
            results.record("etl", alone, path)
        self.assertEqual(results.load(path), {"etl": alone, "start": start})
        self.assertIn("spark; flink", warning.getvalue())

    def test_a_spread_needs_several_known_runs(self) -> None:
        self.assertEqual([results.summary(v) for v in ([3, 1, 2.5], [2.5], 2.5)], ["2.5 (1 to 3)", "2.5", "2.5"])

    def test_the_best_peer_has_the_best_median(self) -> None:
        self.assertIn("| Flink: 0.4 (0.3 to 0.5) | 2.5 (1 to 3) | 3, marginal |\n", report.headline_table({"etl": ETL}))

    def test_latency_is_compared_at_the_same_guarantee(self) -> None:
        peers = {"spark real-time": [1.0], "flink exactly-once, 100 ms": [60.0], "flink exactly-once, 30 ms": [20.0]}
        latency = row("p50_ms", peers | {"tranche": [5.0]})
        self.assertEqual(results.best_peer("latency", latency, "p50_ms"), "flink exactly-once, 30 ms")

    def test_each_python_function_is_set_against_its_like_and_against_the_best(self) -> None:
        peers = {"spark Arrow function": [2e5], "spark row function": [5e4], "quix Streams row function": [1e5]}
        ours = {"tranche Arrow function": [1e6], "tranche row function": [3e5]}
        stale = report.stale_files(self.root, {"python": row("records_per_cpu_s", peers | ours)})
        ratios = "| Arrow function | 5 | 5 | 4 |\n| row function | 3 | 1.5 | 2 |\n"
        self.assertIn(ratios, stale[self.root / "docs" / "performance.md"])

    def test_different_machines_are_named_by_row(self) -> None:
        rows = {"etl": ETL, "start": row("first_output_s", {"flink": [7], "tranche": [0.1]}, cpu="Two")}
        self.assertIn("| 0.1 | 1 | Two, 2 cores, 8 GB |", report.headline_table(rows))
        self.assertIn("| `etl` | One, 2 cores, 8 GB |", report.setup_table(rows))

    def test_a_disturbed_run_is_marked(self) -> None:
        self.assertEqual(results.runs(row("other_cores", {"tranche": [0.01, 0.4]})), "2, disturbed")

    def test_only_a_rate_from_within_one_run_has_no_note(self) -> None:
        self.assertEqual(results.runs(ETL, "etl"), "3, marginal")
        self.assertEqual(results.runs(ETL | {"method": "steady"}, "etl"), "3")

    def test_a_ratio_is_of_the_medians_and_its_spread_of_the_rounds(self) -> None:
        text = targets.targets_table({"etl": ETL})
        self.assertIn("times Flink's | at least 8 | 6.25 (2 to 10) |", text)
        self.assertIn("times the best peer's | at least 12 | not measured |", text)

    def test_round_trips_are_counted_against_the_same_job_on_disk(self) -> None:
        lone = {
            "tranche": [4.0],
            "tranche with state": [6.0],
            "tranche on S3": [36.0],
            "tranche on S3 with state": [70.0],
        }
        floor = row("lone_ms", lone)
        for label in ("tranche on S3", "tranche on S3 with state"):
            floor["figures"][label]["put_ms"] = [32.0]
        text = targets.targets_table({"latency_floor": floor})
        self.assertIn("on S3: round trips added to a lone record | 1 | 1 |", text)
        self.assertIn("on S3 with state: round trips added to a lone record | 1 | 2 |", text)

    def test_the_growth_of_a_bare_fetch_is_taken_off(self) -> None:
        partitions = row("batch_ms", {"8 partitions": [5.0], "800 partitions": [40.0]})
        partitions["figures"]["8 partitions"]["bare_fetch_ms"] = [1.0]
        partitions["figures"]["800 partitions"]["bare_fetch_ms"] = [26.0]
        text = targets.targets_table({"partitions": partitions})
        self.assertIn("| at most 2 | 8 |", text)
        self.assertIn("| or this at most 2 | 3 |", text)

    def test_nexmark_has_its_mean_and_its_worst_query(self) -> None:
        leads = {"q0": 16.0, "q1": 4.0}
        rows = {name: row("records_per_cpu_s", {"flink": [1.0], "tranche": [lead]}) for name, lead in leads.items()}
        rows["q6"] = row("records_per_cpu_s", {"tranche": [1.0]})
        self.assertIn("the worst query, q1 | at least 3 | 4 |", targets.targets_table(rows))
        self.assertIn("the 2 queries that Flink runs is 8 times", report.nexmark_headline(rows))

    def test_only_the_rows_of_the_file_are_written(self) -> None:
        stale = report.stale_files(self.root, {"etl": ETL})
        self.assertEqual(len(stale), 3)
        for path, text in stale.items():
            path.write_text(text)
            self.assertNotIn("| `latency` |", text)
        self.assertEqual(report.stale_files(self.root, {"etl": ETL}), {})

    def test_a_lost_marker_is_refused(self) -> None:
        page = self.root / "docs" / "performance.md"
        page.write_text(page.read_text().replace("<!-- end -->", "", 1))
        with self.assertRaises(SystemExit):
            report.stale_files(self.root, {})
