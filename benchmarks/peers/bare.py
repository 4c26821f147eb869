"""FastAPI with no key, log or policy: an echo, and a queue with one transaction a request."""

import gc
import secrets
import sys
import time
from contextlib import asynccontextmanager

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

app = FastAPI(telemetry={"tracing": False, "metrics": False, "logs": False})


class Echo(BaseModel):
    message: str


class Add(BaseModel):
    task: str


@app.post("/echo")
async def echo(body: Echo) -> dict[str, str]:
    return {"result": body.message}


@asynccontextmanager
async def with_queue(app: FastAPI):
    from sqlalchemy import event, text
    from sqlalchemy.ext.asyncio import create_async_engine

    # With SQLAlchemy's own pool, writers sleep on SQLite's lock. One connection is quicker.
    pool = {"pool_size": 1, "max_overflow": 0} if "tuned" in sys.argv[3:] else {}
    url = f"sqlite+aiosqlite:///{sys.argv[2]}"
    engine = create_async_engine(url, connect_args={"timeout": 60}, **pool)

    @event.listens_for(engine.sync_engine, "connect")
    def durable(connection, _):
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")

    async with engine.begin() as db:
        await db.execute(text("CREATE TABLE tasks (id TEXT PRIMARY KEY, task TEXT, at REAL)"))
    insert = text("INSERT INTO tasks VALUES (:id, :task, :at)")

    @app.post("/add")
    async def add(body: Add) -> dict[str, str]:
        row = {"id": secrets.token_hex(6), "task": body.task, "at": time.time()}
        async with engine.begin() as db:
            await db.execute(insert, row)
        return {"status": "added", "id": row["id"]}

    yield
    await engine.dispose()


if __name__ == "__main__":
    if len(sys.argv) > 2:
        app.router.lifespan_context = with_queue
    gc.freeze()  # as `toolcrib serve` does
    gc.set_threshold(5000)
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
