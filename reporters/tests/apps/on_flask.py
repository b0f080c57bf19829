from functools import cache

from flask import Flask, Response, request
from seawall_reporter.wsgi import Reporter
from sqlalchemy import Connection, create_engine, select
from sqlalchemy.orm import Session

from apps.common import url
from apps.on_sqlalchemy import Item, answer, name

shop, other = (create_engine(url(db), pool_size=3, max_overflow=0) for db in ("shop", "other"))
kept_session = Session(shop, expire_on_commit=False)
kept_items: list[Item] = []
flask = Flask(__name__)
app = Reporter(flask)


@cache
def kept_connection() -> Connection:
    return shop.connect()


@flask.get("/<path:path>")
def view(path: str) -> Response | str:
    match path:
        case "headers":
            return str(request.headers)
        case "stream":
            return Response(name(shop, id) for id in [1])
        case "kept-session":
            kept_items.append(kept_session.get_one(Item, 3))
            kept_session.commit()
            return kept_items[-1].name
        case "kept-transaction":
            return str(kept_connection().scalar(select(Item.name).where(Item.id == 4)))
    return answer(shop, other, path)
