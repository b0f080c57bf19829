"""DB-API statements in a report's terms."""

import datetime
import enum
import uuid
from decimal import Decimal

import pytest
from psycopg.types.numeric import Int4
from psycopg2.extensions import AsIs
from seawall_reporter.statement import Style, describe

Size = enum.IntEnum("Size", "SMALL")


@pytest.mark.parametrize(
    ("sql", "params", "style", "expected"),
    [
        ("a = %s and b = %s", (1, "x"), "$", ("a = $1 and b = $2", [1, "x"])),
        ("%(b)s %(a)s %(b)s", {"a": 1, "b": 2, "c": 3}, "?", ("? ? ?", [2, 1, 2])),
        ("a like 'x%%s' and b = %s", [1], "$", ("a like 'x%s' and b = $1", [1])),
        ("a = '100%%'", None, "$", ("a = '100%%'", [])),
        ("a = $1 and b = '%%'", (1,), "native", ("a = $1 and b = '%%'", [1])),
    ],
)
def test_placeholders(sql: str, params: object, style: Style, expected: object) -> None:
    assert describe(sql, params, style) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, None),
        (True, True),
        (Int4(7), 7),
        (2**53, "9007199254740992"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        ([1, None, "a"], [1, None, "a"]),
        *[(value, {}) for value in ([[1]], [b"x"], (1, 2), b"x", float("nan"), Size.SMALL)],
        *[(value, {}) for value in (Decimal(1), datetime.date(2020, 1, 1), {"a": 1})],
    ],
)
def test_values(value: object, expected: object) -> None:
    assert repr(describe("%s", [value], "$")[1]) == repr([expected])


@pytest.mark.parametrize(
    ("sql", "params"),
    [("a = '%s'", [1]), ("%b", [1]), ("%s", []), (b"1", None), ("%s", [(AsIs("(select 1)"),)])],
)
def test_what_may_mean_something_else_is_refused(sql: object, params: object) -> None:
    with pytest.raises((TypeError, ValueError, IndexError)):
        describe(sql, params, "$")
