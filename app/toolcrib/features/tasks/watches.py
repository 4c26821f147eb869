"""Scheduled scripts. Each firing is a call of `run_script`, which makes a task only on news.

A watch is a scheduled task with a `script`. Its `call_id` is empty while a firing is due, and
names the firing's call until that has ended. So a crash loses no firing, and repeats none.
"""

from dataclasses import asdict, replace
from typing import Any

from sqlalchemy import Connection, or_, select

from toolcrib.auth import keys
from toolcrib.calls import store as call_store
from toolcrib.calls.call import Call
from toolcrib.calls.pipeline import Pipeline
from toolcrib.calls.record import ENDED, new_call_id
from toolcrib.core import times
from toolcrib.core.caller import Caller
from toolcrib.core.errors import RequestError
from toolcrib.core.jsontext import as_text, dumps
from toolcrib.core.limits import fit
from toolcrib.core.profiles import Profiles
from toolcrib.db import Database
from toolcrib.db.rows import AnyRow
from toolcrib.db.tables import calls, tasks
from toolcrib.features.tasks import store
from toolcrib.toolkit.context import Context

START_SECONDS = 900
"""A firing with no call on record by then was lost in a crash."""


def columns(db: Connection, code: str, ctx: Context) -> dict[str, Any]:
    """What a new watch has, beyond what any task has."""
    # It keeps its conversation, so that what the user said there stays vouched.
    caller = asdict(replace(ctx.caller, claims={}, token=None))
    script = {"code": code, "caller": caller, "burst_tick": ctx.burst_tick, "previous": None}
    return {"script": script, "key_id": keys.stored_id(db, ctx.caller.key)}


async def advance(db: Database, profiles: Profiles, pipeline: Pipeline) -> None:
    """Start the firings that are due, and report those that have ended."""

    async def fire(watch: AnyRow) -> None:
        script = watch.script
        arguments = {"code": script["code"], "previous": dumps([script["previous"]])}
        try:
            profile, caller = profiles.get(watch.profile), Caller(**script["caller"])
            # Nobody watches a firing, and `previous` may be from anywhere.
            history = pipeline.conversations.of(caller)
            if profile.tracked and (expose := await history.use(exposes=True)):
                await db.write(expose)
            # Under an idempotency key, the log keeps the whole result for `_settle`.
            call = Call(caller, profile, "run_script", arguments, key=watch.call_id, wait=0)
            call.id, call.burst_tick = watch.call_id, script["burst_tick"]
            await pipeline.call(call)
        except RequestError as error:
            await db.write(_settle, watch.id, watch.call_id, str(error))

    if pipeline.deadlines.stopping:
        return
    for task_id, call_id in await db.read(_with_work):
        if call_id:
            await db.write(_settle, task_id, call_id)
        elif watch := await db.write(_claim, task_id):
            pipeline.detach(fire(watch))


def _with_work(db: Connection) -> list[tuple[str, str]]:
    state = select(calls.c.state).where(calls.c.id == tasks.c.call_id).scalar_subquery()
    is_lost = state.is_(None) & (tasks.c.call_id < new_call_id(times.after(-START_SECONDS)))
    query = select(tasks.c.id, tasks.c.call_id).where(tasks.c.call_id.is_not(None))
    return list(db.execute(query.where(or_(state.in_(ENDED), is_lost)).limit(50)))


def _move(db: Connection, task_id: str, was: str, call_id: str | None) -> AnyRow | None:
    """Change the watch's `call_id`, unless another worker has. None too if it was cancelled."""
    same = tasks.update().where(tasks.c.id == task_id, tasks.c.call_id == was)
    watch = db.execute(same.values(call_id=call_id).returning(tasks)).first()
    return watch if watch and watch.status == "scheduled" else None


def _claim(db: Connection, task_id: str) -> AnyRow | None:
    watch = _move(db, task_id, "", new_call_id(times.now()))
    if watch and keys.has_lapsed(db, watch.key_id, watch.profile, watch.created_at):
        store.change(db, watch, status="cancelled", result="Its key is no longer valid.")
        return None
    return watch


def _settle(db: Connection, task_id: str, call_id: str, refusal: str | None = None) -> None:
    """Keep the firing's value, and make a task if that is new and not empty, or if it failed."""
    if not (watch := _move(db, task_id, call_id, None)):
        return
    call, script = call_store.get(db, call_id), watch.script
    if call and call.ok:
        value = call.result["value"]
        db.execute(tasks.update().filter_by(id=task_id), {"script": {**script, "previous": value}})
        is_empty = value is False or value in (None, "", [], {})
        if not is_empty and value != script["previous"]:
            store.add_firing(db, watch, f"{watch.task}\n\nThe script gave: {as_text(value)}")
    elif not store.pending_firings(db, [task_id]):
        why = as_text(fit(call.result, 8000, "")) if call else refusal or "It did not start."
        store.add_firing(db, watch, f"{watch.task}\n\nThe script failed: {why}")
    if watch.repeat is None:
        store.change(db, watch, status="acknowledged", done_at=times.now(), acked_at=times.now())
