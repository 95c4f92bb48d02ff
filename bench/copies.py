"""A long backlog that is quick to make and to check: one set of rows, produced again and again."""

import os
import subprocess
from dataclasses import dataclass

import data
import duckdb
from broker import Broker
from install import kafka_tool


@dataclass(frozen=True)
class Original:
    kind: str
    records: int
    # What about 256 KB of these records compress to, so that a batch is as large as in the other backlogs.
    batch_kb: int
    # How far each copy lies after the last in event time.
    step_ms: int = 0


EVENTS = Original("endless", 1_000_000, 96, step_ms=1_000_000 // data.EVENTS_PER_MS)
LINES = Original("lines", 1_000_000, 200)
ORDERS = Original("orders", 250_000, 50)


@dataclass(frozen=True)
class Copies:
    """The last `count` copies in a topic that has `stored`."""

    original: Original
    count: int
    stored: int

    @property
    def records(self) -> int:
        return self.count * self.original.records

    @property
    def first_offset(self) -> int:
        return (self.stored - self.count) * self.original.records // data.PARTITIONS

    @property
    def topic(self) -> str:
        return f"{self.original.kind}-{self.stored}-copies"

    def tables(self) -> dict[str, str]:
        """For DuckDB: one copy as `original`, their numbers as `copies`, and all of the rows as `input`."""
        later = f"REPLACE (ts + copy * {self.original.step_ms} AS ts)" if self.original.step_ms else ""
        return {
            "original": f"'{data.parquet(self.original.kind, self.original.records)}'",
            "copies": f"range({self.stored - self.count}, {self.stored}) AS numbers(copy)",
            "input": f"(SELECT original.* {later} FROM original, copies)",
        }

    def produce(self, broker: Broker) -> None:
        if broker.has(self.topic):
            return
        original, path = self.original, broker.scratch / "original"
        form = data.INPUTS[original.kind]
        with duckdb.connect() as db, path.open("wb") as file:
            db.execute("SET enable_progress_bar = false")
            db.execute(f"SELECT {form.record} FROM {self.tables()['original']} AS input")
            while rows := db.fetchmany(50_000):
                file.writelines(value + b"\n" for (value,) in rows)
        broker.create(self.topic, data.PARTITIONS)
        place = [broker.bootstrap, self.topic, data.PARTITIONS, path]
        command = kafka_tool("Bulk", "fill", *place, self.stored, original.step_ms, form.codec, original.batch_kb << 10)
        try:
            subprocess.run(command, check=True)
        except subprocess.CalledProcessError:
            broker.delete(self.topic)
            raise
        path.unlink()
        os.sync()  # or the first engine to run would share the disk with the writing of its input
