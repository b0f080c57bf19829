"""Streaming."""

import time
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection

from harness import seawall
from harness.client import get_text
from harness.lab import LOOPBACK, Lab, require
from harness.origins import ScriptedOrigin
from harness.process import MIB
from harness.row import Figures, Result, at_most, row

BLOCK_BYTES = 1_000_000
ADDED = "Memory added MiB"


@row("five-gb", "5 GB each way")
def five_gb(lab: Lab) -> Result:
    """A download on a cached route and an upload, each through a new sidecar. Memory added is the
    peak of resident memory, less what it was before. The Python client and origin set the speed.
    """
    origin = ScriptedOrigin(lab)
    size = lab.settings.sized(5000) * BLOCK_BYTES

    def measure(transfer: Callable[[HTTPConnection, int], int]) -> Figures:
        sidecar = seawall.start(lab, origin, seawall.route("/bytes/{size}"))
        get_text(sidecar.port, "/bytes/1")
        before, began = sidecar.process.resident_bytes(), time.perf_counter()
        with closing(HTTPConnection(LOOPBACK, sidecar.port, timeout=60)) as connection:
            arrived = transfer(connection, size)
        seconds = time.perf_counter() - began
        require(arrived == size, f"{arrived} of {size} bytes arrived")
        added = sidecar.process.peak_resident_bytes() - before
        return {"MB/s": size / seconds / 1e6, ADDED: added / MIB}

    table = {"Download": measure(download), "Upload": measure(upload)}
    most = max(figures[ADDED] for figures in table.values())
    return Result(table, [at_most("Memory added, either way", most, 20, " MiB")])


def download(connection: HTTPConnection, size: int) -> int:
    connection.request("GET", f"/bytes/{size}")
    response = connection.getresponse()
    require(response.status == 200, f"the download gave {response.status}")
    buffer = bytearray(BLOCK_BYTES)
    return sum(iter(lambda: response.readinto(buffer), 0))


def upload(connection: HTTPConnection, size: int) -> int:
    blocks = [bytes(BLOCK_BYTES)] * (size // BLOCK_BYTES)
    connection.request("POST", "/sink", blocks, {"Content-Length": str(size)})
    response = connection.getresponse()
    require(response.status == 200, f"the upload gave {response.status}")
    return int(response.read())
