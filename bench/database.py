"""A PostgreSQL server with its default settings, and `psql`'s COPY as the mark for loading it."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from glob import glob
from pathlib import Path

import duckdb
from broker import Job
from cluster import free_port
from engine import SLOTS
from processes import Processes


@contextlib.contextmanager
def postgres() -> Iterator[str]:
    """Yields the server's URL."""
    initdb = shutil.which("initdb") or max(glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    if initdb is None:
        raise RuntimeError("the postgres workload needs PostgreSQL's initdb: install PostgreSQL")
    programs, port = Path(initdb).parent, free_port()
    user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory() as data:
        if user:
            shutil.chown(data, user)

        def call(program: str, *arguments: str) -> None:
            command = [str(programs / program), "-D", data, *arguments]
            subprocess.run(command, user=user, cwd=data, check=True, stdout=subprocess.DEVNULL)

        call("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8")
        call("pg_ctl", "-w", "-l", f"{data}/log", "-o", f"-h 127.0.0.1 -p {port} -k {data}", "start")
        try:
            yield f"postgresql://postgres@127.0.0.1:{port}/postgres"
        finally:
            call("pg_ctl", "-m", "immediate", "stop")


def psql(job: Job, *commands: str) -> list[str]:
    return ["psql", "-q", "-v", "ON_ERROR_STOP=1", job.database, *(f"--command={command}" for command in commands)]


def prepare(job: Job, rows: Path, columns: dict[str, str]) -> None:
    """Creates the table, and the same rows as a CSV file for each slot, before any clock runs."""
    with duckdb.connect() as db:
        db.execute("SET enable_progress_bar = false")
        for slot in range(SLOTS):
            # Beside the job's folder, so that every run on this input shares the file.
            csv = job.folder.parent / f"{rows.stem}-{slot}.csv"
            if not csv.exists():
                share = f"SELECT {', '.join(columns)} FROM '{rows}' WHERE id % {SLOTS} = {slot}"
                db.execute(f"COPY ({share}) TO '{csv}' (HEADER false)")
            (job.folder / f"rows-{slot}.csv").symlink_to(csv)
    os.sync()
    definition = ", ".join(f"{name} {kind}" for name, kind in columns.items())
    subprocess.run(psql(job, f'CREATE TABLE "{job.sink}" ({definition})', "CHECKPOINT"), check=True)


def export_and_drop(job: Job, path: Path) -> None:
    subprocess.run(psql(job, f"\\copy \"{job.sink}\" TO '{path}' CSV", f'DROP TABLE "{job.sink}"'), check=True)


class Copy:
    """Loads the rows from CSV files, over as many connections as the engines have slots, with no Kafka and no JSON."""

    exactly_once = True

    def prepare(self) -> None:
        """It comes with the server."""

    def version(self) -> str:
        return f"psql {subprocess.check_output(['psql', '--version'], text=True).split()[2]}"

    def start(self, job: Job, processes: Processes) -> None:
        (job.folder / "slots").write_text("".join(f"{slot}\n" for slot in range(SLOTS)))
        copy = psql(job, f"\\copy \"{job.sink}\" FROM 'rows-{{}}.csv' CSV")
        processes.start("xargs", "--arg-file=slots", f"--max-procs={SLOTS}", "-I{}", *copy)

    def start_cluster(self, job: Job, processes: Processes) -> Callable[[], int]:
        raise RuntimeError("COPY has no workers to lose")
