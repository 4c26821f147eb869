"""One script in its interpreter: its calls, its pause at a held one, and how it ends."""

import asyncio
import zlib
from base64 import b64decode, b64encode
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pydantic_monty as monty

from toolcrib.calls.call import Reply
from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.core import jsontext
from toolcrib.core.errors import ToolError
from toolcrib.core.limits import fit
from toolcrib.features.scripts.check import Function, field_name
from toolcrib.features.scripts.values import as_json

MAX_CALLS = 1000
CPU_SECONDS = 30
MEMORY_MB = 256
STDOUT_CHARS = 1_000_000
SHOWN_STDOUT_CHARS = 16_000
PAUSED_MB = 8

_LIMITS: monty.ResourceLimits = {
    "max_feed_duration_secs": CPU_SECONDS,
    "max_memory": MEMORY_MB << 20,
    "max_suspensions": 100 * MAX_CALLS,
}
_LIMIT_CODES: dict[type, str] = {TimeoutError: "TIMEOUT", MemoryError: "TOO_LARGE"}


@dataclass
class Progress:
    """What a script has done so far. A paused one stores it with its call."""

    calls: list[dict[str, Any]] = field(default_factory=list)
    stdout: str = ""
    snapshot: str | None = None
    """The interpreter, waiting in the last of `calls`: compressed, and in base64."""
    is_watch: bool = False
    key_id: str | None = None
    """The stored key that started it, if one did. Revoking that ends the script."""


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
        self._stdout = monty.CollectString(STDOUT_CHARS)

    async def run(self, pool: monty.AsyncMonty, previous: Any, held: Reply | None) -> Any:
        """Returns its value, as JSON. If a call is held, `progress.snapshot` is set instead.

        `held` is the end of the call in which it was paused. Raises ToolError.
        """
        # Only so that a tool can be passed as a value. Its calls come as snapshots all the same.
        options: dict[str, Any] = {
            "external_lookup": {name: _named(name) for name in self._functions},
            "print_callback": self._stdout,
        }
        try:
            async with pool.checkout(limits=_LIMITS) as session:
                if held and self.progress.snapshot:
                    waiting = await self._load(session, self.progress.snapshot, options)
                    return await self._drive(await self._answer(waiting, held))
                # Monty has no exception classes of a script's own.
                inputs = {"ToolError": RuntimeError, "previous": previous}
                return await self._drive(
                    await session.feed_start(self._code, inputs=inputs, **options)
                )
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
            self._line = error.traceback()[-1].line if error.traceback() else None
            code = _LIMIT_CODES.get(type(error.exception()), "SCRIPT_FAILED")
            raise self.failure(code, error.display("type-msg")[:4000]) from None
        except monty.MontyError as error:
            raise self.failure("SCRIPT_FAILED", f"The interpreter ended: {error}") from None

    @property
    def stdout(self) -> str:
        whole = self.progress.stdout + self._stdout.output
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
            return await as_json(value, self._max_values)
        except ValueError as error:
            raise self.failure("TOO_LARGE", f"{what} is too large: {error}.") from None

    def _is_tool(self, step: monty.AsyncFunctionSnapshot) -> bool:
        return not step.is_os_function and step.function_name in self._functions

    async def _answer(self, step: monty.AsyncFunctionSnapshot, reply: Reply) -> monty.AsyncSnapshot:
        self.progress.calls[-1]["ok"], result = reply.ok, reply.result
        self._line = None  # which is unknown until its next call, or an error
        if not reply.ok:
            why = result.get("message") or result.get("how_to_enable", "")
            return await step.resume({"exception": RuntimeError(f"{result['error']}: {why}")})
        if isinstance(result, str):
            with suppress(ValueError):
                parse = partial(jsontext.loads, result, max_values=None)  # its length has a limit
                result = await off_loop_if_large(result, parse)
        return await step.resume({"return_value": result})

    async def _pause(self, step: monty.AsyncFunctionSnapshot) -> None:
        packed = await asyncio.to_thread(lambda: b64encode(zlib.compress(step.dump(), 1)))
        if len(packed) > PAUSED_MB << 20:
            problem = f"This call is held, and a script that holds over {PAUSED_MB} MB cannot wait."
            raise self.failure("TOO_LARGE", f"{problem} Once approved, the call runs by itself.")
        self.progress.snapshot, self.progress.stdout = packed.decode(), self.stdout

    async def _load(
        self, session: monty.AsyncMontySession, snapshot: str, options: dict[str, Any]
    ) -> monty.AsyncFunctionSnapshot:
        self.progress.snapshot = None
        try:
            step = await session.load_snapshot(zlib.decompress(b64decode(snapshot)), **options)
        except (monty.MontyError, ValueError, zlib.error):
            problem = "The script cannot go on, as another version of the interpreter paused it."
            raise self.failure("SCRIPT_FAILED", f"{problem} Write the rest anew.") from None
        assert isinstance(step, monty.AsyncFunctionSnapshot)
        return step


def _named(name: str) -> Callable[[], None]:
    def function() -> None: ...

    function.__name__ = name
    return function
