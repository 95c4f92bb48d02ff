"""A sink that holds each row exactly once, in SQLite. Its option `path` names the database."""

import json
import sqlite3

import pyarrow as pa
import tranche


def connect(setup: tranche.SinkSetup) -> sqlite3.Connection:
    return sqlite3.connect(setup.options["path"], timeout=60)


@tranche.sink
class Ledger(tranche.Sink):
    def prepare(self) -> None:
        database = connect(self.setup)
        database.execute("CREATE TABLE IF NOT EXISTS rows (fields TEXT)")
        database.execute("CREATE TABLE IF NOT EXISTS writers (name TEXT PRIMARY KEY, turn INTEGER, marker TEXT)")
        database.close()

    def open(self, name: str) -> tuple[tranche.SinkWriter, str | None]:
        # Raising the turn shuts out whoever opened this name before.
        with connect(self.setup) as database:
            database.execute(
                "INSERT INTO writers VALUES (?, 1, NULL) ON CONFLICT (name) DO UPDATE SET turn = turn + 1", [name]
            )
            turn, marker = database.execute("SELECT turn, marker FROM writers WHERE name = ?", [name]).fetchone()
        return LedgerWriter(database, name, turn), marker


class LedgerWriter(tranche.SinkWriter):
    def __init__(self, database: sqlite3.Connection, name: str, turn: int) -> None:
        self.database, self.name, self.turn = database, name, turn
        self.rows: list[list[str]] = []

    def write(self, table: pa.Table) -> None:
        self.rows += ([json.dumps(row, default=str)] for row in table.to_pylist())

    def commit(self, commit: tranche.Commit) -> None:
        mark = "UPDATE writers SET marker = ? WHERE name = ? AND turn = ?"
        with self.database:
            if self.database.execute(mark, [commit.marker, self.name, self.turn]).rowcount == 0:
                raise tranche.Fenced("another attempt has opened this writer")
            self.database.executemany("INSERT INTO rows VALUES (?)", self.rows)
        self.rows = []

    def close(self) -> None:
        self.database.close()
