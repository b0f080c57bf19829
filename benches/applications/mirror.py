"""Varnish's origin. It repeats the application's answer, which saves running a third copy."""

import threading
from http.client import HTTPMessage
from http.server import BaseHTTPRequestHandler, HTTPServer

from harness.client import Answer
from harness.lab import LOOPBACK, Lab
from harness.origins import Origin

FRAMING = {"connection", "content-length", "keep-alive", "transfer-encoding"}


class Mirror(Origin):
    def __init__(self, lab: Lab) -> None:
        super().__init__()
        self.answer = Answer(404, HTTPMessage(), b"")
        self.fetches = 0
        mirror = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                mirror.fetches += 1
                answer = mirror.answer
                self.send_response_only(answer.status)
                for name, value in answer.headers.items():
                    if name.lower() not in FRAMING:
                        self.send_header(name, value)
                self.send_header("Content-Length", str(len(answer.body)))
                self.end_headers()
                self.wfile.write(answer.body)

        server = lab.enter_context(HTTPServer((LOOPBACK, self.port), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        lab.callback(server.shutdown)
