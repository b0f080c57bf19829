"""A database server with a change feed, and the empty database `app`."""

import os
import signal
import subprocess
from typing import Literal

from harness.lab import BENCHES, LOOPBACK, Lab, free_port, require, wait_for

FOLLOW_EVERY_TABLE = r"""
select format('alter table %I replica identity full', tablename)
from pg_tables where schemaname = 'public' \gexec
select 'create publication seawall for table ' || string_agg(quote_ident(tablename), ', ')
from pg_tables where schemaname = 'public' \gexec
"""


class Database:
    def __init__(self, lab: Lab, kind: Literal["postgres", "mysql"]) -> None:
        self.kind, self.port = kind, free_port()
        self.user = "postgres" if kind == "postgres" else "root"
        self.url = f"{kind}://{self.user}@{LOOPBACK}:{self.port}/app"
        script = str(BENCHES.parent / "tests" / "database")
        server = "postgres" if kind == "postgres" else "mariadb"
        folder = lab.directory(server)
        process = lab.spawn([script, server, str(folder), str(self.port)], folder)
        if kind == "postgres":  # Killed outright, it would leave shared memory behind.
            lab.callback(process.wait, 30)
            lab.callback(os.kill, process.pid, signal.SIGQUIT)

        def created() -> bool:
            require(process.running(), f"{server} exited")
            return self._client("create database app", selected=False).returncode == 0

        wait_for(server, created, seconds=120, pause=0.2)

    def execute(self, sql: str) -> None:
        client = self._client(sql)
        require(client.returncode == 0, f"the database refused a statement: {client.stderr}")

    def follow_every_table(self) -> None:
        if self.kind == "postgres":
            self.execute(FOLLOW_EVERY_TABLE)

    def _client(self, sql: str, selected: bool = True) -> subprocess.CompletedProcess[str]:
        if self.kind == "postgres":
            command = ["psql", "-qXvON_ERROR_STOP=1", f"-p{self.port}", f"-U{self.user}"]
        else:
            command = ["mariadb", "--no-defaults", f"-P{self.port}", f"-u{self.user}"]
        command += [f"-h{LOOPBACK}", *(["app"] if selected else [])]
        return subprocess.run(command, input=sql, text=True, capture_output=True, check=False)
