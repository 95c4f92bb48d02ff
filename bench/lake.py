"""An Iceberg REST catalog over local disk, and PyIceberg to create its tables and read them back."""

import contextlib
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlparse

import pyarrow
import pyarrow.parquet
from broker import Job, Server
from cluster import free_port
from install import HOME, run
from processes import Processes
from pyiceberg.catalog.rest import RestCatalog

from spark import ICEBERG_VERSION, Spark

SERVER = Path(__file__).resolve().parent.parent / "testkit" / "src" / "iceberg"
# Snappy has no levels, so both engines do the same work.
PROPERTIES = {"format-version": "2", "write.parquet.compression-codec": "snappy", "write.distribution-mode": "none"}
TYPES = {"BIGINT": pyarrow.int64(), "TEXT": pyarrow.string()}


def class_path() -> str:
    jars = HOME / f"iceberg-{ICEBERG_VERSION}"
    if not (jars / "complete").exists():
        goal = ["dependency:copy-dependencies", f"-Djars.version={ICEBERG_VERSION}", f"-DoutputDirectory={jars}"]
        run("mvn", "-q", "-B", "-f", SERVER / "pom.xml", *goal)
        (jars / "complete").touch()
    # Iceberg reaches local files through Hadoop, which comes with Spark.
    return ":".join([f"{jars}/*", *map(str, Spark(iceberg=True).jars().glob("hadoop-client-*.jar"))])


@contextlib.contextmanager
def catalog(folder: Path) -> Iterator[Server]:
    folder.mkdir()
    jars, port = class_path(), free_port()
    run("javac", "-proc:none", "-cp", jars, "-d", folder, SERVER / "CatalogServer.java")
    java = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", f".:{jars}"]
    settings = [f"port={port}", f"warehouse={folder.as_uri()}", "io-impl=org.apache.iceberg.hadoop.HadoopFileIO"]
    with Processes(folder) as processes:
        pid = processes.start(*java, "org.apache.iceberg.rest.CatalogServer", *settings)
        deadline = time.monotonic() + 60
        while not listens(port):
            if processes.all_ended() or time.monotonic() > deadline:
                raise processes.failure("the catalog did not start")
            time.sleep(0.1)
        yield Server(f"http://127.0.0.1:{port}", (pid,))


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def client(job: Job) -> RestCatalog:
    return RestCatalog("bench", uri=job.catalog)


def create_table(job: Job, columns: dict[str, str]) -> None:
    """The table lies in the job's folder, and goes with it."""
    schema = pyarrow.schema({name: TYPES[kind] for name, kind in columns.items()})
    client(job).create_namespace_if_not_exists(job.iceberg_table.split(".")[0])
    client(job).create_table(job.iceberg_table, schema, (job.folder / "table").as_uri(), properties=PROPERTIES)


def export(job: Job, path: Path) -> None:
    rows = client(job).load_table(job.iceberg_table).scan().to_arrow()
    pyarrow.parquet.write_table(rows, path, compression="none", use_dictionary=False)


def data_files(job: Job) -> list[Path]:
    tasks = client(job).load_table(job.iceberg_table).scan().plan_files()
    return [Path(urlparse(task.file.file_path).path) for task in tasks]
