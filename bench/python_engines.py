"""The engines of the `python` workload. Their jobs, and the function that they share, are in scoring/."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from broker import Job
from engine import BULK_PRODUCER, RISKY, SLOTS, Engine
from install import environment
from processes import Processes
from tranche_jobs import NO_PAGE, Tranche, job_file

from spark import Spark

SCORING = Path(__file__).resolve().parent / "scoring"
QUIX_VERSION = "3.28.1"
# Spark's `useArrow` is ignored without pandas, and Spark warns against pandas 3.
PACKAGES = (f"quixstreams=={QUIX_VERSION}", "pyarrow==27.0.0", "pandas==2.3.3")
VARIABLES = {"PYTHONPATH": str(SCORING), "PYTHONDONTWRITEBYTECODE": "1"}


def peers_python() -> str:
    return str(environment("python-peers", PACKAGES))


@dataclass(frozen=True)
class PySpark(Spark):
    form: str = "arrow"

    def prepare(self) -> None:
        super().prepare()
        peers_python()

    def application(self) -> tuple[list[object], dict[str, str]]:
        words = [SCORING / "pyspark_job.py", "job.properties", self.form]
        return words, VARIABLES | {"PYSPARK_PYTHON": peers_python()}


class Quix:
    exactly_once = False

    def prepare(self) -> None:
        peers_python()

    def version(self) -> str:
        return f"Quix Streams {QUIX_VERSION}"

    def start(self, job: Job, processes: Processes) -> None:
        settings = vars(job) | {"workers": SLOTS, "threshold": RISKY, "producer": BULK_PRODUCER}
        processes.start(peers_python(), SCORING / "quix_job.py", json.dumps(settings, default=str), **VARIABLES)

    def start_cluster(self, job: Job, processes: Processes) -> Callable[[], int]:
        raise NotImplementedError("Quix Streams runs only the `python` workload")


@dataclass(frozen=True)
class PythonTranche(Tranche):
    form: str = "arrow"

    def start(self, job: Job, processes: Processes) -> None:
        """With no `--executors`, it starts an executor process for each core."""
        model = (SCORING / "risk_model.py").read_text()
        declaration = f'tranche.function(name="score", returns="DOUBLE", rows={self.form == "row"})(score_{self.form})'
        (job.folder / "functions.py").write_text(f"{model}\nimport tranche\n{declaration}\n")
        processes.start(self.program, "run", job_file(job), *NO_PAGE, "--until-caught-up")


def contenders(ours: Tranche) -> dict[str, Engine]:
    return {
        "spark Arrow function": PySpark(form="arrow"),
        "spark row function": PySpark(form="row"),
        "quix Streams row function": Quix(),
        "tranche Arrow function": PythonTranche(ours.program, ours.profile, form="arrow"),
        "tranche row function": PythonTranche(ours.program, ours.profile, form="row"),
    }
