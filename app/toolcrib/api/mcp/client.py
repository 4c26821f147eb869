"""The MCP client of one call: its progress, log, questions and cancellation."""

import asyncio
import json
import logging
import secrets
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, get_args

from mcp import MCPError, types
from pydantic import TypeAdapter

from toolcrib.api.mcp.channel import Channel, Notes, OpenResult, Request, is_modern, note_key
from toolcrib.calls.call import Call
from toolcrib.calls.deadlines import Deadlines
from toolcrib.core import times
from toolcrib.core.caller import Caller
from toolcrib.core.errors import RequestError, ToolError
from toolcrib.core.jsontext import dumps
from toolcrib.sources.mcp.exchange import ASK_SECONDS, Message, Requester, cannot_ask
from toolcrib.toolkit.context import never

PROGRESS_SECONDS = 1
BACKLOG = 1000

_LEVELS = get_args(types.LoggingLevel)
_QUESTION: TypeAdapter[types.InputRequest] = TypeAdapter(types.InputRequest)
_NEEDS = {
    "elicitation/create": "elicitation",
    "sampling/createMessage": "sampling",
    "roots/list": "roots",
}
_running: set[asyncio.Task[Any]] = set()
log = logging.getLogger(__name__)

PICKUP_SECONDS = 10
LONGEST_CALL_SECONDS = 3600


