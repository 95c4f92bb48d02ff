"""Rates from the samples of one run. Needs only the standard library."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

# An engine reads ahead of its work, so near the end it works without reading.
LAST_SHARE = 0.9
LEAST_SAMPLES = 10


class Sample(NamedTuple):
    wall_s: float
    cpu_s: float
    bytes_read: int


def rates(samples: Sequence[Sample], total_bytes: int, records: int, first_share: float) -> dict[str, float]:
    """Input arrives in steps of a fetch or a batch, so a rate is the slope of a line fitted to all the samples."""
    timed = [sample for sample in samples if first_share <= sample.bytes_read / total_bytes <= LAST_SHARE]
    halves = timed[: len(timed) // 2], timed[len(timed) // 2 :]
    if len(timed) < LEAST_SAMPLES or any(half[0].bytes_read == half[-1].bytes_read for half in halves):
        raise RuntimeError("the run was too short to take a rate: raise --scale")

    def rate(part: Sequence[Sample], clock: str) -> float:
        done = [sample.bytes_read / total_bytes * records for sample in part]
        return statistics.linear_regression([getattr(sample, clock) for sample in part], done).slope

    return {
        "records_per_s": rate(timed, "wall_s"),
        "records_per_cpu_s": rate(timed, "cpu_s"),
        "timed_s": timed[-1].wall_s - timed[0].wall_s,
        "drift": rate(halves[1], "cpu_s") / rate(halves[0], "cpu_s"),
    }
