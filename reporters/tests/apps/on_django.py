from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any

import pymysql
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.cache import cache
from django.core.wsgi import get_wsgi_application
from django.db import DatabaseError, connections, models, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.urls import path
from seawall_reporter import incomplete

from apps.common import DATABASE_PORT, DRIVER, NOISE, in_plain_thread

pymysql.install_as_MySQLdb()
server = {"ENGINE": f"django.db.backends.{DRIVER}", "HOST": "127.0.0.1", "PORT": DATABASE_PORT}
server["USER"] = "postgres"
settings.configure(
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    MIDDLEWARE=["seawall_reporter.django.Reporter", "django.middleware.common.CommonMiddleware"],
    DATABASES={
        "default": {**server, "NAME": "shop", "CONN_MAX_AGE": 60 if DRIVER == "postgresql" else 0},
        "other": {**server, "NAME": "other"},
    },
)
wsgi, asgi = get_wsgi_application(), get_asgi_application()


class Item(models.Model):
    name: "models.TextField[str, str]" = models.TextField()

    class Meta:
        app_label = "shop"
        db_table = "items"


def name(id: int, alias: str = "default", table: str = "items", unlike: str = "") -> str:
    with connections[alias].cursor() as cursor:
        cursor.execute(f"select name from {table} where id = %s and name <> %s", [id, unlike])
        return str(cursor.fetchone()[0])


worker = ThreadPoolExecutor(1)
"""Django doesn't close this thread's connection between requests."""
block = transaction.atomic()
STEPS: dict[str, Callable[[], object]] = {
    "begin": block.__enter__,
    "rollback": lambda: block.__exit__(Exception, Exception(), None),
    "autocommit-off": lambda: transaction.set_autocommit(False),
    "autocommit-on": lambda: connections["default"].close(),
    "read": lambda: name(4),
}


def view(request: HttpRequest, case: str, ids: str = "") -> HttpResponseBase:
    match case:
        case "items":
            return HttpResponse(",".join(name(int(id)) for id in ids.split(",")))
        case "twenty":
            return HttpResponse(",".join(Item.objects.get(pk=id).name for id in range(1, 21)))
        case "headers":
            sent = [value for key, value in request.META.items() if key.startswith("HTTP_")]
            return HttpResponse(f"{request.headers} {sent} {getattr(request, 'scope', '')}")
        case "detached":
            return HttpResponse(in_plain_thread(lambda: name(9)))
        case "failed":
            try:
                name(1, table="no_items")
            except DatabaseError:
                return HttpResponse("caught")
        case "stream":
            return StreamingHttpResponse(name(id) for id in [1])
        case "large":
            name(1, unlike=NOISE)
        case "second":
            name(1, "other")
        case "run":
            incomplete()
            with suppress(DatabaseError), connections["default"].cursor() as plain:
                plain.execute(bytes.fromhex(ids).decode())
        case "many":
            with connections["default"].cursor() as plain:
                plain.executemany("delete from items where id = %s", [[0], [0]])
        case "steps":
            for step in ids.split(","):
                worker.submit(copy_context().run, STEPS[step]).result()
        case "declared":
            incomplete()
        case "cached":
            cache.get("anything")
        case "copy":
            cursor: Any = connections["default"].cursor()
            with cursor, cursor.copy("copy items to stdout") as rows:
                list(rows)
    return HttpResponse("item 1")


async def orm(_request: HttpRequest) -> HttpResponse:
    item = await Item.objects.extra(where=["id = %s"], params=[5]).aget(pk=5)
    return HttpResponse(item.name)


urlpatterns = [path("orm", orm), path("<case>", view), path("<case>/<ids>", view)]
