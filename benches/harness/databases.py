"""PostgreSQL and MariaDB, each with the table `shop.items` and its files in memory."""

import os
import signal
import subprocess
from abc import ABC, abstractmethod
from pathlib import Path

from harness.lab import LOOPBACK, Lab, free_port, require, wait_for, wait_for_listener

ITEMS = "CREATE TABLE shop.items (id INT PRIMARY KEY, name VARCHAR(50), type_id INT, price INT)"
FILL = "INSERT INTO shop.items SELECT seq, CONCAT('item ', seq), seq % 100, 0 FROM"
MAPPING = 'tables."shop.items" = { paths = ["/items/{id}"], tags = ["type:{type_id}"] }'
NOBODY = 65534


class Session:
    """The server's own command-line client."""

    def __init__(self, lab: Lab, command: list[str]) -> None:
        self._client = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        lab.enter_context(self._client)
        lab.callback(self._client.kill)

    def run(self, sql: str) -> None:
        """Returns once the statements have committed."""
        assert self._client.stdin and self._client.stdout
        print(f"{sql}; SELECT 'done';", file=self._client.stdin, flush=True)
        require(self._client.stdout.readline() == "done\n", f"the database refused {sql}")

    def update(self, item: int) -> None:
        self.run(f"UPDATE shop.items SET price = price + 1 WHERE id = {item}")


class Database(ABC):
    def __init__(self, lab: Lab, rows: int) -> None:
        self._lab, self._port = lab, free_port()
        url = self._start(lab.directory("database", in_memory=True), rows)
        self.changes = f"[changes]\n{url}\n"
        self.mapping = f"{self.changes}{MAPPING}\n"

    def session(self) -> Session:
        session = Session(self._lab, self._client())
        session.run("BEGIN; COMMIT")
        return session

    @abstractmethod
    def _start(self, directory: Path, rows: int) -> str:
        """Returns the line of [changes] with its URL."""

    @abstractmethod
    def _client(self) -> list[str]: ...


class MariaDB(Database):
    def _start(self, directory: Path, rows: int) -> str:
        options = ["--no-defaults", "--user=root", "--skip-name-resolve"]
        options += [f"--datadir={directory}/data"]
        install = ["mariadb-install-db", *options, "--auth-root-authentication-method=normal"]
        require(self._lab.spawn(install, directory).wait(120) == 0, "mariadb-install-db failed")
        options += [f"--bind-address={LOOPBACK}", f"--port={self._port}"]
        options += [f"--socket={directory}/socket", "--log-bin=binlog", "--binlog-format=ROW"]
        wait_for_listener(self._lab.spawn(["mariadbd", *options], directory), self._port)
        self.session().run(
            f"SET sql_log_bin = 0; CREATE DATABASE shop; USE shop; {ITEMS}; {FILL} seq_1_to_{rows}"
        )
        return f'mysql = "mysql://root@{LOOPBACK}:{self._port}"'

    def _client(self) -> list[str]:
        return ["mariadb", "--no-defaults", "-uroot", f"-h{LOOPBACK}", f"-P{self._port}", "-BNn"]


class PostgreSQL(Database):
    def _start(self, directory: Path, rows: int) -> str:
        # The server refuses to run as root.
        owner = ["setpriv", "--pdeathsig=QUIT"]
        if os.geteuid() == 0:
            os.chown(directory, NOBODY, NOBODY)
            owner += [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        install = [*owner, program("initdb"), "-D", "data", "-U", "postgres", "-E", "UTF8"]
        require(self._lab.spawn(install, directory).wait(120) == 0, "initdb failed")
        options = ["-D", "data", "-h", LOOPBACK, "-p", str(self._port), "-k", str(directory)]
        command = [*owner, program("postgres"), *options, "--wal_level=logical"]
        server = self._lab.spawn(command, directory)

        def stop() -> None:
            """SIGKILL would leave its shared memory behind."""
            if server.running():
                os.kill(server.pid, signal.SIGQUIT)
                server.wait(30)

        self._lab.callback(stop)
        ready = [program("pg_isready"), "-q", "-h", LOOPBACK, "-p", str(self._port)]
        wait_for("PostgreSQL", lambda: subprocess.call(ready) == 0, pause=0.05)
        self.session().run(
            f"CREATE SCHEMA shop; {ITEMS}; {FILL} generate_series(1, {rows}) seq;"
            "ALTER TABLE shop.items REPLICA IDENTITY FULL;"
            "CREATE PUBLICATION seawall FOR TABLE shop.items"
        )
        return f'postgres = "postgres://postgres@{LOOPBACK}:{self._port}/postgres"'

    def _client(self) -> list[str]:
        login = ["-U", "postgres", "-h", LOOPBACK, "-p", str(self._port)]
        return [program("psql"), *login, "-XqAt", "--set=ON_ERROR_STOP=1"]


def program(name: str) -> str:
    """Debian keeps PostgreSQL's programs off the PATH."""
    return str(max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=name))


KINDS: list[type[Database]] = [PostgreSQL, MariaDB]
