"""One script in Monty's interpreter: its calls, its pause at a held one, and how it ends."""

import asyncio
import binascii
import io
import zlib
from base64 import b64decode, b64encode
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import pydantic_monty as monty
from pydantic_core import to_jsonable_python

from toolcrib.calls.call import Reply
from toolcrib.calls.sizes import off_loop, off_loop_if_large
from toolcrib.core import jsontext
from toolcrib.core.errors import ToolError
from toolcrib.core.jsontext import MAX_DEPTH, TooManyValues
from toolcrib.core.limits import REQUEST_BYTES, fit
from toolcrib.features.scripts.check import Function, field_name
from toolcrib.features.scripts.store import Progress

MAX_CALLS = 1000
CPU_SECONDS = 30
MEMORY_MB = 256
STDOUT_CHARS = 1_000_000
SHOWN_STDOUT_CHARS = 16_000
PAUSED_MB = 8
FEW_VALUES = 1000
"""These take less time to convert than a thread would."""

_LIMITS: monty.ResourceLimits = {
    "max_feed_duration_secs": CPU_SECONDS,
    "max_memory": MEMORY_MB << 20,
    "max_suspensions": 100 * MAX_CALLS,
}
_LIMIT_CODES: dict[type, str] = {TimeoutError: "TIMEOUT", MemoryError: "TOO_LARGE"}
# Monty cannot define exception classes. This one it knows, and nothing in it raises.
_TOOL_ERROR = binascii.Incomplete


