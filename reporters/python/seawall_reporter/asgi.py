"""SQLAlchemy under ASGI: `app = seawall_reporter.asgi.Reporter(app)`."""

from collections.abc import Awaitable, Callable, MutableMapping
from functools import partial
from typing import Any

from seawall_reporter import report

Message = MutableMapping[str, Any]
Send = Callable[[Message], Awaitable[None]]


class Reporter:
    def __init__(self, app: Callable[..., Awaitable[None]]) -> None:
        self.app = app
        if report.ENABLED:
            from seawall_reporter.sqlalchemy import watch  # Django uses this file without it.

            watch()

    async def __call__(self, scope: Message, receive: object, send: Send) -> None:
        if not report.ENABLED or scope["type"] != "http":
            return await self.app(scope, receive, send)
        with report.request(partial(take_header, scope)) as reads:
            return await self.app(scope, receive, _adding(reads, send) if reads.wanted else send)


def take_header(scope: Message, header: str) -> str:
    headers: list[tuple[bytes, bytes]] = list(scope["headers"])
    taken = header.encode()
    scope["headers"] = [pair for pair in headers if pair[0].lower() != taken]
    return b",".join(value for name, value in headers if name.lower() == taken).decode("latin-1")


def _adding(reads: report.Report, send: Send) -> Send:
    """Holds back a head that states a length, to see whether the whole body comes next."""
    held: Message | None = None
    length = b""

    async def send_head(head: Message, whole: bool) -> None:
        if not whole:
            reads.refuse("stream")
        added = report.HEADER.lower().encode(), reads.header().encode()
        await send({**head, "headers": [*head["headers"], added]})

    async def send_message(message: Message) -> None:
        nonlocal held, length
        if message["type"] == "http.response.start":
            head = {**message, "headers": list(message.get("headers", ()))}
            length = b"".join(v for name, v in head["headers"] if name.lower() == b"content-length")
            if length:
                held = head
            else:
                await send_head(head, whole=head["status"] in (204, 304))
            return
        if held:
            waiting, held = held, None
            await send_head(waiting, whole=length == b"%d" % len(message.get("body", b"")))
        await send(message)

    return send_message
