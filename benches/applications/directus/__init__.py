"""Directus, a Node CMS on Knex and PostgreSQL, with a magazine's collections: its REST API."""

import json
from collections.abc import Mapping
from typing import Any

from applications.application import INSTALLED, REPORTERS, Application, Instance
from applications.database import Database
from applications.workload import USERS, Draw, HttpWrite, Read, send
from harness.lab import LOOPBACK, Lab, require, wait_for_listener

# The `directus` command is this, after asking the registry for a newer version.
CLI = str(INSTALLED / "directus/node_modules/@directus/api/dist/cli/run.js")
ARTICLES, AUTHORS, CATEGORIES = 200, 20, 8
COLLECTIONS = {
    "authors": {"name": "string", "bio": "text"},
    "categories": {"name": "string"},
    "articles": {"title": "string", "slug": "string", "body": "text", "status": "string"}
    | {"author": "integer", "category": "integer"},
    "comments": {"text": "text", "article": "integer"},
}
SUMMARY = "fields=id,title,author.name,category.name&sort=-id&limit=10"
WHOLE = "fields=*,author.name,category.name"


class Directus(Application):
    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self.database = Database(lab, "postgres")
        self.environment = {
            "DB_CLIENT": "pg",
            "DB_CONNECTION_STRING": self.database.url,
            "HOST": LOOPBACK,
            "SECRET": "only ever used on loopback, for one run",
            "ADMIN_EMAIL": "admin@example.com",
            "ADMIN_PASSWORD": "password",
            "ADMIN_TOKEN": "token-0",
            "TELEMETRY": "false",
            "SERVE_APP": "false",
            "EMAIL_VERIFY_SETUP": "false",
            # On a busy machine, this would answer 503 at random.
            "PRESSURE_LIMITER_ENABLED": "false",
        }
        self.run_to_end(["node", CLI, "bootstrap"], self.environment)
        self._setup = self.start({})
        self._create_collections()
        self._create_users()
        self._create_items()
        self._setup.process.kill()

    def start(self, environment: Mapping[str, str]) -> Instance:
        instance, folder = Instance(), self.lab.directory("directus")
        command = ["node", "--require", str(REPORTERS / "node"), CLI, "start"]
        settings = {**self.environment, **environment, "PORT": str(instance.port)}
        instance.process = self.lab.spawn(command, folder, True, settings)
        instance.access_log = instance.process.log
        wait_for_listener(instance.process, instance.port, seconds=300)
        return instance

    def credentials(self, user: int, path: str) -> dict[str, str]:
        return {"Authorization": f"Bearer token-{user}"}

    def read(self, draw: Draw) -> Read:
        article, category, author = draw.zipf(ARTICLES), draw.zipf(CATEGORIES), draw.zipf(AUTHORS)
        articles, comments = "/items/articles", f"/items/comments?filter[article][_eq]={article}"
        return draw.read(
            {
                "article": (25, f"{articles}/{article}?{WHOLE}"),
                "by slug": (15, f"{articles}?filter[slug][_eq]=article-{article}&{WHOLE}"),
                "comments": (18, f"{comments}&sort=id"),
                "count": (4, f"{comments}&aggregate[count]=id"),
                "latest": (14, f"{articles}?{SUMMARY}&page={draw.zipf(10)}"),
                "category": (10, f"{articles}?{SUMMARY}&filter[category][_eq]={category}"),
                "search": (2, f"{articles}?{SUMMARY}&search=topic{author}"),
                "author": (7, f"/items/authors/{author}?fields=*,articles.id,articles.title"),
                "categories": (5, "/items/categories?sort=id"),
            }
        )

    def http_write(self, draw: Draw) -> HttpWrite:
        article, text = draw.zipf(ARTICLES), draw.text()
        category, author = draw.zipf(CATEGORIES), draw.zipf(AUTHORS)
        new = {"title": text, "status": "published", "author": author, "category": category}
        writes: dict[str, tuple[int, tuple[str, str, object]]] = {
            "comment": (55, ("POST", "comments", {"article": article, "text": text})),
            "edit": (25, ("PATCH", f"articles/{article}", {"body": text})),
            "move": (5, ("PATCH", f"articles/{article}", {"category": category})),
            "publish": (10, ("POST", "articles", new)),
            "bio": (5, ("PATCH", f"authors/{author}", {"bio": text})),
        }
        _, (method, path, body) = draw.weighted(writes)
        return HttpWrite(method, f"/items/{path}", draw.zipf(USERS), body)

    def sql_write(self, draw: Draw) -> str:
        text, article, author = draw.text(), draw.zipf(ARTICLES), draw.zipf(AUTHORS)
        oldest = f"(select min(id) from comments where article = {article})"
        flip = "case status when 'draft' then 'published' else 'draft' end"
        return draw.weighted(
            {
                "title": (40, f"update articles set title = '{text}' where id = {article}"),
                "moderate": (35, f"delete from comments where id = {oldest}"),
                "name": (15, f"update authors set name = '{text}' where id = {author}"),
                "withdraw": (10, f"update articles set status = {flip} where id = {article}"),
            }
        )[1]

    def _admin(self, path: str, body: object = None) -> Any:
        method = "GET" if body is None else "POST"
        answer = send(self._setup.port, method, path, self.credentials(0, path), body)
        require(answer.status == 200, f"{method} {path} gave {answer.body!r}")
        return json.loads(answer.body)["data"]

    def _create_collections(self) -> None:
        serial = {"is_primary_key": True, "has_auto_increment": True}
        for name, types in COLLECTIONS.items():
            fields: list[object] = [{"field": "id", "type": "integer", "schema": serial}]
            fields += [{"field": field, "type": kind} for field, kind in types.items()]
            self._admin(
                "/collections", {"collection": name, "fields": fields, "schema": {}, "meta": {}}
            )
        self._admin(
            "/fields/authors", {"field": "articles", "type": "alias", "meta": {"special": ["o2m"]}}
        )
        for collection, field, related, back in [
            ("articles", "author", "authors", "articles"),
            ("articles", "category", "categories", None),
            ("comments", "article", "articles", None),
        ]:
            relation = {"collection": collection, "field": field, "related_collection": related}
            self._admin("/relations", {**relation, "meta": {"one_field": back}})
            self.database.execute(f"create index on {collection} ({field})")
        self.database.execute("create unique index on articles (slug)")

    def _create_users(self) -> None:
        """The public reads what is published. Users read and write everything."""
        [public] = [found["id"] for found in self._admin("/policies") if not found["admin_access"]]
        editors = self._admin("/policies", {"name": "Editors"})["id"]
        role = self._admin("/roles", {"name": "Editor"})["id"]
        self._admin("/access", {"role": role, "policy": editors})
        for name in COLLECTIONS:
            every = {"collection": name, "fields": ["*"]}
            rule = {"status": {"_eq": "published"}} if name == "articles" else {}
            self._admin(
                "/permissions", {**every, "policy": public, "action": "read", "permissions": rule}
            )
            for action in ("read", "create", "update"):
                self._admin("/permissions", {**every, "policy": editors, "action": action})
        for n in range(1, USERS + 1):
            self._admin(
                "/users", {"email": f"user{n}@example.com", "role": role, "token": f"token-{n}"}
            )

    def _create_items(self) -> None:
        self.database.execute(f"""
            insert into authors (name, bio)
            select 'Author ' || n, 'A short life.' from generate_series(1, {AUTHORS}) n;
            insert into categories (name)
            select 'Category ' || n from generate_series(1, {CATEGORIES}) n;
            insert into articles (title, slug, body, status, author, category)
            select 'Article ' || n, 'article-' || n,
                'On topic' || n % {AUTHORS} + 1 || repeat('. Words fill this paragraph', 50),
                'published', n % {AUTHORS} + 1, n % {CATEGORIES} + 1
            from generate_series(1, {ARTICLES}) n;
            insert into comments (text, article)
            select 'Comment ' || n, n % {ARTICLES} + 1 from generate_series(1, 3 * {ARTICLES}) n;
        """)