class Client(Requester):
    def __init__(
        self, request: Request, channel: Channel, call: Call, questions: "Questions"
    ) -> None:
        super().__init__()
        self._request = request
        self._channel = channel
        self._call = call
        self._questions = questions
        self._hung_up = call.gone
        self._since = times.now()
        self._left = asyncio.Event()
        self._outbox: asyncio.Queue[Callable[[], Awaitable[object]] | None] = asyncio.Queue()
        self._rounds: Rounds | None = None
        self._one_question = asyncio.Lock()
        self._beats = 0
        self._relays_progress = False
        meta: Any = request.meta or {}
        self._wants_progress = channel.streams and meta.get("progress_token") is not None
        if declared := request.session.client_capabilities:
            names = set(_NEEDS.values())
            self.capabilities = declared.model_dump(mode="json", include=names, exclude_none=True)
        if channel.streams:
            self.log_level = meta.get(types.LOG_LEVEL_META_KEY) or channel.log_level
        call.client, call.gone = self, self.gone

    async def answer(self, work: Callable[[], Coroutine[Any, Any, Message]]) -> Message:
        """The reply to this request: the call's result, or a question that comes up in it."""
        params = self._request.params or {}
        answers = params.get("inputResponses") or {}
        if (state := params.get("requestState")) is not None:
            resumed = self._questions.resume(self._request, self._call.caller, state, answers)
            return await self._run_notifying(resumed)
        # With no requestState, only answers to elicitations are passed on.
        self.answers = {key: each for key, each in answers.items() if "action" in each}
        if self.capabilities and is_modern(self._request):
            self._rounds = Rounds(self._questions, self._request, self._call.caller)
            _start_task(self._rounds.finish(work()))
            return await self._run_notifying(self._rounds.first_reply())
        return await (self._run_notifying(work()) if self._channel.streams else work())

    async def _run_notifying(self, work: Coroutine[Any, Any, Message]) -> Message:
        """Send notifications until the work ends. It outlives a request that the SDK cancels."""
        task: asyncio.Task[Message] = _start_task(work)
        task.add_done_callback(lambda _: self._outbox.put_nowait(None))
        try:
            while send := await self._next_notification():
                await send()
            return task.result()
        finally:
            self._wants_progress, self.log_level = False, None
            self._left.set()

    async def _next_notification(self) -> Callable[[], Awaitable[object]] | None:
        while True:
            try:
                async with asyncio.timeout(PROGRESS_SECONDS if self._wants_progress else None):
                    return await self._outbox.get()
            except TimeoutError:
                if not self._relays_progress:
                    self._beats += 1
                    seconds = self._beats * PROGRESS_SECONDS
                    note = f"Running, or waiting for approval, for {seconds} s"
                    return partial(self._request.session.report_progress, self._beats, None, note)

    def expect_progress(self) -> bool:
        self._relays_progress = True
        return self._wants_progress

    def progress(self, progress: float, total: float | None, message: str | None) -> None:
        # Progress must rise, so the server's counts on from ours.
        start = self._beats and self._beats + 1
        whole = None if total is None else start + total
        if self._wants_progress:
            self._send(self._request.session.report_progress, start + progress, whole, message)

    def log(self, entry: Message) -> None:
        if self.log_level and _LEVELS.index(entry["level"]) >= _LEVELS.index(self.log_level):
            params = types.LoggingMessageNotificationParams.model_validate(entry)
            message = types.LoggingMessageNotification(params=params)
            self._send(self._request.session.send_notification, message, self._request.request_id)

    def _send(self, send: Callable[..., Awaitable[object]], *args: object) -> None:
        if self._outbox.qsize() < BACKLOG:
            self._outbox.put_nowait(partial(send, *args))

    async def ask(self, questions: Message) -> Message:
        if not all(map(self._can_show, questions.values())):
            raise cannot_ask(questions)
        async with self._one_question:
            if self._rounds:
                return await self._rounds.ask(questions)
            return {key: await self._ask_directly(each) for key, each in questions.items()}

    @property
    def shows_forms(self) -> bool:
        if session := self._channel.session:
            return session.send_request is not None
        return self._can_show({"method": "elicitation/create", "params": {}})

    async def confirm(self, message: str) -> bool | None:
        """Ask the user for a yes or a no. None if they give neither."""
        form = {"message": message, "requestedSchema": {"type": "object", "properties": {}}}
        question = {"method": "elicitation/create", "params": form}
        if session := self._channel.session:
            asking = asyncio.create_task(session.ask(question))
            came = await self._questions.deadlines.wait(asking, self.gone, ASK_SECONDS)
            answer = asking.result() if came else {}
        else:
            try:
                answer = (await self.ask({"confirm": question})).get("confirm", {})
            except ToolError:
                return None
        return {"accept": True, "decline": False}.get(str(answer.get("action")))

    def _can_show(self, question: Message) -> bool:
        modes = self.capabilities.get(_NEEDS.get(question["method"], ""))
        if modes is None or question["method"] != "elicitation/create":
            return modes is not None
        return question["params"].get("mode", "form") in (modes or ["form"])

    async def _ask_directly(self, question: Message) -> Message:
        """Send the question as a request, as up to 2025-11-25. It needs stdio."""
        request = _QUESTION.validate_python(question)
        try:
            answer = await self._request.session.send_request(request, OpenResult, ASK_SECONDS)
        except MCPError as error:
            raise ToolError("TOOL_FAILED", f"The client did not answer: {error}") from None
        return answer.model_dump(mode="json", exclude={"meta"})

    async def gone(self) -> None:
        """Returns once nobody waits for the result."""
        signs = [self._hung_up, self._left.wait]
        if session := self._channel.session:
            signs.append(partial(session.cancelled, self._request.request_id, self._since))
        await _first_of(signs)
        if self._rounds and self._rounds.has_asked:
            await never()  # the request ended with a question, and another brings the answer

    async def cancelled(self) -> None:
        if self._call.key is not None:
            await never()  # it may be back for the result
        elif session := self._channel.session:  # for which hanging up is no cancellation
            await asyncio.sleep(0.1)  # most calls are over by then, with no look at the database
            await session.cancelled(self._request.request_id, self._since)
        else:
            await self.gone()


