"""Starts Redis, the blog and a sidecar on free ports, and shows the live layers at work."""

import argparse
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

from api import Blog, send, server

T = TypeVar("T")


def tour(blog: Blog, public: str) -> None:
    def show(
        user: int, method: str, path: str, body: object = None, key: str = ""
    ) -> Any:
        headers = {"Authorization": f"Bearer token-{user}"}
        headers |= {"Idempotency-Key": key} if key else {}
        status, answer = send(method, public + path, body, headers)
        print(f"  u{user} {method} {path}\n     {status} {json.dumps(answer)}")
        return answer

    print(
        "A page has a cached blog, a counter, a count and a flag. Redis loads them from SQLite."
    )
    page = show(2, "GET", "/pages/blog/1")
    expect([page["views"], page["likes"], page["liked"]], [100, 1, False])

    print("\nA view that is sent twice with one Idempotency-Key counts once.")
    expect(
        [show(2, "POST", "/blogs/1/views", key="a-visit")["value"] for _ in "12"],
        [101, 101],
    )

    print("\nEach user sees their own flag, and everyone the same count.")
    show(2, "PUT", "/blogs/1/like")
    pages = [show(user, "GET", "/pages/blog/1") for user in (2, 1)]
    expect([[page["likes"], page["liked"]] for page in pages], [[2, True], [2, False]])

    print("\nA flush brings both to SQLite.")
    query = "SELECT views, count(*) AS likes FROM blogs JOIN likes ON blog = id WHERE id = 1"
    wait_for("the flush", lambda: blog.sql(query) == [{"views": 101, "likes": 2}])
    print(f"  {query}\n     {json.dumps(blog.sql(query))}")

    print(
        "\nA feed pages on, neither repeating nor skipping, while a new blog is pushed to it."
    )
    first = show(2, "GET", "/feed?limit=1")
    show(1, "POST", "/blogs", {"title": "Mortar that sets under water"})
    rest = show(2, "GET", f"/feed?cursor={first['next']}")
    expect([item["member"] for item in first["items"] + rest["items"]], ["2", "1"])
    expect(show(2, "GET", "/feed?limit=1")["items"][0]["member"], "3")

    print("\nA popular author's blog is pushed to one list, which readers merge in.")
    show(3, "POST", "/blogs", {"title": "A million steps along the dyke"})
    merged = show(2, "GET", "/feed")
    expect([item["member"] for item in merged["items"]], ["4", "3", "2", "1"])

    print("\nClients can't reach the paths of load and flush.")
    expect(show(1, "POST", "/internal/views", [])["status"], 404)


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        sys.exit(f"expected {wanted}, but found {found}")


def wait_for(what: str, probe: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + 30
    while not (found := probe()):
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(0.02)
    return found


def start(stack: ExitStack, blog: Blog, binary: str) -> str:
    """Returns the sidecar's public URL. All that it starts ends with `stack`."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

    def spawn(name: str, command: list[str], **environment: str) -> Callable[[], str]:
        with (folder / name).open("w") as log:
            process = subprocess.Popen(
                command, stdout=log, stderr=log, env=os.environ | environment
            )
        stack.callback(process.wait)
        stack.callback(process.kill)

        def output() -> str:
            if process.poll() is not None:
                sys.exit(f"{name} ended:\n{(folder / name).read_text()}")
            return (folder / name).read_text()

        return output

    api = server(blog)
    threading.Thread(target=api.serve_forever, daemon=True).start()
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = str(reserved.getsockname()[1])
        options = [
            "--bind",
            "127.0.0.1",
            "--port",
            port,
            "--save",
            "",
            "--dir",
            str(folder),
        ]
        redis = spawn("redis", ["redis-server", *options])
        wait_for("Redis", lambda: "Ready to accept" in redis())

    sidecar = spawn(
        "seawall",
        [binary, "run", "--config", str(Path(__file__).with_name("seawall.toml"))],
        ORIGIN_URL=f"http://127.0.0.1:{api.server_port}",
        REDIS_URL=f"redis://127.0.0.1:{port}",
        SEAWALL_LISTEN="127.0.0.1:0",
        SEAWALL_ADMIN_LISTEN="127.0.0.1:0",
    )
    ports = wait_for(
        "Seawall", lambda: re.search(r"public=(\S+) admin=(\S+)\s", sidecar())
    )
    blog.admin = f"http://{ports[2]}"
    wait_for(
        "Seawall to reach Redis",
        lambda: send("GET", f"{blog.admin}/v1/sets/likes/2")[0] == 200,
    )
    return f"http://{ports[1]}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="examples/blog/run", description=__doc__)
    parser.add_argument(
        "--stay", action="store_true", help="keep running after the tour"
    )
    stays = parser.parse_args().stay
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        blog = Blog()
        public = start(stack, blog, os.environ["SEAWALL_BIN"])
        tour(blog, public)
        if stays:
            print(f"\nTry it, and end with Ctrl-C. The admin port is {blog.admin}.")
            print(
                f"  curl -i -H 'Authorization: Bearer token-2' {public}/pages/blog/1",
                flush=True,
            )
            signal.pause()


if __name__ == "__main__":
    main()
