"""The model, and the cases that Flask and FastAPI answer alike."""

from contextlib import suppress

from seawall_reporter import incomplete
from sqlalchemy import Engine, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from apps.common import NOISE, in_plain_thread


class Base(DeclarativeBase):
    pass


class Item(Base):
    __tablename__ = "items"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]


def name(engine: Engine, id: int, table: str = "items", unlike: str = "") -> str:
    with engine.connect() as connection:
        sql = text(f"select name from {table} where id = :id and name <> :unlike")
        return str(connection.scalar(sql, {"id": id, "unlike": unlike}))


def answer(shop: Engine, other: Engine, path: str) -> str:
    match path.split("/"):
        case ["items", ids]:
            return ",".join(name(shop, int(id)) for id in ids.split(","))
        case ["twenty"]:
            with Session(shop) as session:
                return ",".join(session.get_one(Item, id).name for id in range(1, 21))
        case ["detached"]:
            return in_plain_thread(lambda: name(shop, 9))
        case ["failed"]:
            try:
                name(shop, 1, table="no_items")
            except DBAPIError:
                return "caught"
        case ["large"]:
            name(shop, 1, unlike=NOISE)
        case ["second"]:
            name(other, 1)
        case ["run", sql]:
            incomplete()
            with suppress(DBAPIError), shop.connect() as connection:
                connection.execute(text(bytes.fromhex(sql).decode()))
        case ["many"]:
            with shop.connect() as connection:
                connection.execute(text("delete from items where id = :id"), [{"id": 0}] * 2)
        case ["declared"]:
            incomplete()
    return "item 1"
