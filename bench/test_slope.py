"""Rates from made-up runs, whose true rate is known."""

import unittest
from collections.abc import Callable

from slope import Sample, rates

RECORDS, BYTES = 12_000_000, 70


def run(read_by: Callable[[float], float]) -> dict[str, float]:
    """`read_by` gives the records read by a second of the run, which keeps two cores busy."""
    times = (tick / 100 for tick in range(6000))
    samples = [Sample(at, 2 * at, BYTES * int(min(RECORDS, max(0, read_by(at))))) for at in times]
    return rates(samples, RECORDS * BYTES, RECORDS, 1 / 3)


class SlopeTest(unittest.TestCase):
    def test_start_up_and_warm_up_do_not_count(self) -> None:
        figures = run(lambda at: (at - 10) * 100_000 if at < 20 else 1_000_000 + (at - 20) * 400_000)
        self.assertAlmostEqual(figures["records_per_s"] / 400_000, 1, places=3)
        self.assertAlmostEqual(figures["records_per_cpu_s"] / 200_000, 1, places=3)
        self.assertAlmostEqual(figures["drift"], 1, places=3)

    def test_reading_ahead_in_steps_changes_little(self) -> None:
        figures = run(lambda at: 1_000_000 + at * 400_000 // 300_000 * 300_000)
        self.assertAlmostEqual(figures["records_per_s"] / 400_000, 1, delta=0.01)

    def test_an_engine_that_is_still_warming_up_drifts(self) -> None:
        self.assertGreater(run(lambda at: at * at * 5000)["drift"], 1.2)

    def test_a_run_with_no_middle_is_refused(self) -> None:
        for read_by in (lambda at: RECORDS * (at > 1), lambda at: RECORDS / 2 * (at // 30 + 1)):
            with self.assertRaisesRegex(RuntimeError, "too short"):
                run(read_by)
