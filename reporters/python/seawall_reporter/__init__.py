"""Tells Seawall which SQL each answer was made from. See `django`, `wsgi` and `asgi`."""

from seawall_reporter.report import incomplete

__all__ = ["incomplete"]