class Script:
    def __init__(
        self,
        code: str,
        progress: Progress,
        functions: Mapping[str, Function],
        call: Callable[[str, dict[str, Any]], Awaitable[Reply]],
        max_values: int,
    ) -> None:
        self.progress = progress
        self._code = code
        self._functions = functions
        self._call = call
        self._max_values = max_values
        self._line: int | None = None
        self._printed = io.StringIO()
        self._flood = asyncio.timeout(None)
        """Ends a script that prints too much. With Monty's own limit it would run on."""

    async def run(self, pool: monty.AsyncMonty, previous: Any, held: Reply | None) -> Any:
        """Returns its value, as JSON. If a call is held, `progress.snapshot_secret` is set instead.

        `held` is the end of the call in which it was paused. Raises ToolError.
        """
        # Only so that a tool can be passed as a value. Its calls come as snapshots all the same.
        options: dict[str, Any] = {
            "external_lookup": {name: _named(name) for name in self._functions},
            "print_callback": self._print,
        }
        try:
            async with self._flood, pool.checkout(limits=_LIMITS) as session:
                if held:
                    waiting = await self._load(session, options)
                    return await self._drive(await self._answer(waiting, held))
                options["inputs"] = {"ToolError": _TOOL_ERROR, "previous": previous}
                return await self._drive(await session.feed_start(self._code, **options))
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
            self._line = error.traceback()[-1].line if error.traceback() else None
            code = _LIMIT_CODES.get(type(error.exception()), "SCRIPT_FAILED")
            said = error.display("type-msg")[:4000].replace("binascii.Incomplete", "ToolError", 1)
            raise self.failure(code, said) from None
        except monty.MontyError as error:
            raise self.failure("SCRIPT_FAILED", f"The interpreter ended: {error}") from None
        except TimeoutError:
            problem = f"A script may print {STDOUT_CHARS} characters."
            raise self.failure("TOO_LARGE", problem) from None

    def _print(self, _stream: str, text: str) -> None:
        if self._printed.tell() <= STDOUT_CHARS:
            self._printed.write(text)
            if self._printed.tell() > STDOUT_CHARS:
                self._flood.reschedule(0)

    @property
    def stdout(self) -> str:
        whole = self.progress.stdout + self._printed.getvalue()
        return str(fit(whole, SHOWN_STDOUT_CHARS, "Print less, or return it as the value."))

    def failure(self, code: str, problem: str) -> ToolError:
        message = f"Line {self._line}: {problem}" if self._line else problem
        ran = self.progress.calls
        return ToolError(code, message, line=self._line, calls=ran, stdout=self.stdout)

    async def _drive(self, step: monty.AsyncSnapshot) -> Any:
        while not isinstance(step, monty.MontyComplete):
            if not (isinstance(step, monty.AsyncFunctionSnapshot) and self._is_tool(step)):
                step = await step.resume_auto()  # which denies files and the environment
                continue
            self._line = self._code.encode()[: step.position.start].count(b"\n") + 1
            if step.args:
                problem = TypeError(f"{step.function_name}() takes only keywords.")
                step = await step.resume({"exception": problem})
                continue
            if len(self.progress.calls) == MAX_CALLS:
                raise self.failure("TOO_LARGE", f"A script may make {MAX_CALLS} calls.")
            tool = self._functions[step.function_name].tool.name
            given = {field_name(name): value for name, value in step.kwargs.items()}
            arguments = await self._as_json(given, "This call")
            # Listed first, as a time limit may end the script while this call goes on.
            self.progress.calls.append({"tool": tool, "line": self._line})
            reply = await self._call(tool, arguments)
            self.progress.calls[-1]["call_id"] = reply.call_id
            if reply.is_pending:
                return await self._pause(step)
            step = await self._answer(step, reply)
        return await self._as_json(step.output, "The script's value")

    async def _as_json(self, value: Any, what: str) -> Any:
        try:
            with suppress(TooManyValues):
                return _as_json(value, FEW_VALUES)
            return await off_loop(lambda: _as_json(value, self._max_values))
        except ValueError as error:
            raise self.failure("TOO_LARGE", f"{what} is too large: {error}.") from None

    def _is_tool(self, step: monty.AsyncFunctionSnapshot) -> bool:
        return not step.is_os_function and step.function_name in self._functions

    async def _answer(self, step: monty.AsyncFunctionSnapshot, reply: Reply) -> monty.AsyncSnapshot:
        self.progress.calls[-1]["ok"], result = reply.ok, reply.result
        self._line = None  # which is unknown until its next call, or an error
        if not reply.ok:
            why = result.get("message") or result.get("how_to_enable", "")
            return await step.resume({"exception": _TOOL_ERROR(f"{result['error']}: {why}")})
        if isinstance(result, str):
            try:
                result = await off_loop_if_large(result, partial(self._parsed, result))
            except TooManyValues as error:
                problem = f"TOO_LARGE: This call ran, but {error}. Ask for less."
                return await step.resume({"exception": _TOOL_ERROR(problem)})
        return await step.resume({"return_value": result})

    def _parsed(self, text: str) -> Any:
        """Handing values to Monty holds the event loop, so JSON has the limit of a request."""
        try:
            value = jsontext.loads(text, max_values=None)
        except ValueError:
            return text
        jsontext.check_values(text, self._max_values)
        return value

    async def _pause(self, step: monty.AsyncFunctionSnapshot) -> None:
        packed = await asyncio.to_thread(lambda: b64encode(zlib.compress(step.dump(), 1)))
        if len(packed) > PAUSED_MB << 20:
            problem = f"This call is held, and a script that holds over {PAUSED_MB} MB cannot wait."
            raise self.failure("TOO_LARGE", f"{problem} Once approved, the call runs by itself.")
        self.progress.snapshot_secret, self.progress.stdout = packed.decode(), self.stdout

    async def _load(
        self, session: monty.AsyncMontySession, options: dict[str, Any]
    ) -> monty.AsyncFunctionSnapshot:
        snapshot, self.progress.snapshot_secret = self.progress.snapshot_secret, ""
        try:
            step = await session.load_snapshot(zlib.decompress(b64decode(snapshot)), **options)
        except (monty.MontyError, ValueError, zlib.error):
            problem = "The script cannot go on: it is from a backup, or another version of Monty."
            raise self.failure("SCRIPT_FAILED", f"{problem} Write the rest anew.") from None
        assert isinstance(step, monty.AsyncFunctionSnapshot)
        return step


def _named(name: str) -> Callable[[], None]:
    def function() -> None: ...

    function.__name__ = name
    return function


def _as_json(value: Any, max_values: int) -> Any:
    """What JSON lacks, such as a date or a set, becomes text or a list. Raises ValueError."""
    # Counted on the way: `[[row] * 1000] * 1000` is small in the interpreter, and huge as JSON.
    values = chars = 0

    def plain(item: Any, depth: int) -> Any:
        nonlocal values, chars
        values += 1
        if values > max_values:
            raise TooManyValues(f"it has more than {max_values:,} values")
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
        match item:
            case monty.MontyClassProxy():
                return plain(item.attributes, depth)
            case dict():
                return {name(key, depth): plain(each, depth + 1) for key, each in item.items()}
            case list() | tuple() | set() | frozenset():
                return [plain(each, depth + 1) for each in item]
        chars += len(item if isinstance(item, str | bytes) else str(item))
        if chars > REQUEST_BYTES:
            raise ValueError(f"it has more than {REQUEST_BYTES >> 20} MB")
        return item

    def name(key: Any, depth: int) -> Any:
        """The key as it is, once it has been counted."""
        nonlocal values
        plain(key, depth + 1)
        values -= 1  # a field and its name are one value
        return key

    return to_jsonable_python(
        plain(value, 0), fallback=repr, inf_nan_mode="null", bytes_mode="base64"
    )
