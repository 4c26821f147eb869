"""The MCP client of one call: its progress, log, questions and cancellation."""

import asyncio
import json
import logging
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, get_args

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import TypeAdapter

from toolcrib.api.access import with_meta
from toolcrib.auth.identity import Identity
from toolcrib.calls.call import Call
from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.core import times
from toolcrib.core.caller import Caller
from toolcrib.core.errors import RequestError, ToolError
from toolcrib.core.jsontext import dumps
from toolcrib.db import Database, Watcher
from toolcrib.db.rows import digest
from toolcrib.service import Service
from toolcrib.sources import store
from toolcrib.sources.mcp.exchange import ASK_SECONDS, Message, Requester, cannot_ask
from toolcrib.toolkit.context import Gone, never

log = logging.getLogger(__name__)
Request = ServerRequestContext[Any]
Notification = Callable[[], Awaitable[object]]

CHANNEL = "toolcrib.channel"
PROGRESS_SECONDS = 1
PICKUP_SECONDS = 10
LONGEST_CALL_SECONDS = 3600
BACKLOG = 1000

_LEVELS = get_args(types.LoggingLevel)
_QUESTION: TypeAdapter[types.InputRequest] = TypeAdapter(types.InputRequest)
_NEEDS = {
    "elicitation/create": "elicitation",
    "sampling/createMessage": "sampling",
    "roots/list": "roots",
}


class OpenResult(types.Result):
    """A result with any fields."""

    model_config = {"extra": "allow"}


class Note:
    """A short-lived JSON value in the database, since a client's next request may reach any worker.

    Its key includes the caller, so that no other can read it.
    """

    def __init__(self, db: Database, caller: Caller, *about: object) -> None:
        self._db = db
        self._user = caller.user
        self._key = f"note/{digest([caller.profile, caller.user, caller.key, *about])}"

    async def put(self, value: object, seconds: float = 60) -> None:
        text = await asyncio.to_thread(dumps, value)
        await self._db.write(store.put, self._key, text, seconds, self._user)

    async def get(self) -> Any:
        text = await self._db.read(store.get, self._key)
        return text and json.loads(text)

    async def take(self) -> Any:
        text = await self._db.write(store.take, self._key)
        return text and json.loads(text)

    async def receive(self) -> Any:
        """Wait for the value, and take it."""
        while True:
            await _watcher(self._db).until(self._key)
            if (value := await self.take()) is not None:
                return value


@cache
def _watcher(db: Database) -> Watcher[str]:
    return Watcher(db, store.present)


@dataclass(slots=True)
class Channel:
    """What the handlers know of the transport: of one HTTP request, or of all that stdio brings."""

    service: Service
    new_call: Callable[[], Call]
    """Makes a call for this client, with no tool or arguments yet."""
    sender: Identity
    streams: bool = False
    """Whether notifications can go to the client ahead of the reply."""
    log_level: str | None = None
    session: Callable[..., Note] | None = None
    """Names a note of this session. Set for an HTTP client of 2025-11-25 or earlier."""
    send_request: Callable[[Message], Awaitable[None]] | None = None
    """Puts a request in the reply's stream. Set if such a client may have to show a form."""


def channel_of(request: Request) -> Channel:
    http = request.request
    channel: Channel = request.lifespan_context if http is None else http.scope[CHANNEL]
    return channel


def call_for(request: Request) -> Call:
    """Raises RequestError if the request's `_meta` names someone whom it may not."""
    call = channel_of(request).new_call()
    call.caller, call.meta = with_meta(call.caller, request.meta), request.meta or {}
    if call.caller.bound:
        call.caller = replace(call.caller, confirms_by_mcp=True)
    call.span_attributes = {
        "mcp.method.name": request.method,
        "mcp.protocol.version": request.protocol_version,
        "jsonrpc.request.id": str(request.request_id),
        "network.transport": "pipe" if request.request is None else "tcp",
    }
    return call


def is_modern(request: Request) -> bool:
    """Whether it is of 2026-07-28 or later, which has no handshake."""
    return request.protocol_version in MODERN_PROTOCOL_VERSIONS


