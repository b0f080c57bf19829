"""SQLAlchemy under WSGI: `app.wsgi_app = seawall_reporter.wsgi.Reporter(app.wsgi_app)`."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from seawall_reporter import report
from seawall_reporter.sqlalchemy import watch


class Reporter:
    def __init__(self, app: WSGIApplication) -> None:
        self.app = app
        if report.ENABLED:
            watch()

    def __call__(self, environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        if not report.ENABLED:
            return self.app(environ, start)
        with report.request(partial(report.take_from_environ, environ)) as reads:
            return (
                _Fill(reads, start).run(self.app, environ)
                if reads.wanted
                else self.app(environ, start)
            )


class _Fill:
    """Holds back the head until the first chunk, as a server does, since making it may run SQL."""

    def __init__(self, reads: report.Report, start: StartResponse) -> None:
        self.reads, self.start = reads, start
        self.status = ""
        self.headers: list[tuple[str, str]] = []
        self.server_write: Callable[[bytes], object] | None = None

    def run(self, app: WSGIApplication, environ: WSGIEnvironment) -> Iterable[bytes]:
        self.body = app(environ, self.hold)
        try:
            rest = iter(self.body)
            first = list(islice(rest, 1))
            self.chunks = chain(first, rest)
            lengths = [value for name, value in self.headers if name.lower() == "content-length"]
            whole = not first or isinstance(self.body, list) or lengths == [str(len(first[0]))]
            self.send_head(whole)
        except BaseException:
            self.close()
            raise
        return self

    def hold(self, status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Any:
        if self.server_write:
            return self.start(status, headers, exc_info)
        self.status, self.headers = status, headers
        return lambda data: self.send_head(whole=False)(data)

    def send_head(self, whole: bool) -> Callable[[bytes], object]:
        if not self.server_write:
            if not whole:
                self.reads.refuse("stream")
            headers = [*self.headers, (report.HEADER, self.reads.header())]
            self.server_write = self.start(self.status, headers)
        return self.server_write

    def __iter__(self) -> Iterator[bytes]:
        return self.chunks

    def close(self) -> None:
        if close := getattr(self.body, "close", None):
            close()
