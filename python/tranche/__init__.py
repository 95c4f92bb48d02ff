"""Functions and sinks for Tranche's jobs, and ways to test and run a job. See docs/python.md."""

from tranche._errors import BadRow, Fenced, JobError, Outage
from tranche._functions import function
from tranche._jobs import run, test
from tranche._sinks import Commit, Lane, OffsetRange, Sink, SinkSetup, SinkWriter, sink

__all__ = [
    "BadRow",
    "Commit",
    "Fenced",
    "JobError",
    "Lane",
    "OffsetRange",
    "Outage",
    "Sink",
    "SinkSetup",
    "SinkWriter",
    "function",
    "run",
    "sink",
    "test",
]
