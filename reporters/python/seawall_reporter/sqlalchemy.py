"""Records the statements of every SQLAlchemy engine in the process, sync or async."""

from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import event
from sqlalchemy.engine import Connection, Engine
from sqlalchemy.orm import Session

from seawall_reporter import report
from seawall_reporter.patch import before

_began_in: WeakKeyDictionary[Connection, report.Report | None] = WeakKeyDictionary()


@cache
def watch() -> None:
    # The dialect's events come last, after any listener that rewrites a statement.
    event.listen(Engine, "do_execute", _record)
    event.listen(Engine, "do_execute_no_params", lambda c, sql, x: _record(c, sql, None, x))
    event.listen(Engine, "do_executemany", lambda *_: report.unrecorded_write())
    # Listeners for these would cost each statement more than all of the recording does.
    before(Connection, "begin", _note_begin)
    before(Session, "_connection_for_bind", _check_session)
    before(Session, "flush", _check_session)
    # `Session.get` and lazy loads may answer from the identity map, which fires no event.
    before(Session, "_identity_lookup", _check_session)


def _note_begin(connection: Connection) -> None:
    if not connection.in_transaction():
        _began_in[connection] = report.current.get()


def _record(_cursor: object, sql: str, params: object, context: Any) -> None:
    connection = context.root_connection
    dialect, url = connection.dialect, connection.engine.url
    if dialect.name not in ("postgresql", "mysql", "mariadb"):
        return report.incomplete("databases")
    database = f"{url.host or url.query.get('host')}:{url.port}", url.database or ""
    if dialect.paramstyle in ("qmark", "numeric_dollar"):
        report.record(database, sql, params, "native")
    elif dialect.paramstyle in ("format", "pyformat"):
        report.record(database, sql, params, "$" if dialect.name == "postgresql" else "?")
    else:
        report.record(database, sql, None, "native")  # This notes whether it writes.
        report.incomplete()
    # A transaction from before the request may read from an old snapshot.
    if _began_in.get(connection) is not report.current.get():
        report.incomplete()
    return None


def _check_session(session: Session, *_: object, **__: object) -> None:
    """Objects that an earlier request loaded keep their values, even if a query returns them."""
    reads = report.current.get()
    if session.info.get("seawall_used_in") is not reads:
        session.info["seawall_used_in"] = reads
        if any(not state.expired for state in session.identity_map.all_states()):
            report.incomplete("cache")
