"""Real databases, and an application for each framework and driver, all with the same paths."""

import base64
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

REPORTERS = Path(__file__).resolve().parent.parent
KEY = "a key of sixteen or more"

# Each name is the application's program, and how it reaches its database.
APPLICATIONS = [
    "django-wsgi postgresql",
    "django-asgi mysql",
    "flask postgresql+psycopg2",
    "flask mysql+pymysql",
    "fastapi postgresql+psycopg",
    "fastapi postgresql+asyncpg",
    "node pg-callback",
    "node pg-promise",
    "node pg-knex",
    "node mysql-callback",
    "node mysql-execute",
    "node mysql-sequelize",
    "wordpress mysql",
]


@dataclass
class Answer:
    status: int
    body: str
    report: Any


@dataclass
class Application:
    name: str
    port: int

    def get(self, path: str, key: str | None = KEY, id: str | None = None) -> Answer:
        headers = {"Seawall-Report": key, "Seawall-Report-Id": id}
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET", path, headers={k: v for k, v in headers.items() if v})
            response = connection.getresponse()
            header = response.headers["Seawall-Reads"]
            report = header and json.loads(zlib.decompress(base64.b64decode(header, validate=True)))
            return Answer(response.status, response.read().decode(), report)


class Servers(ExitStack):
    """Both kinds of server have the databases `shop` and `other`."""

    def start_databases(self) -> None:
        self.postgres, self.mariadb = _free_port(), _free_port()
        script = str(REPORTERS.parent / "tests" / "database")
        for kind, port in (("postgres", self.postgres), ("mariadb", self.mariadb)):
            self.enter_context(_serving([script, kind, self._folder(), str(port)], port, {}))
        psql = ["psql", "-qh127.0.0.1", f"-p{self.postgres}", "-Upostgres", "-vON_ERROR_STOP=1"]
        mariadb = ["mariadb", "--no-defaults", "-h127.0.0.1", f"-P{self.mariadb}"]
        rows = ", ".join(f"({id}, 'item {id}')" for id in range(1, 301))
        table = (
            f"create table items (id int primary key, name text); insert into items values {rows};"
        )
        while subprocess.run(["pg_isready", *psql[1:4]], check=False).returncode == 1:
            time.sleep(0.05)
        for client, use in ((psql, "\\c {}\n"), (mariadb, "use {};")):
            sql = "".join(
                f"create database {db};{use.format(db)}{table}" for db in ("shop", "other")
            )
            subprocess.run(client, input=sql, text=True, check=True)

    @contextmanager
    def application(self, name: str, **settings: str) -> Iterator[Application]:
        program, driver = name.split()
        port = _free_port()
        environment = {
            "SEAWALL_REPORT_KEY": KEY,
            "PYTHONPATH": f"{REPORTERS / 'python'}:{REPORTERS / 'tests'}",
            "DRIVER": driver,
            "DATABASE_PORT": str(self.mariadb if "mysql" in driver else self.postgres),
            "PORT": str(port),
            **settings,
        }
        gunicorn = [sys.executable, "-m", "gunicorn", "--threads=8", f"--bind=127.0.0.1:{port}"]
        uvicorn = [sys.executable, "-m", "uvicorn", "--no-access-log", f"--port={port}"]
        if program == "wordpress":
            site = self._wordpress(environment)
            command = [
                "php",
                "-dopcache.enable_cli=1",
                "-qS",
                f"127.0.0.1:{port}",
                f"{site}/index.php",
            ]
        else:
            command = {
                "django-wsgi": [*gunicorn, "apps.on_django:wsgi"],
                "django-asgi": [*uvicorn, "--lifespan=off", "apps.on_django:asgi"],
                "flask": [*gunicorn, "apps.on_flask:app"],
                "fastapi": [*uvicorn, "apps.on_fastapi:app"],
                "node": [
                    "node",
                    "--require",
                    f"{REPORTERS}/node",
                    f"{REPORTERS}/node/test/app.mjs",
                ],
            }[program]
        with _serving(command, port, environment):
            application = Application(name, port)
            application.get("/twenty", key=None)  # Libraries ask for the server's version at first.
            yield application

    def _wordpress(self, environment: Mapping[str, str]) -> str:
        site = Path(self._folder())
        shutil.copytree(REPORTERS / "wordpress" / "test", site, dirs_exist_ok=True)
        shutil.copy(REPORTERS / "wordpress" / "seawall-reporter.php", site / "mu-plugins")
        install = ["php", str(site / "setup.php")]
        subprocess.run(install, env={**os.environ, **environment}, check=True)
        return str(site)

    def _folder(self) -> str:
        return self.enter_context(tempfile.TemporaryDirectory(prefix="seawall-reporters-"))


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def _serving(command: list[str], port: int, environment: Mapping[str, str]) -> Iterator[None]:
    wrapped = ["setpriv", "--pdeathsig", "TERM", *command]
    process = subprocess.Popen(wrapped, env={**os.environ, **environment}, start_new_session=True)
    try:
        deadline = time.monotonic() + 120
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert process.poll() is None and time.monotonic() < deadline, f"{command} failed"
            time.sleep(0.02)
        yield
    finally:
        if process.poll() is None:
            # On SIGQUIT, PostgreSQL stops its backends, which are in sessions of their own.
            os.killpg(process.pid, signal.SIGQUIT if "postgres" in command else signal.SIGKILL)
            process.wait()
