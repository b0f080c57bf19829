"""What the Python applications share."""

import os
import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

DRIVER = os.environ["DRIVER"]
DATABASE_PORT = os.environ["DATABASE_PORT"]
NOISE = random.Random(1).randbytes(4000).hex()
"""Too long for a report, however it is compressed."""


def url(database: str) -> str:
    return f"{DRIVER}://postgres@127.0.0.1:{DATABASE_PORT}/{database}"


def in_plain_thread(work: Callable[[], str]) -> str:
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()
