"""Running one action: its deadline, its commit, and what its failure becomes."""

import json
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from pydantic_core import to_jsonable_python

from toolcrib.calls import files, store
from toolcrib.calls.deadlines import GRACE_SECONDS, Deadlines
from toolcrib.calls.faults import internal_error
from toolcrib.calls.record import CallRecord
from toolcrib.calls.sizes import off_loop, off_loop_if_large
from toolcrib.calls.validation import ValidatedCall
from toolcrib.core.errors import RequestError, ToolError, Unavailable
from toolcrib.core.limiter import Slot
from toolcrib.core.limits import RESULT_CHARS, fit, fits
from toolcrib.core.logs import current_call
from toolcrib.db import Conflict, Connection, Database
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.result import File, Result

T = TypeVar("T")

KeepWhole = Callable[[Context, str], str | None]
"""Saves a result that is too long, and returns the path for read_file. None if it cannot."""

_NOT_KEPT = "The rest was not kept."


class Execution(Context):
    """One run of an action, and the context that the action gets."""

    def __init__(
        self,
        valid: ValidatedCall,
        record: CallRecord,
        db: Database,
        deadlines: Deadlines,
        slot: Slot,
        keep_whole: KeepWhole | None,
    ) -> None:
        call = valid.call
        super().__init__(
            profile=call.profile,
            call_id=record.id,
            deadline=time.monotonic() + valid.action.timeout,
            approved=record.decided_by is not None,
            burst_tick=call.burst_tick,
            gone=call.gone,
            caller=call.caller,
            client=call.client,
            previewed=valid.preview,
            rules_allow=valid.rules_allow,
        )
        self.valid = valid
        self.has_row = record.due_at is not None
        """Whether the call was stored, with a lease, before it ran."""
        self.committed: CallRecord | None = None
        self.files: Sequence[File] = ()
        self._record = record
        self._db = db
        self._deadlines = deadlines
        self._slot = slot
        self._keep_whole = keep_whole

    async def execute(self) -> CallRecord:
        """Run the action, and return the ended record."""
        action, outer = self.valid.action, current_call.set(self.call_id)
        try:
            async with self._deadlines.after(action.timeout, GRACE_SECONDS) as self._timeout:
                returned = await action.run(self.valid.args, self)
            return self.committed or await self._succeeded(returned)
        except (Exception, SystemExit) as error:
            if isinstance(error, Unavailable | Conflict) and not (self.has_row or self.committed):
                raise  # nothing has happened, so the client may simply try again
            return self.committed or self._ended(False, self._explain(error).result)
        finally:
            current_call.reset(outer)

    async def commit(self, change: Callable[[Any], T]) -> T:
        def change_and_record(db: Connection) -> tuple[T, CallRecord | None, Sequence[File]]:
            if (returned := change(db)) is None:
                return returned, None, ()
            result = files.within_limits(Result.of(returned))
            ended = _with_parts(self._ended(True, result.value), result)
            if result.files:
                files.save(db, ended, result.files)
            if self.has_row:
                store.finish(db, ended)
            else:
                store.add(db, ended)
            return returned, ended, result.files

        if self.committed:
            raise RuntimeError("An action commits once, as its last step.")
        # A commit cannot be called back, so no deadline may claim that it failed.
        self._timeout.reschedule(None)
        returned, self.committed, self.files = await self._db.write(change_and_record)
        return returned

    async def wait(self, event: Awaitable[object], seconds: float) -> bool:
        async with self._slot.lent():
            return await self._deadlines.wait(event, self.gone, seconds)

    async def _succeeded(self, returned: Any) -> CallRecord:
        def as_json() -> tuple[Result, Any]:
            result = files.within_limits(Result.of(returned))
            return result, _plain(result.value)

        given = returned.value if isinstance(returned, Result) else returned
        result, value = await off_loop_if_large(given, as_json, RESULT_CHARS)
        if not fits(value, RESULT_CHARS):
            value = await off_loop(lambda: self._cut(value))
        self.files = result.files
        return _with_parts(self._record.ended(True, value), result)

    def _cut(self, value: Any) -> Any:
        """Cut a long result, with advice that leads to the rest where there is any."""
        if self._keep_whole:
            # With a line for each value, read_file can page through it and a search can find one.
            is_text = isinstance(value, str)
            text = value if is_text else json.dumps(value, ensure_ascii=False, indent=1)
            if path := self._keep_whole(self, text):
                return fit(value, RESULT_CHARS, f"read_file has all of it in {path}")
        action = self.valid.action
        is_narrowable = action.schema.get("properties") and (
            action.effect == "read" or action.read_only
        )
        advice = " Ask for less, if the arguments allow it." if is_narrowable else ""
        return fit(value, RESULT_CHARS, _NOT_KEPT + advice)

    def _ended(self, ok: bool, value: Any) -> CallRecord:
        return self._record.ended(ok, fit(_plain(value), RESULT_CHARS, _NOT_KEPT))

    def _explain(self, error: BaseException) -> ToolError:
        if isinstance(error, ToolError):
            return error
        if isinstance(error, RequestError):
            return ToolError(error.code, str(error))
        if isinstance(error, TimeoutError):
            why = "the service is stopping" if self._deadlines.stopping else "it took too long"
            return ToolError("TIMEOUT", f"This call was ended, as {why}. It may be partly done.")
        return internal_error(self._record.tool, error)


def _plain(value: Any) -> Any:
    return value if isinstance(value, str) else to_jsonable_python(value, inf_nan_mode="null")


def _with_parts(ended: CallRecord, result: Result) -> CallRecord:
    ended.structured = result.structured
    ended.files = [file.reference() for file in result.files] or None
    return ended
