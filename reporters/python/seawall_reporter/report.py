"""One request's statements, and the header that carries them."""

import base64
import hmac
import json
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

from seawall_reporter.statement import Style, describe, may_write

HEADER = "Seawall-Reads"
MOST_STATEMENTS = 1000

Reason = Literal["cache", "databases", "stream", "size", "other"]
Database = tuple[str, str]
"""A server's address, and the name of a database on it, which is empty if unknown."""

_key = os.fsencode(os.environ.get("SEAWALL_REPORT_KEY", ""))
_limit = os.environ.get("SEAWALL_REPORT_LIMIT", "")
_followed = os.environ.get("SEAWALL_REPORT_DATABASE")

ENABLED = len(_key) >= 16
LIMIT = int(_limit) if _limit.isdecimal() else 3072


class Report:
    """Every request has one, so that its statements are told apart from those of no request."""

    def __init__(self, wanted: bool, id: str | None) -> None:
        self.wanted = wanted
        self.id = id
        self.running = True
        self.wrote = False
        self.database: str | None = None
        self.reason: Reason | None = None
        self.statements: dict[tuple[str, str], object] = {}

    def refuse(self, reason: Reason) -> None:
        self.reason = self.reason or reason

    def header(self) -> str:
        if not self.reason:
            statements = list(self.statements.values())
            value = self._encode(complete=True, database=self.database, statements=statements)
            if len(value) <= LIMIT:
                return value
        reason = self.reason or "size"
        return self._encode(complete=False, reason=reason, wrote=self.wrote or None, statements=[])

    def _encode(self, **fields: object) -> str:
        fields = {"v": 1, "id": self.id, **fields}
        present = {name: value for name, value in fields.items() if value is not None}
        text = json.dumps(present, separators=(",", ":"))
        return base64.b64encode(zlib.compress(text.encode())).decode()


current: ContextVar[Report | None] = ContextVar("seawall_report", default=None)
databases: set[Database] = set()
_open: set[Report] = set()


@contextmanager
def request(take_header: Callable[[str], str]) -> Iterator[Report]:
    """`take_header` removes a header from the request, and returns its value or an empty one."""
    key, id = take_header("seawall-report"), take_header("seawall-report-id")
    wanted = hmac.compare_digest(key.encode("latin-1", "replace"), _key)
    report = Report(wanted, id if re.fullmatch("[A-Za-z0-9]{1,64}", id) else None)
    token = current.set(report)
    if report.wanted:
        _open.add(report)
    try:
        yield report
    finally:
        report.running = False
        _open.discard(report)
        current.reset(token)


def take_from_environ(environ: dict[str, Any], header: str) -> str:
    return str(environ.pop(f"HTTP_{header.upper().replace('-', '_')}", ""))


def concerned() -> list[Report]:
    """The reports that the calling code may be working for."""
    report = current.get()
    if report and report.running:
        return [report] if report.wanted else []
    # A plain thread has no context, and a long-lived task keeps that of a finished request.
    # Either may be working for any request, and a statement too many costs only a hit.
    return list(_open)


def incomplete(reason: Reason = "other") -> None:
    """Keeps the current answer from being stored: it depends on something other than SQL."""
    for report in concerned():
        report.refuse(reason)


def unrecorded_write() -> None:
    """Notes a call that can't be described and may write, such as `executemany`."""
    for report in concerned():
        report.wrote = True
        report.refuse("other")


def record(database: Database, sql: object, params: object, style: Style) -> None:
    databases.add(database)
    if not (reports := concerned()):
        return None
    writes = may_write(sql)
    for report in reports:
        report.wrote |= writes
        if database[1] and not _followed:
            report.database = database[1]
    if database[1] != _followed if _followed else len(databases) > 1:
        return incomplete("databases")
    try:
        text, values = describe(sql, params, style)
    except Exception:  # The driver decides whether such a statement fails.
        return incomplete()
    for report in reports:
        if len(report.statements) < MOST_STATEMENTS:
            report.statements[text, repr(values)] = {"sql": text, "params": values}
        else:
            report.refuse("size")
    return None
