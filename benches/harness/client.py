"""One keep-alive HTTP connection, for warming, checking and slow traffic."""

import ssl
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage, HTTPSConnection

from harness.lab import LOOPBACK, require


@dataclass(frozen=True)
class Answer:
    status: int
    headers: HTTPMessage
    body: bytes


class Client:
    def __init__(self, port: int, tls: bool = False) -> None:
        self._connection = HTTPConnection(LOOPBACK, port, timeout=30)
        if tls:
            trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
            self._connection = HTTPSConnection(LOOPBACK, port, timeout=30, context=trusting)
        self._connection.connect()

    def send(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Answer:
        # Sends only what wrk would, since an added header could change the cache key.
        headers = headers or {}
        own_host = "Host" in headers
        self._connection.putrequest(method, path, skip_host=own_host, skip_accept_encoding=True)
        for name, value in headers.items():
            self._connection.putheader(name, value)
        if body is not None:
            self._connection.putheader("Content-Length", str(len(body)))
        self._connection.endheaders(body)
        response = self._connection.getresponse()
        return Answer(response.status, response.headers, response.read())

    def close(self) -> None:
        self._connection.close()


def get(port: int, path: str, headers: Mapping[str, str] | None = None) -> Answer:
    with closing(Client(port)) as client:
        return client.send("GET", path, headers=headers)


def get_text(port: int, path: str) -> str:
    answer = get(port, path)
    require(answer.status == 200, f"GET {path} gave {answer.status}")
    return answer.body.decode()
