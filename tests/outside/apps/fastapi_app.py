"""A FastAPI service with cookie and token logins. It sets no cache header of its own."""

# The framework is installed only for the outside tests.
# mypy: disable-error-code="import-not-found, untyped-decorator"

import secrets

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.middleware.gzip import GZipMiddleware

app = FastAPI()
app.add_middleware(GZipMiddleware)
logins: dict[str, str] = {}


def user_of(request: Request) -> str | None:
    return logins.get(
        request.headers.get("authorization") or request.cookies.get("sid", "")
    )


@app.post("/login")
def login(user: dict[str, str], response: Response) -> None:
    session = secrets.token_hex()
    logins[session] = user["name"]
    response.set_cookie("sid", session)


@app.post("/token")
def token(user: dict[str, str]) -> dict[str, str]:
    authorization = f"Bearer {secrets.token_hex()}"
    logins[authorization] = user["name"]
    return {"authorization": authorization}


@app.get("/shops")
def shops() -> list[dict[str, int | str]]:
    return [{"id": number, "name": f"Shop {number}"} for number in range(100)]


@app.get("/me")
def me(request: Request) -> dict[str, str | None]:
    return {"id": user_of(request)}


@app.get("/prices")
def prices(request: Request) -> dict[str, str]:
    if user_of(request) is None:
        raise HTTPException(401)
    return {"price": "for members"}
