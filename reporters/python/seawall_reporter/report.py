"""One request's statements, and the header that carries them."""

import base64
import hmac
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

from seawall_reporter.statement import Style, describe

HEADER = "Seawall-Reads"
MOST_STATEMENTS = 1000

Reason = Literal["cache", "databases", "stream", "size", "other"]
Database = tuple[str, str]
"""A server's address, and the name of a database on it."""

_key = os.fsencode(os.environ.get("SEAWALL_REPORT_KEY", ""))
_limit = os.environ.get("SEAWALL_REPORT_LIMIT", "")
_followed = os.environ.get("SEAWALL_REPORT_DATABASE")

ENABLED = len(_key) >= 16
LIMIT = int(_limit) if _limit.isdecimal() else 3072


class Report:
    """Every request has one, so that its statements are told apart from those of no request."""

    def __init__(self, wanted: bool) -> None:
        self.wanted = wanted
        self.running = True
        self.reason: Reason | None = None
        self.statements: dict[tuple[str, str], object] = {}

    def refuse(self, reason: Reason) -> None:
        self.reason = self.reason or reason

    def header(self) -> str:
        if not self.reason:
            value = _encode(complete=True, statements=list(self.statements.values()))
            if len(value) <= LIMIT:
                return value
        return _encode(complete=False, reason=self.reason or "size", statements=[])


current: ContextVar[Report | None] = ContextVar("seawall_report", default=None)
databases: set[Database] = set()
_open: set[Report] = set()


@contextmanager
def request(offered_key: bytes) -> Iterator[Report]:
    report = Report(wanted=hmac.compare_digest(offered_key, _key))
    token = current.set(report)
    if report.wanted:
        _open.add(report)
    try:
        yield report
    finally:
        report.running = False
        _open.discard(report)
        current.reset(token)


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


def record(database: Database, sql: object, params: object, style: Style) -> None:
    databases.add(database)
    if not (reports := concerned()):
        return None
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


def _encode(**fields: object) -> str:
    text = json.dumps({"v": 1, **fields}, separators=(",", ":"))
    return base64.b64encode(zlib.compress(text.encode())).decode()
