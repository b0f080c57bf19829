from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from seawall_reporter.asgi import Reporter
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.util import greenlet_spawn

from apps.common import DRIVER, url
from apps.on_sqlalchemy import answer

IS_ASYNC = "asyncpg" in DRIVER
shop, other = (
    create_async_engine(url(db), pool_size=3, max_overflow=0).sync_engine
    if IS_ASYNC
    else create_engine(url(db), pool_size=3, max_overflow=0)
    for db in ("shop", "other")
)
app = FastAPI()
app.add_middleware(Reporter)


@app.get("/{path:path}")
async def view(request: Request, path: str) -> Response:
    if path == "headers":
        return Response(str(request.scope["headers"]))
    if path == "stream":
        return StreamingResponse(["item", " 1"], headers={"Content-Length": "6"})
    if IS_ASYNC:  # This is how AsyncSession and AsyncConnection run each of their calls.
        return Response(await greenlet_spawn(answer, shop, other, path))
    return Response(await run_in_threadpool(answer, shop, other, path))