def _start_task(work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
    """Start a task and keep a reference to it, since the event loop holds only a weak one."""
    _running.add(task := asyncio.create_task(work))
    task.add_done_callback(_running.discard)
    return task


async def _first_of(waits: list[Callable[[], Awaitable[object]]]) -> None:
    tasks = [asyncio.ensure_future(wait()) for wait in waits]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()


class Questions:
    """A mounted server's questions, put to a client of 2026-07-28 as `input_required` results.

    The call runs once, on the worker that took it, and waits there. The client repeats its request
    with the answers, to any worker, which hands them over and waits for the next reply.
    """

    def __init__(self, notes: Notes, deadlines: Deadlines) -> None:
        self.notes = notes
        self.deadlines = deadlines

    async def resume(
        self, request: Request, caller: Caller, state: str, answers: Message
    ) -> Message:
        """The call's next reply. A `requestState` serves once, and only the same request."""
        key = _key(request, caller, state)
        if await self.notes.take(f"{key}/asked") is None:
            raise MCPError(types.INVALID_PARAMS, "This requestState is unknown, used or expired.")
        await self.notes.put(f"{key}/answers", dumps(answers), 60, caller.user)
        reply = await self.receive(f"{key}/reply", PICKUP_SECONDS)
        if reply is None and await self.notes.take(f"{key}/answers") is None:
            reply = await self.receive(f"{key}/reply", LONGEST_CALL_SECONDS)
        if reply is None:
            message = "The service stopped while this call ran. It may be partly done."
            raise MCPError(types.INTERNAL_ERROR, message)
        return _unwrap(reply)

    async def receive(self, key: str, seconds: float) -> Message | None:
        note = asyncio.create_task(self.notes.receive(key))
        came = await self.deadlines.wait(note, never, seconds)
        return json.loads(note.result()) if came else None


class Rounds:
    """The replies of one call: the first goes to its request, and the later ones by notes."""

    def __init__(self, questions: Questions, request: Request, caller: Caller) -> None:
        self._questions = questions
        self._notes = questions.notes
        self._user = caller.user
        self._key_for = partial(_key, request, caller)
        self._first: asyncio.Future[Message] = asyncio.Future()
        self._last_asked: str | None = None

    @property
    def has_asked(self) -> bool:
        return self._last_asked is not None

    async def first_reply(self) -> Message:
        return _unwrap(await self._first)

    async def ask(self, questions: Message) -> Message:
        state = secrets.token_urlsafe(24)
        key = self._key_for(state)
        await self._notes.put(f"{key}/asked", "", ASK_SECONDS)
        result = {"resultType": "input_required", "inputRequests": questions, "requestState": state}
        await self._reply({"result": result})
        self._last_asked = key
        if (answers := await self._questions.receive(f"{key}/answers", ASK_SECONDS)) is None:
            raise ToolError("TOOL_FAILED", "The server's question for the user got no answer.")
        return answers

    async def finish(self, work: Awaitable[Message]) -> None:
        try:
            await self._reply({"result": await work})
        except Exception as error:
            await self._reply({"error": as_mcp_error(error).error.model_dump(mode="json")})

    async def _reply(self, reply: Message) -> None:
        if self._last_asked is None:
            self._first.set_result(reply)
        else:
            text = await asyncio.to_thread(dumps, reply)
            await self._notes.put(f"{self._last_asked}/reply", text, ASK_SECONDS, self._user)


def as_mcp_error(error: Exception) -> MCPError:
    if isinstance(error, MCPError):
        return error
    if not isinstance(error, RequestError):
        log.error("An MCP request failed", exc_info=error)
        return MCPError(types.INTERNAL_ERROR, "Internal server error")
    code = types.INVALID_PARAMS if error.status in (400, 403) else types.INTERNAL_ERROR
    return MCPError(code, str(error), {"error": error.code})


def _key(request: Request, caller: Caller, state: str) -> str:
    asked = [(request.params or {}).get(name) for name in ("name", "uri", "arguments")]
    text = json.dumps([caller.conversation, request.method, *asked, state], sort_keys=True)
    return note_key("question", caller, text)


def _unwrap(reply: Message) -> Message:
    if "error" in reply:
        raise MCPError(**reply["error"])
    result: Message = reply["result"]
    return result
