"""Watches a library's methods."""

from collections.abc import Callable
from functools import wraps
from typing import Any


def before(owner: type, name: str, note: Callable[..., object]) -> Callable[..., Any]:
    """Makes a method first call `note` with its arguments, and returns the new method."""
    original = getattr(owner, name)

    @wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        note(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, method)
    return method
