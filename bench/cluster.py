#!/usr/bin/env python3
"""Real Apache Kafka on loopback. Needs Java 17 or later, and Maven the first time.

As a command, `cluster.py [BROKERS]` prints the bootstrap address and runs until it is interrupted.
Broker N listens on 127.0.0.(10+N) in rack `rN`, so that each one looks like a host of its own.
"""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Self

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tranche-bench"
CONTROLLER = 99
LOGGING = """\
rootLogger = WARN, out
appender.out.type = Console
appender.out.name = out
appender.out.layout.type = PatternLayout
appender.out.layout.pattern = %d %p %m%n
"""


def classpath() -> str:
    jars = CACHE / "kafka"
    if not (jars / "complete").exists():
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={jars}"]
        command = ["mvn", "-q", "-B", "-f", str(HERE / "jvm" / "kafka.pom.xml"), *goal]
        subprocess.run(command, check=True, stdout=sys.stderr)
        (jars / "log4j2.properties").write_text(LOGGING)
        (jars / "complete").touch()
    return f"{jars}:{jars}/*"


def kafka_version() -> str:
    [version] = re.findall(r"kafka-tools</artifactId><version>([^<]+)", (HERE / "jvm" / "kafka.pom.xml").read_text())
    return f"Kafka {version}"


def free_port(host: str = "127.0.0.1") -> int:
    with socket.socket() as probe:
        probe.bind((host, 0))
        return int(probe.getsockname()[1])


class Cluster:
    """One broker is its own controller; several get a separate one, so that any of them may be killed."""

    def __init__(self, folder: Path, brokers: int = 1, settings: dict[str, object] | None = None) -> None:
        self.folder = folder
        self.hosts = {n: f"127.0.0.{10 + n}" for n in range(1, brokers + 1)}
        self.addresses = {n: f"{host}:{free_port(host)}" for n, host in self.hosts.items()}
        self.bootstrap = ",".join(self.addresses.values())
        self.processes: dict[int, subprocess.Popen[bytes]] = {}
        self.controller = 1 if brokers == 1 else CONTROLLER
        self.nodes = sorted({self.controller, *self.hosts})
        quorum = f"127.0.0.1:{free_port()}"
        folder.mkdir(parents=True, exist_ok=True)
        for node in self.nodes:
            lines = (f"{key}={value}\n" for key, value in (self._settings(node, quorum) | (settings or {})).items())
            (folder / f"{node}.properties").write_text("".join(lines))

    def _settings(self, node: int, quorum: str) -> dict[str, object]:
        roles = {"broker": f"PLAINTEXT://{self.addresses[node]}"} if node in self.hosts else {}
        if node == self.controller:
            roles["controller"] = f"CONTROLLER://{quorum}"
        copies = len(self.hosts)
        return {
            "node.id": node,
            "process.roles": ",".join(roles),
            "listeners": ",".join(roles.values()),
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"{self.controller}@{quorum}",
            "log.dirs": self.folder / str(node),
            "broker.rack": f"r{node}",
            "auto.create.topics.enable": "false",
            "default.replication.factor": copies,
            "offsets.topic.replication.factor": copies,
            "offsets.topic.num.partitions": 3,
            "transaction.state.log.replication.factor": copies,
            "transaction.state.log.min.isr": min(copies, 2),
            "transaction.state.log.num.partitions": 3,
            "group.initial.rebalance.delay.ms": 0,
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 4000,
            "log.segment.delete.delay.ms": 0,
            "log.cleaner.backoff.ms": 500,
            "log.cleaner.dedupe.buffer.size": 16 << 20,
        }

    def _java(self, node: int, *arguments: str) -> subprocess.Popen[bytes]:
        # A compiler thread that ended would take its CPU time out of `broker_jit_percent`.
        options = ["-Xmx768m", "-XX:+UseSerialGC", "-XX:-UseDynamicNumberOfCompilerThreads"]
        command = ["java", *options, "-cp", classpath(), *arguments]
        with open(self.folder / f"{node}.log", "ab") as log:
            return subprocess.Popen([*command, str(self.folder / f"{node}.properties")], stdout=log, stderr=log)

    def __enter__(self) -> Self:
        try:
            format_ = ["kafka.tools.StorageTool", "format", "-t", "dHJhbmNoZS1rYWZrYS0wMQ", "-c"]
            for node, process in {node: self._java(node, *format_) for node in self.nodes}.items():
                if process.wait() != 0:
                    raise RuntimeError((self.folder / f"{node}.log").read_text())
            self.start(*self.nodes)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in list(self.processes):
            self.kill(node)

    def start(self, *nodes: int) -> None:
        for node in nodes:
            self.processes[node] = self._java(node, "kafka.Kafka")
        deadline = time.monotonic() + 120
        for node in self.hosts.keys() & nodes:
            while not self._answers(node):
                if self.processes[node].poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"broker {node} did not start:\n{(self.folder / f'{node}.log').read_text()}")
                time.sleep(0.2)

    def _answers(self, node: int) -> bool:
        """An open port proves little, so ask for the broker's API versions."""
        host, port = self.addresses[node].split(":")
        try:
            with socket.create_connection((host, int(port)), timeout=2) as connection:
                connection.sendall(bytes.fromhex("0000000a 0012 0000 00000001 ffff"))
                return bool(connection.recv(4))
        except OSError:
            return False

    def kill(self, node: int) -> None:
        process = self.processes.pop(node)
        process.kill()
        process.wait()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with (
        tempfile.TemporaryDirectory(prefix="kafka-") as scratch,
        Cluster(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 1) as cluster,
    ):
        print(cluster.bootstrap, flush=True)
        signal.pause()
