"""A real S3 server, SeaweedFS, behind a proxy that makes it distant."""

import contextlib
import json
import shutil
import statistics
import sys
import time
import uuid
from collections.abc import Iterator
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from broker import Server
from cluster import free_port
from install import HOME, run
from processes import Processes

DELAY_MS = 30
BUCKET = "tranche"
KEYS = {"accessKey": "tranche-bench", "secretKey": "tranche-bench-secret"}
# The harness's own requests are unsigned.
IDENTITIES = [
    {"name": "bench", "credentials": [KEYS], "actions": ["Admin", "Read", "List", "Write"]},
    {"name": "anonymous", "actions": ["Write"]},
]


def weed() -> str:
    """From the search path, from the tests' cache, or else from conda-forge."""
    prefix = HOME / "seaweedfs"
    installed = f"{HOME.parent}/tranche-tests/seaweedfs/bin:{prefix}/bin"
    if found := shutil.which("weed") or shutil.which("weed", path=installed):
        return found
    run("micromamba", "create", "-y", "-q", "--override-channels", "-c", "conda-forge", "-p", prefix, "seaweedfs")
    return str(prefix / "bin" / "weed")


@contextlib.contextmanager
def distant_store(folder: Path) -> Iterator[Server]:
    folder.mkdir()
    (folder / "s3.json").write_text(json.dumps({"identities": IDENTITIES}))
    ports = {part: free_port() for part in ("master", "volume", "filer", "s3", "proxy")}
    proxy = ports.pop("proxy")
    flags = ["-dir=.", "-ip=127.0.0.1", "-master.telemetry=false", "-master.electionTimeout=1s"]
    flags += ["-master.volumeSizeLimitMB=64", "-volume.max=32", "-volume.minFreeSpace=16MiB"]
    flags += ["-filer.localSocket=filer.sock", "-s3", "-s3.config=s3.json", "-s3.localSocket=s3.sock"]
    flags += ["-s3.port.iceberg=0"]
    for part, port in ports.items():
        flags += [f"-{part}.port={port}", f"-{part}.port.grpc={free_port()}"]
    with Processes(folder) as processes:
        pids = (
            processes.start(weed(), "-logtostderr=true", "server", *flags),
            processes.start(sys.executable, "-B", Path(__file__).with_name("delay.py"), proxy, ports["s3"], DELAY_MS),
        )
        deadline = time.monotonic() + 120
        # A file that is written through the filer creates the bucket, which gets its volumes some seconds later.
        while not (takes_a_put(ports["filer"], f"/buckets/{BUCKET}") and takes_a_put(proxy, f"/{BUCKET}")):
            if time.monotonic() > deadline:
                raise processes.failure("SeaweedFS did not start")
            time.sleep(0.5)
        yield Server(f"http://127.0.0.1:{proxy}", pids)


def variables(url: str) -> dict[str, str]:
    """With these keys, a client asks nothing else for any."""
    return {
        **dict.fromkeys(["AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"], url),
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": KEYS["accessKey"],
        "AWS_SECRET_ACCESS_KEY": KEYS["secretKey"],
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def put(connection: HTTPConnection, folder: str) -> float:
    """Creates a small object if it is absent, as the journal does. Returns the milliseconds that this took."""
    began = time.monotonic()
    connection.request("PUT", f"{folder}/probes/{uuid.uuid4().hex}", bytes(2048), {"If-None-Match": "*"})
    reply = connection.getresponse()
    body = reply.read()
    if reply.status >= 300:
        raise OSError(f"a PUT got status {reply.status}: {body!r}")
    return (time.monotonic() - began) * 1000


def takes_a_put(port: int, folder: str) -> bool:
    try:
        with contextlib.closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            put(connection, folder)
    except (OSError, HTTPException):
        return False
    return True


def put_ms(url: str) -> float:
    with contextlib.closing(HTTPConnection(url.removeprefix("http://"), timeout=30)) as connection:
        return statistics.median(put(connection, f"/{BUCKET}") for _ in range(15))
