"""Running one action: its deadline, its commit, and what its failure becomes."""

import json
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, TypeVar

from pydantic_core import to_jsonable_python

from toolcrib.calls import files, store
from toolcrib.calls.call import ValidatedCall
from toolcrib.calls.deadlines import GRACE_SECONDS, Deadlines
from toolcrib.calls.faults import internal_error
from toolcrib.calls.record import CallRecord
from toolcrib.calls.sizes import off_loop, off_loop_if_large
from toolcrib.core.errors import NEEDS_LOGIN, RequestError, ToolError, Unavailable
from toolcrib.core.limiter import Slot
from toolcrib.core.limits import RESULT_CHARS, fit, fits
from toolcrib.core.logs import current_call
from toolcrib.db import Conflict, Connection, Database
from toolcrib.toolkit.builtin import BuiltinTool, RequestTool
from toolcrib.toolkit.context import Context, RulesAllow
from toolcrib.toolkit.result import File, Result

T = TypeVar("T")

SCRIPT_CHARS = 2_000_000
"""Of a result that a script gets, which no model has to read."""
_NOT_KEPT = "The rest was not kept."


class ResultFiles(Protocol):
    """The caller's workspace, as far as any tool's call uses it."""

    def keep_whole(self, ctx: Context, text: str) -> str | None:
        """Save a result that is too long. Returns the path for read_file, or None."""

    async def save(self, ctx: Context, file: File) -> str | None:
        """Save a result's file. Returns its path, or None."""

    async def read(self, ctx: Context, path: str) -> File:
        """A file that read_file could read. Raises ToolError."""


class Pause(NamedTuple):
    """What a script returns when one of its calls is held."""

    held: CallRecord
    progress: dict[str, Any]


class Execution(Context):
    """One run of an action, and the context that the action gets."""

    def __init__(
        self,
        valid: ValidatedCall,
        rules_allow: RulesAllow | None,
        record: CallRecord,
        db: Database,
        deadlines: Deadlines,
        slot: Slot,
        workspaces: ResultFiles | None,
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
            parent_id=record.parent_id,
            rules_allow=rules_allow,
        )
        self.valid = valid
        self.committed: CallRecord | None = None
        self._record = record
        self._db = db
        self._deadlines = deadlines
        self._slot = slot
        self._workspaces = workspaces

    async def execute(self) -> CallRecord:
        """Run the action, and return the ended record."""
        action, outer = self.valid.action, current_call.set(self.call_id)
        try:
            async with self._deadlines.after(action.timeout, GRACE_SECONDS) as self._timeout:
                returned = await action.run(self.valid.args, self)
            if isinstance(returned, Pause):
                return self._record.paused(*returned)
            return self.committed or await self._succeeded(returned)
        except (Exception, SystemExit) as error:
            has_effect = self._record.is_reserved or self.committed
            if isinstance(error, Unavailable | Conflict) and not has_effect:
                raise  # nothing has happened, so the client may simply try again
            return self.committed or self._failed(self._explain(error))
        finally:
            current_call.reset(outer)

    async def commit(self, change: Callable[[Any], T], batched: bool = False) -> T:
        def change_and_record(db: Connection) -> tuple[T, CallRecord | None]:
            if (returned := change(db)) is None:
                return returned, None
            result = files.within_limits(Result.of(returned))
            ended = _with_parts(self._ended(True, result.value), result)
            if result.files:
                files.save(db, ended, result.files)
            if self._record.is_reserved:
                store.finish(db, ended)
            else:
                store.add(db, ended)
            return returned, ended

        if self.committed:
            raise RuntimeError("An action commits once, as its last step.")
        # A commit cannot be called back, so no deadline may claim that it failed.
        self._timeout.lift()
        # No variable holds the future: with its error, that cycle would keep the arguments.
        returned, self.committed = await self._db.write_for(
            self.user, change_and_record, batched and not self._record.is_reserved
        )
        return returned

    async def wait(self, event: Awaitable[object], seconds: float) -> bool:
        async with self.slot_lent():
            return await self._deadlines.wait(event, self.gone, seconds)

    def slot_lent(self) -> AbstractAsyncContextManager[None]:
        return self._slot.lent()

    async def workspace_file(self, path: str) -> File:
        assert self._workspaces
        return await self._workspaces.read(self, path)

    async def _succeeded(self, returned: Any) -> CallRecord:
        def as_json() -> tuple[Result, Any]:
            result = files.within_limits(Result.of(returned))
            return result, _plain(result.value)

        given = returned.value if isinstance(returned, Result) else returned
        result, value = await off_loop_if_large(given, as_json, RESULT_CHARS)
        if not fits(value, RESULT_CHARS):
            value = await off_loop(lambda: self._cut(value))
        if result.files and self._workspaces and _brings_files_in(self.valid.tool):
            paths = [await self._workspaces.save(self, file) for file in result.files]
            value = files.with_paths(value, result.files, paths)
        return _with_parts(self._record.ended(True, value), result)

    def _cut(self, value: Any) -> Any:
        """Cut a long result, with advice that leads to the rest where there is any."""
        if self.parent_id:  # a script would take a part for the whole
            if fits(value, SCRIPT_CHARS):
                return value
            problem = f"This call ran, but its result has over {SCRIPT_CHARS:,} characters."
            raise ToolError("TOO_LARGE", f"{problem} Ask for less.")
        if self._workspaces:
            # With a line for each value, read_file can page through it and a search can find one.
            is_text = isinstance(value, str)
            text = value if is_text else json.dumps(value, ensure_ascii=False, indent=1)
            if path := self._workspaces.keep_whole(self, text):
                return fit(value, RESULT_CHARS, f"read_file has all of it in {path}")
        action = self.valid.action
        is_narrowable = action.schema.get("properties") and (
            action.effect == "read" or action.read_only
        )
        advice = " Ask for less, if the arguments allow it." if is_narrowable else ""
        return fit(value, RESULT_CHARS, _NOT_KEPT + advice)

    def _ended(self, ok: bool, value: Any) -> CallRecord:
        return self._record.ended(ok, fit(_plain(value), RESULT_CHARS, _NOT_KEPT))

    def _failed(self, error: ToolError) -> CallRecord:
        """A call that lacked a login did nothing, so it may be approved or sent once more."""
        if error.code != NEEDS_LOGIN or self.parent_id:
            return self._ended(False, error.result)
        if self.approved:
            return self._ended(False, error.result | {"retryable": True})
        return replace(self._ended(False, error.result), key=None)

    def _explain(self, error: BaseException) -> ToolError:
        if isinstance(error, ToolError):
            return error
        if isinstance(error, RequestError):
            return ToolError(error.code, str(error))
        if isinstance(error, TimeoutError):
            why = "the service is stopping" if self._deadlines.stopping else "it took too long"
            return ToolError("TIMEOUT", f"This call was ended, as {why}. It may be partly done.")
        return internal_error(self._record.tool, error)


def _brings_files_in(tool: object) -> bool:
    """False for read_file, whose file is in the workspace, and for what only a client asks for."""
    return not (
        isinstance(tool, RequestTool) or (isinstance(tool, BuiltinTool) and tool.keeps_data)
    )


def _plain(value: Any) -> Any:
    return value if isinstance(value, str) else to_jsonable_python(value, inf_nan_mode="null")


def _with_parts(ended: CallRecord, result: Result) -> CallRecord:
    ended.structured, ended.file_contents = result.structured, result.files
    ended.files = [file.reference() for file in result.files] or None
    return ended
