"""Rewrites a DB-API statement and its values in a report's terms."""

import math
import re
from functools import lru_cache
from typing import Any, Literal
from uuid import UUID

Style = Literal["$", "?", "native"]
"""What `%s` and `%(name)s` become. A native statement already has `$1` or `?`."""

_PERCENT = re.compile(r"%(?:\(([^)]*)\))?(.?)", re.S)
_QUOTING_ADAPTERS = {"Binary", "Inet", "Json", "Jsonb"}
_READING_VERB = re.compile(
    r"(?:[\s(]|--.*\n|/\*(?:[^*]|\*(?!/))*\*/)*"
    r"(select|with|explain|show|describe|set|begin|start|commit|rollback|savepoint|release)\b",
    re.I,
)
_WRITING_WORD = re.compile(r"\b(?:insert|update|delete|merge)\b", re.I)


def may_write(sql: object) -> bool:
    """Goes by the leading verb, and looks further only where a write can follow it."""
    if not isinstance(sql, str) or not (verb := _READING_VERB.match(sql)):
        return True
    nests = verb[1].lower() in ("with", "explain") or ";" in sql
    return nests and bool(_WRITING_WORD.search(sql))


def describe(sql: object, params: Any, style: Style) -> tuple[str, list[object]]:
    """Raises an exception unless the result is sure to mean what the database is sent."""
    if not isinstance(sql, str):
        raise TypeError("the statement is not text")
    if params is None or style == "native":
        return sql, [_spell(value) for value in params or ()]
    text, keys = _convert(sql, style)
    return text, [_spell(params[key]) for key in keys]


@lru_cache(maxsize=512)
def _convert(sql: str, style: Style) -> tuple[str, list[int | str]]:
    """Returns the new text, and for each placeholder the index or name of its value."""
    keys: list[int | str] = []
    quotes = scanned = 0

    def replace(match: re.Match[str]) -> str:
        nonlocal quotes, scanned
        if match[0] == "%%":
            return "%"
        quotes += sql.count("'", scanned, match.start())
        scanned = match.end()
        # A driver also substitutes inside a literal, where `$1` would be read as plain text.
        if match[2] != "s" or quotes % 2:
            raise ValueError("not a placeholder")
        keys.append(len(keys) if match[1] is None else match[1])
        return f"${len(keys)}" if style == "$" else "?"

    return _PERCENT.sub(replace, sql), keys


def _spell(value: Any) -> object:
    """`{}` stands for a constant that can't be spelt as the database receives it."""
    # Types are matched exactly, since a subclass such as an enum may have its own adapter.
    kind = type(value)
    if value is None or kind in (str, bool) or (kind is float and math.isfinite(value)):
        return value
    if kind is int or (isinstance(value, int) and kind.__module__.startswith("psycopg.")):
        return int(value) if abs(value) < 2**53 else str(int(value))
    if kind is UUID:
        return str(value)
    if isinstance(value, list | tuple):
        items = [_spell(item) for item in value]
        flat = not any(isinstance(item, list | dict) for item in items)
        return items if kind is list and flat else {}
    adapter = hasattr(value, "getquoted") or hasattr(value, "__conform__")
    if adapter and kind.__name__ not in _QUOTING_ADAPTERS:
        raise TypeError("an adapter such as AsIs may put SQL in place of a constant")
    return {}
