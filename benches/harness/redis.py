"""A Redis server without persistence."""

import socket

from harness.lab import LOOPBACK, Lab, free_port, wait_for_listener


class Redis:
    def __init__(self, lab: Lab) -> None:
        self.port = free_port()
        self.url = f"redis://{LOOPBACK}:{self.port}"
        command = ["redis-server", "--bind", LOOPBACK, "--port", str(self.port), "--save", ""]
        command += ["--loglevel", "warning"]
        self.process = lab.spawn(command, lab.directory("redis"))
        wait_for_listener(self.process, self.port)

    def commands(self) -> int:
        """Commands run so far. A script counts as one, plus each command that it calls."""
        return int(self._info()["total_commands_processed"])

    def used_bytes(self) -> int:
        return int(self._info()["used_memory"])

    def _info(self) -> dict[str, str]:
        with (
            socket.create_connection((LOOPBACK, self.port), timeout=10) as connection,
            connection.makefile("rb") as reply,
        ):
            connection.sendall(b"INFO\r\n")
            text = reply.read(int(reply.readline()[1:])).decode()
        return dict(line.split(":", 1) for line in text.splitlines() if ":" in line)
