"""Running one action: its deadline, its commit, and what its failure becomes."""

import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from pydantic_core import to_jsonable_python

from toolcrib.calls import files
from toolcrib.calls import store as calls
from toolcrib.calls.deadlines import GRACE_SECONDS, Deadlines
from toolcrib.calls.prepare import Ready
from toolcrib.calls.store import Entry
from toolcrib.core.errors import ToolError, Unavailable
from toolcrib.core.limits import RESULT_CHARS, fit
from toolcrib.core.logs import current_call
from toolcrib.core.secrets import redact
from toolcrib.db import Conflict, Connection, Database
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.result import File, Result

log = logging.getLogger(__name__)
T = TypeVar("T")


class Run(Context):
    """The context that an action gets from the pipeline."""

    def __init__(
        self, ready: Ready, entry: Entry, db: Database, deadlines: Deadlines, claimed: bool
    ) -> None:
        call, deadline = ready.call, time.monotonic() + ready.action.timeout
        approved = entry.decided_by is not None
        super().__init__(
            call.profile,
            entry.id,
            deadline,
            approved,
            call.burst_tick,
            call.gone,
            call.caller,
            call.client,
        )
        self._ready = ready
        self._entry = entry
        self._db = db
        self._deadlines = deadlines
        self._claimed = claimed
        """Whether the call's row was stored before it ran."""
        self.committed: Entry | None = None
        self.files: Sequence[File] = ()

    async def to_end(self) -> Entry:
        action, outer = self._ready.action, current_call.set(self.call_id)
        try:
            with self._deadlines.after(action.timeout, GRACE_SECONDS) as self._limit:
                run = self._ready.call.instead or action.run
                result = Result.of(await run(self._ready.args, self))
            return self.committed or await self._succeeded(result)
        except (Exception, SystemExit) as error:
            if isinstance(error, Unavailable | Conflict) and not (self._claimed or self.committed):
                raise  # nothing has happened, so the client may simply try again
            return self.committed or self._ended(False, self._explain(error).result)
        finally:
            current_call.reset(outer)

    async def commit(self, change: Callable[[Any], T]) -> T:
        def change_and_record(db: Connection) -> tuple[T, Entry | None]:
            if (result := change(db)) is None:
                return result, None
            ended = self._ended(True, result)
            if self._claimed:
                calls.finish(db, ended)
            else:
                calls.add(db, ended)
            return result, ended

        if self.committed:
            raise RuntimeError("An action commits once, as its last step.")
        # A commit cannot be called back, so no deadline may claim that it failed.
        self._limit.lift()
        result, self.committed = await self._db.write(change_and_record)
        return result

    async def wait(self, event: Awaitable[object], seconds: float) -> bool:
        return await self._deadlines.wait(event, self.gone, seconds)

    async def _succeeded(self, result: Result) -> Entry:
        ended = self._ended(True, result.value)
        ended.structured = result.structured
        if result.files:
            self.files, ended.files = result.files, [file.reference() for file in result.files]
            with suppress(Unavailable):  # the call has run, so its caller is answered in any case
                await self._db.write(files.save, ended.id, result.files)
        return ended

    def _ended(self, ok: bool, result: Any) -> Entry:
        plain = (
            result if isinstance(result, str) else to_jsonable_python(result, inf_nan_mode="null")
        )
        return self._entry.ended(ok, fit(plain, RESULT_CHARS, "Ask for less, or for a later part."))

    def _explain(self, error: BaseException) -> ToolError:
        if isinstance(error, ToolError):
            return error
        if isinstance(error, Unavailable):
            return ToolError("UNAVAILABLE", str(error))
        if isinstance(error, TimeoutError):
            why = "the service is stopping" if self._deadlines.stopping else "it took too long"
            return ToolError("TIMEOUT", f"This call was ended, as {why}. It may be partly done.")
        return internal_error(self._entry.tool, error)


def internal_error(tool: str, error: BaseException) -> ToolError:
    """Log a fault in a tool's own code, and make the answer of the call that met it."""
    log.error("%s failed", tool, exc_info=error)
    return ToolError("INTERNAL", redact(f"{type(error).__name__}: {error}"[:2000]))
