"""A blog API on SQLite that keeps its views, likes and feeds in Seawall's live layers."""

import json
import sqlite3
import threading
import time
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

Answer = tuple[int, Any]
NOT_FOUND: Answer = 404, {"error": "not found"}
TOKENS = {"Bearer token-1": "u1", "Bearer token-2": "u2", "Bearer token-3": "u3"}
DIRECT = build_opener(ProxyHandler({}))


class Blog:
    def __init__(self) -> None:
        self.admin = ""
        """The sidecar's admin port, as a URL."""
        self._lock = threading.Lock()
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        self._db.row_factory = sqlite3.Row
        self._db.executescript(Path(__file__).with_name("schema.sql").read_text())

    def internal(self, method: str, path: list[str], body: Any) -> Answer:
        """`load` and `flush`. Seawall keeps clients away from these paths."""
        match method, path:
            case "GET", ["blogs", blog, "views"]:
                rows = self.sql("SELECT views FROM blogs WHERE id = ?", blog)
                return (200, rows[0]["views"]) if rows else NOT_FOUND

            case "POST", ["views"]:
                # A flush may come twice or late, so only a newer version counts.
                self.sql_for_each(
                    """UPDATE blogs SET views = :value, views_version = :version
                       WHERE id = :id AND views_version < :version""",
                    body,
                )
                return 200, {}

            case "GET", ["blogs", blog, "likers"]:
                rows = self.sql(
                    "SELECT user FROM likes WHERE blog = ? AND present", blog
                )
                return 200, [row["user"] for row in rows]

            case "POST", ["likes"]:
                self.sql_for_each(
                    """INSERT INTO likes VALUES (:id, :member, :present, :version)
                       ON CONFLICT (blog, user) DO UPDATE
                       SET present = excluded.present, version = excluded.version
                       WHERE version < excluded.version""",
                    body,
                )
                return 200, {}

            case "GET", ["users", user, "feed"]:
                return 200, self.sql(
                    """SELECT id AS member, published AS score
                       FROM blogs JOIN follows USING (author) WHERE follower = ?
                       AND author NOT IN popular
                       ORDER BY published DESC, id DESC LIMIT 1000""",
                    user,
                )

            case "GET", ["users", author, "posts"]:
                return 200, self.sql(
                    """SELECT id AS member, published AS score FROM blogs WHERE author = ?
                       ORDER BY published DESC, id DESC LIMIT 1000""",
                    author,
                )
        return NOT_FOUND

    def public(
        self,
        method: str,
        path: list[str],
        query: str,
        headers: Mapping[str, str],
        body: Any,
    ) -> Answer:
        """The API that clients call. It checks who they are before it calls the admin port."""
        user = TOKENS.get(headers.get("authorization", ""))
        match method, path:
            case "GET", ["blogs", blog]:
                rows = self.sql(
                    "SELECT id, author, title FROM blogs WHERE id = ?", blog
                )
                return (200, rows[0]) if rows else NOT_FOUND

            case "POST", ["blogs", blog, "views"] if known := self.known(blog):
                once = {
                    name: headers[name]
                    for name in ["idempotency-key"]
                    if name in headers
                }
                return send(
                    "POST", f"{self.admin}/v1/counters/views/{known}", {"by": 1}, once
                )

            case _ if user is None:
                return 401, {"error": "send Authorization: Bearer token-1"}

            case "GET", ["me"]:
                return 200, {"id": user}

            case "PUT" | "DELETE", ["blogs", blog, "like"] if known := self.known(blog):
                return send(
                    method, f"{self.admin}/v1/sets/likes/{known}/{quote(user, safe='')}"
                )

            case "GET", ["feed"]:
                return self.feed(user, query)

            case "POST", ["blogs"]:
                match body:
                    case {"title": str(title)}:
                        return self.publish(user, title)
                return 400, {"error": "a blog needs a title"}
        return NOT_FOUND

    def feed(self, user: str, query: str) -> Answer:
        """The user's own list, merged with those of the popular authors that they follow."""
        rows = self.sql(
            "SELECT author FROM follows JOIN popular USING (author) WHERE follower = ? LIMIT 99",
            user,
        )
        lists = ",".join(f"posts/{quote(row['author'], safe='')}" for row in rows)
        # A client that could set `with` could read anyone's lists.
        paging = {k: v for k, v in parse_qsl(query) if k in ("limit", "cursor")}
        query = urlencode(paging | {"with": lists})
        return send("GET", f"{self.admin}/v1/lists/feed/{quote(user, safe='')}?{query}")

    def publish(self, author: str, title: str) -> Answer:
        """The database comes first: a feed is only a copy of what its `load` would give."""
        [item] = self.sql(
            """INSERT INTO blogs (author, title, published) VALUES (?, ?, ?)
               RETURNING id AS member, published AS score""",
            author,
            title,
            int(time.time()),
        )
        if self.sql("SELECT 1 FROM popular WHERE author = ?", author):
            layer, ids = "posts", [author]
        else:
            rows = self.sql("SELECT follower FROM follows WHERE author = ?", author)
            layer, ids = "feed", [row["follower"] for row in rows]
        _, feeds = send("POST", f"{self.admin}/v1/lists/{layer}", {"ids": ids, **item})
        return 201, {"id": item["member"], "feeds": feeds}

    def known(self, blog: str) -> int | None:
        """The id as the database spells it. To a layer, 007 and 7 would be two blogs."""
        rows = self.sql("SELECT id FROM blogs WHERE id = ?", blog)
        return rows[0]["id"] if rows else None

    def sql(self, statement: str, *values: object) -> list[dict[str, Any]]:
        with self._lock, self._db:
            return [dict(row) for row in self._db.execute(statement, values)]

    def sql_for_each(self, statement: str, rows: list[dict[str, Any]]) -> None:
        with self._lock, self._db:
            self._db.executemany(statement, rows)


def send(
    method: str, url: str, body: object = None, headers: Mapping[str, str] | None = None
) -> Answer:
    data = None if body is None else json.dumps(body).encode()
    try:
        with DIRECT.open(
            Request(url, data, dict(headers or {}), method=method), timeout=30
        ) as ok:
            return ok.status, json.load(ok)
    except HTTPError as refusal:
        with refusal:
            return refusal.code, json.load(refusal)


def server(blog: Blog) -> ThreadingHTTPServer:
    """Listens on a free port of the loopback address."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def route(self) -> Answer:
            url = urlsplit(self.path)
            path = [unquote(segment) for segment in url.path.split("/")[1:]]
            headers = {name.lower(): value for name, value in self.headers.items()}
            try:
                body = json.loads(
                    self.rfile.read(int(headers.get("content-length", 0))) or "null"
                )
            except ValueError:
                return 400, {"error": "the body is not JSON"}
            if path[:1] == ["internal"] and "seawall-internal" in headers:
                return blog.internal(self.command, path[1:], body)
            return blog.public(self.command, path, url.query, headers, body)

        def respond(self) -> None:
            status, answer = self.route()
            body = json.dumps(answer).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PUT = do_DELETE = respond

        def log_message(self, format: str, *args: object) -> None:
            """The tour prints what there is to see."""

    return ThreadingHTTPServer(("127.0.0.1", 0), Handler)