def as_mcp_error(error: Exception) -> MCPError:
    if isinstance(error, MCPError):
        return error
    if not isinstance(error, RequestError):
        log.error("An MCP request failed", exc_info=error)
        return MCPError(types.INTERNAL_ERROR, "Internal server error")
    code = types.INVALID_PARAMS if error.status in (400, 403) else types.INTERNAL_ERROR
    return MCPError(code, str(error), {"error": error.code})


class Client(Requester):
    """The client that made a request, as its call sees it.

    One of 2026-07-28 gets a question as an `input_required` result, while the call waits on the
    worker that took it. It repeats its request with the answers, to any worker, which passes them
    on in a note and gets the next reply in another.
    """

    def __init__(self, request: Request) -> None:
        super().__init__()
        self.call = call_for(request)
        self._request = request
        self._channel = channel = channel_of(request)
        self._since = times.now()
        self._next_reply: Note | None = None
        """Where it goes, once a question has ended this request."""
        self._beats = 0
        self._relays_progress = False
        meta: Any = request.meta or {}
        self._wants_progress = channel.streams and meta.get("progress_token") is not None
        if channel.streams:
            self.log_level = meta.get(types.LOG_LEVEL_META_KEY) or channel.log_level
        declared = request.session.client_capabilities
        if declared and (names := declared.model_fields_set.intersection(_NEEDS.values())):
            self.capabilities = declared.model_dump(mode="json", include=names, exclude_none=True)
        self._hung_up, self._left = self.call.gone, asyncio.Event()
        self._one_question = asyncio.Lock()
        self.call.client, self.call.gone = self, self.gone

    @cached_property
    def _outbox(self) -> asyncio.Queue[Notification | Message]:
        """What goes to this request: notifications, and at last its reply."""
        return asyncio.Queue()

    async def answer(self, work: Callable[[], Awaitable[Message]]) -> Message:
        """The reply to this request: the call's result, or a question that comes up in it."""
        params = self._request.params or {}
        answers = params.get("inputResponses") or {}
        # With no requestState, only answers to elicitations are passed on.
        self.answers = {key: each for key, each in answers.items() if "action" in each}
        if (state := params.get("requestState")) is not None:
            work = partial(self._resume, state, answers)
        elif not (self._channel.streams or self.capabilities):
            return await work()
        self._channel.service.pipeline.detach(self._finish(work))  # it may outlive this request
        try:
            while callable(item := await self._next_to_send()):
                await item()
            return _result_of(item)
        finally:
            self._wants_progress, self.log_level = False, None
            self._left.set()

    async def _next_to_send(self) -> Notification | Message:
        while True:
            try:
                async with asyncio.timeout(PROGRESS_SECONDS if self._wants_progress else None):
                    return await self._outbox.get()
            except TimeoutError:
                if not self._relays_progress:
                    self._beats += 1
                    seconds = self._beats * PROGRESS_SECONDS
                    text = f"Running, or waiting for approval, for {seconds} s"
                    return partial(self._request.session.report_progress, self._beats, None, text)

    async def _finish(self, work: Callable[[], Awaitable[Message]]) -> None:
        try:
            await self._reply({"result": await work()})
        except Exception as error:
            await self._reply({"error": as_mcp_error(error).error.model_dump(mode="json")})

    async def _reply(self, reply: Message) -> None:
        if self._next_reply is None:
            self._outbox.put_nowait(reply)
        else:
            await self._next_reply.put(reply, ASK_SECONDS)

    async def _resume(self, state: str, answers: Message) -> Message:
        """The next reply of a call that asked. A `requestState` serves once."""
        note = await self._notes(state)
        if not await note("asked").take():
            raise MCPError(types.INVALID_PARAMS, "This requestState is unknown, used or expired.")
        await note("answers").put(answers)
        reply = await self._receive(note("reply"), PICKUP_SECONDS)
        if reply is None and await note("answers").take() is None:  # so the call has them
            reply = await self._receive(note("reply"), LONGEST_CALL_SECONDS)
        if reply is None:
            message = "The service stopped while this call ran. It may be partly done."
            raise MCPError(types.INTERNAL_ERROR, message)
        return _result_of(reply)

    async def _notes(self, state: str) -> Callable[[str], Note]:
        """Names a question's notes, so that only a repeat of this very request finds them."""
        params, caller = self._request.params or {}, self.call.caller
        asked = [caller.conversation, self._request.method]
        asked += [params.get(name) for name in ("name", "uri", "arguments")]
        same = await off_loop_if_large(asked, lambda: digest(asked))
        return partial(Note, self._channel.service.db, caller, same, state)

    async def _receive(self, note: Note, seconds: float, gone: Gone = never) -> Message | None:
        value = asyncio.create_task(note.receive())
        came = await self._channel.service.pipeline.deadlines.wait(value, gone, seconds)
        return value.result() if came else None

    # What a mounted server sends during the call.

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

    # Questions for the user.

    async def ask(self, questions: Message) -> Message:
        if not all(map(self._can_show, questions.values())):
            raise cannot_ask(questions)
        async with self._one_question:
            if is_modern(self._request):
                return await self._ask_in_result(questions)
            return {key: await self._ask_by_request(each) for key, each in questions.items()}

    @property
    def shows_forms(self) -> bool:
        if self._channel.session:
            return self._channel.streams and self._channel.send_request is not None
        return self._can_show({"method": "elicitation/create", "params": {}})

    async def confirm(self, message: str) -> bool | None:
        """Ask the user for a yes or a no. None if they give neither."""
        form = {"message": message, "requestedSchema": {"type": "object", "properties": {}}}
        question, channel = {"method": "elicitation/create", "params": form}, self._channel
        answer = None
        if channel.session and channel.send_request:
            request_id = secrets.token_hex(16)
            await channel.send_request({"jsonrpc": "2.0", "id": request_id, **question})
            note = channel.session("answer", request_id)
            answer = await self._receive(note, ASK_SECONDS, self.gone)
        else:
            with suppress(ToolError):
                answer = (await self.ask({"confirm": question})).get("confirm")
        return {"accept": True, "decline": False}.get(str((answer or {}).get("action")))

    def _can_show(self, question: Message) -> bool:
        modes = self.capabilities.get(_NEEDS.get(question["method"], ""))
        if modes is None or question["method"] != "elicitation/create":
            return modes is not None
        return question["params"].get("mode", "form") in (modes or ["form"])

    async def _ask_in_result(self, questions: Message) -> Message:
        note = await self._notes(state := secrets.token_urlsafe(24))
        await note("asked").put(True, ASK_SECONDS)
        result = {"resultType": "input_required", "inputRequests": questions, "requestState": state}
        await self._reply({"result": result})
        self._next_reply = note("reply")
        if (answers := await self._receive(note("answers"), ASK_SECONDS)) is None:
            raise ToolError("TOOL_FAILED", "The server's question for the user got no answer.")
        return answers

    async def _ask_by_request(self, question: Message) -> Message:
        """As up to 2025-11-25. It needs stdio."""
        request = _QUESTION.validate_python(question)
        try:
            answer = await self._request.session.send_request(request, OpenResult, ASK_SECONDS)
        except MCPError as error:
            raise ToolError("TOOL_FAILED", f"The client did not answer: {error}") from None
        return answer.model_dump(mode="json", exclude={"meta"})

    # The end of its interest.

    async def gone(self) -> None:
        """Returns once nobody waits for the result."""
        signs = [self._hung_up, self._left.wait]
        signs += [self._cancelled_in_session] if self._channel.session else []
        tasks = [asyncio.ensure_future(sign()) for sign in signs]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        if self._next_reply:
            await never()  # the request ended with a question, and another brings the answer

    async def cancelled(self) -> None:
        if self.call.key is not None:
            await never()  # it may be back for the result
        elif self._channel.session:  # for which hanging up is no cancellation
            await asyncio.sleep(0.1)  # most calls are over by then, with no look at the database
            await self._cancelled_in_session()
        else:
            await self.gone()

    async def _cancelled_in_session(self) -> None:
        assert self._channel.session
        note = self._channel.session("cancel", str(self._request.request_id))
        # A client with no session id may use a request id again, so an older note does not count.
        while await note.receive() < self._since:
            pass


def _result_of(reply: Message) -> Message:
    if "error" in reply:
        raise MCPError(**reply["error"])
    result: Message = reply["result"]
    return result
