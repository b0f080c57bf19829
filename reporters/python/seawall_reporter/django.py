"""Django: put "seawall_reporter.django.Reporter" first in MIDDLEWARE."""

import logging
from collections.abc import Callable
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.conf import settings
from django.core.cache import caches
from django.core.cache.backends.dummy import DummyCache
from django.core.exceptions import MiddlewareNotUsed
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper
from django.http import HttpRequest, HttpResponseBase

from seawall_reporter import asgi, report
from seawall_reporter.patch import before
from seawall_reporter.report import Database, Report, incomplete

_CACHE_READS = ("get", "get_many", "get_or_set", "has_key", "add", "incr", "decr", "touch")

_began_in: WeakKeyDictionary[BaseDatabaseWrapper, Report | None] = WeakKeyDictionary()


class Reporter:
    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        if not report.ENABLED:
            raise MiddlewareNotUsed
        if settings.MIDDLEWARE[0] != f"{__name__}.Reporter":
            logging.getLogger(__name__).error("Seawall's reporter is off: it must come first")
            raise MiddlewareNotUsed
        _watch()
        self.get_response = get_response
        self.is_async = iscoroutinefunction(get_response)
        if self.is_async:
            markcoroutinefunction(self)

    def __call__(self, request: HttpRequest) -> Any:
        if self.is_async:
            return self._call_async(request)
        with report.request(partial(_take_header, request)) as reads:
            return _attach(reads, self.get_response(request))

    async def _call_async(self, request: HttpRequest) -> HttpResponseBase:
        with report.request(partial(_take_header, request)) as reads:
            return _attach(reads, await self.get_response(request))


def _take_header(request: HttpRequest, header: str) -> str:
    if scope := getattr(request, "scope", None):
        asgi.take_header(scope, header)
    return report.take_from_environ(request.META, header)


def _attach(reads: Report, response: HttpResponseBase) -> HttpResponseBase:
    if reads.wanted:
        if response.streaming:
            reads.refuse("stream")
        response[report.HEADER] = reads.header()
    return response


@cache
def _watch() -> None:
    """Patches classes, because each thread has its own connections and caches."""
    report.databases.update(_database(connections.settings[alias]) for alias in connections)
    before(BaseDatabaseWrapper, "set_autocommit", _note_begin)
    before(CursorWrapper, "_execute", _record)
    for name in ("_executemany", "callproc"):
        before(CursorWrapper, name, lambda *_, **__: report.unrecorded_write())
    before(CursorWrapper, "__getattr__", _check_attribute)
    for backend in {type(caches[alias]) for alias in settings.CACHES} - {DummyCache}:
        for name in (*_CACHE_READS, *(f"a{name}" for name in _CACHE_READS)):
            if original := getattr(backend, name, None):
                method = before(backend, name, lambda *_, **__: incomplete("cache"))
                if iscoroutinefunction(original):
                    markcoroutinefunction(method)


def _note_begin(db: BaseDatabaseWrapper, autocommit: bool, *_: object, **__: object) -> None:
    """An outermost atomic block also begins by turning autocommit off."""
    if not autocommit and (db.autocommit or db.connection is None):
        _began_in[db] = report.current.get()


def _record(cursor: CursorWrapper, sql: object, params: object, *_: object) -> None:
    db, reads = cursor.db, report.current.get()
    if db.vendor not in ("postgresql", "mysql"):
        return incomplete("databases")
    report.record(_database(db.settings_dict), sql, params, "?" if db.vendor == "mysql" else "$")
    began_here = reads and reads.running and _began_in.get(db) is reads
    if not db.settings_dict["AUTOCOMMIT"] or not (db.autocommit or began_here):
        incomplete()  # The transaction, and so its snapshot, may be older than the request.
    return None


def _check_attribute(_cursor: CursorWrapper, name: str) -> None:
    """These go straight to the driver's cursor."""
    if name in ("copy", "copy_expert", "copy_from", "copy_to", "stream"):
        report.unrecorded_write()


def _database(options: dict[str, Any]) -> Database:
    driver = options["OPTIONS"]  # These override NAME.
    name = driver.get("dbname") or driver.get("database") or options["NAME"] or ""
    return f"{options['HOST']}:{options['PORT']}", str(name)
