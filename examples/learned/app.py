"""A shop's pages, on Flask and SQLAlchemy. It knows nothing of caching."""

import os

import seawall_reporter.wsgi
from flask import Flask
from sqlalchemy import create_engine, text

PRODUCT = """
    SELECT products.name, price, makers.name AS maker
    FROM products JOIN makers ON makers.id = products.maker
    WHERE products.slug = :slug
"""

database = create_engine(os.environ["DATABASE_URL"].replace(":", "ql+psycopg:", 1))
app = Flask(__name__)
app.wsgi_app = seawall_reporter.wsgi.Reporter(app.wsgi_app)  # type: ignore[method-assign, assignment]


@app.get("/products/<slug>")
def product(slug: str) -> dict[str, object]:
    with database.connect() as connection:
        return dict(connection.execute(text(PRODUCT), {"slug": slug}).one()._mapping)
