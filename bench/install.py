"""Puts a JVM engine, its Kafka connector and our job class into the cache, and Python packages beside them."""

import functools
import shutil
import subprocess
import sys
from pathlib import Path

from cluster import CACHE, classpath

HOME = CACHE
JVM = Path(__file__).resolve().parent / "jvm"
LOGGING = f"-Dlog4j2.configurationFile={JVM / 'log4j2.properties'}"


@functools.cache
def install(engine: str, package: str, jars: str, extras: str | None = None) -> Path:
    """`package` is the project's own distribution on PyPI, and `jars` its class path. Returns that folder.

    `extras` names the list of jars to add, if it is not the engine's own.
    """
    root = HOME / package.replace("==", "-")
    folder = root / jars
    pom, stamp = JVM / f"{extras or engine}.pom.xml", root / "complete"
    if not stamp.exists() or stamp.read_text() != pom.read_text():
        shutil.rmtree(root, ignore_errors=True)
        run(sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile", "--target", root, package)
        goal = ["dependency:copy-dependencies", "-DexcludeTransitive", f"-DoutputDirectory={folder}"]
        run("mvn", "-q", "-B", "-f", pom, *goal)
        stamp.write_text(pom.read_text())
    source = JVM / f"{engine.title()}Job.java"
    jar = folder / "job.jar"
    if not jar.exists() or jar.stat().st_mtime < source.stat().st_mtime:
        run("javac", "-proc:none", "-nowarn", "-cp", f"{folder}/*", "-d", root / "classes", source)
        run("jar", "cf", jar, "-C", root / "classes", ".")
    return folder


def kafka_tool(name: str, *arguments: object) -> list[str]:
    """The command of a class in jvm/ that needs only the broker's jars. Compiles it if need be."""
    source, folder = JVM / f"{name}.java", HOME / "tools"
    compiled = folder / f"{name}.class"
    if not compiled.exists() or compiled.stat().st_mtime < source.stat().st_mtime:
        run("javac", "-proc:none", "-nowarn", "-cp", classpath(), "-d", folder, source)
    options = ["-Xms1g", "-Xmx1g", "-XX:+UseSerialGC", "-cp", f"{folder}:{classpath()}"]
    return ["java", *options, name, *map(str, arguments)]


@functools.cache
def environment(name: str, packages: tuple[str, ...]) -> Path:
    """Returns the interpreter of a virtual environment that has the packages."""
    python, stamp = HOME / name / "bin" / "python", HOME / name / "complete"
    if not stamp.exists() or tuple(stamp.read_text().split()) != packages:
        run(sys.executable, "-m", "venv", "--clear", HOME / name)
        run(python, "-m", "pip", "install", "-q", "--disable-pip-version-check", *packages)
        stamp.write_text("\n".join(packages))
    return python


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=sys.stderr)
