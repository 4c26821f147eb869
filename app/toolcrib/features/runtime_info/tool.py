"""The `runtime_info` tool."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from toolcrib.core import times
from toolcrib.core.errors import Unavailable
from toolcrib.core.secrets import redact
from toolcrib.db import Database
from toolcrib.features.runtime_info import store
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.tool import action

MODEL = ("provider", "model", "temperature", "window_size")
RIGHTS = ("policy", "allowed_tools", "require_approval", "memory", "directives")


class RuntimeInfoTool(BuiltinTool):
    """Your name, model, policy and tools, the time, and what changed since you last asked."""

    name = "runtime_info"
    example = {}

    def __init__(self, db: Database, sandbox: Callable[[], str | None]) -> None:
        self._db = db
        self._sandbox = sandbox

    @action("read")
    async def report(self, ctx: Context) -> dict[str, Any]:
        profile = ctx.profile.model_dump(mode="json")
        snapshot = {
            "agent": ctx.profile.id,
            **{key: profile[key] for key in (*MODEL, *RIGHTS)},
            "base_url_host": _host(ctx.profile.base_url),
            "execution_mode": "interactive" if ctx.burst_tick is None else "burst",
            "sandbox": self._sandbox(),
        }
        if ctx.burst_tick is not None:
            snapshot["burst"] = {**profile["burst"], "tick_index": ctx.burst_tick}
        snapshot = redact(snapshot)
        last = None
        # An agent diagnoses its state with this tool, so it also answers with no database.
        with suppress(Unavailable):
            last = await self._db.read(store.last, ctx.owner)
            if last != snapshot:
                await self._db.write(store.keep, ctx.owner, snapshot)
        old, new = _dotted(last or snapshot), _dotted(snapshot)
        diff = [
            {"field": field, "old": old.get(field), "new": new.get(field)}
            for field in old | new
            if old.get(field) != new.get(field)
        ]
        now, zone = times.now(), ctx.profile.timezone
        local_time = times.local(now, zone).isoformat(timespec="seconds")
        clock = {"now": times.iso(now), "local_time": local_time, "timezone": zone}
        return {**snapshot, **clock, "diff": diff, "diff_count": len(diff)}


def _host(url: str | None) -> str | None:
    """The URL's host alone, since any other part may hold a secret."""
    with suppress(ValueError):
        return url and urlsplit(url if "//" in url else f"//{url}").hostname
    return None


def _dotted(value: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, item in value.items():
        flat |= _dotted(item, f"{prefix}{key}.") if isinstance(item, dict) else {prefix + key: item}
    return flat
