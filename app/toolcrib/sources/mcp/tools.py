"""A mounted server's tools, and which of them each user is shown."""

import asyncio
import time
from collections.abc import Collection, Container
from typing import TYPE_CHECKING, Any

from toolcrib.calls.sizes import off_loop
from toolcrib.core.caller import Owner
from toolcrib.core.errors import ToolError
from toolcrib.db.rows import digest
from toolcrib.sources import store
from toolcrib.sources.mcp.exchange import ASK_SECONDS, Message
from toolcrib.sources.mcp.results import result_of
from toolcrib.sources.mount import Listing, MountedTool, defaults_optional, down, tool_names
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.result import Result
from toolcrib.toolkit.schema import Schema, without_fields
from toolcrib.toolkit.tool import Action

if TYPE_CHECKING:
    from toolcrib.sources.mcp.server import Server

Tools = dict[str, MountedTool]

_COMBINING = {"$ref", "allOf", "anyOf", "oneOf", "if", "dependentRequired", "dependentSchemas"}
_BEFORE_LOGIN = {
    "description": "Described once the user has logged in. Call it to learn how they do that.",
    "inputSchema": {"type": "object", "additionalProperties": True},
}


class ServerTool(MountedTool):
    mount: "Server"

    def __init__(self, name: str, server: "Server", listed: Message) -> None:
        self.mount, self.listed = server, listed
        hints = listed.get("annotations", {})
        read_only = hints.get("readOnlyHint", False)
        super().__init__(
            name,
            server.settings.describe(listed.get("description") or listed.get("title", "")),
            defaults_optional(listed["inputSchema"]),
            self._call,
            # The instance enforces timeout_seconds. The rest is for a person's answers.
            timeout=server.settings.timeout_seconds + ASK_SECONDS,
            read_only=read_only,
            destructive=not read_only and hints.get("destructiveHint", True),
        )

    def own_schema(self, fixed: Collection[str]) -> Schema | None:
        """The server's schema less the fixed arguments. None if another keyword may need them."""
        schema: Schema = self.listed["inputSchema"]
        if fixed and schema.keys() & _COMBINING:
            return None
        return without_fields(schema, fixed) if fixed else schema

    def validate(self, chosen: Action, arguments: dict[str, Any]) -> Any:
        # Refused this early, the call uses up no idempotency key and asks for no approval.
        if not self.mount.is_up:
            raise down(self.mount.name)
        return super().validate(chosen, arguments)

    async def _call(self, arguments: dict[str, Any], ctx: Context) -> Result:
        def check_pin() -> None:
            """The instance that starts for this call may be the first to list a change."""
            if self.is_pinned and not self.as_seen_by(ctx.profile, ctx.caller):
                raise self.mount.mounts.lock_file.why_withheld(self.mount.name)

        params = {"name": self.listed["name"], "arguments": arguments}
        given, instance = await self.mount.request(
            "tools/call", params, ctx.profile, ctx.caller, ctx.client, check_pin
        )
        result = await off_loop(lambda: result_of(given, instance.blank))
        if given.get("isError"):
            raise ToolError("TOOL_FAILED", instance.with_refusals(result.value))
        return result


class _Placeholder(ServerTool):
    is_placeholder = True


class Listings:
    """Keeps a server's `tools`, and what each user's login lists if it takes their credentials.

    Its `tools` are then all that anyone was shown, for pins and the operator. A description or a
    schema may hold its user's data, so no other user gets it unless it is pinned.
    """

    def __init__(self, server: "Server") -> None:
        self._server = server
        self._own: dict[Owner | None, tuple[float, Tools]] = {}
        """What each user was shown, and when."""
        self._public: Tools = {}
        """What it lists with no login."""
        self._placeholders: Tools = {}
        """For the names that every login has listed."""
        given = server.settings
        self._source = digest([given.url, given.command, given.args])

    def of(self, owner: Owner | None) -> Tools | None:
        return self._own[owner][1] if owner in self._own else None

    def as_seen_by(self, tool: MountedTool, owner: Owner | None) -> MountedTool | None:
        if (own := self.of(owner)) is None:
            others = self._public.get(tool.name) or self._placeholders.get(tool.name)
            return tool if tool.is_pinned else others
        seen = own.get(tool.name)
        if tool.is_pinned:
            return tool if seen and seen.listed == tool.listed else None
        return seen

    async def take(self, owner: Owner | None, listing: Listing) -> None:
        """Publish what an instance has listed."""
        tools = await self._publish(listing)
        if owner is None:
            self._public = tools
            return
        self._own[owner] = time.monotonic(), tools
        if listing:
            await self._share_names([*listing])

    async def recall(self) -> None:
        """Publish the pins and the last listing, before any user has given their credentials."""
        mounts, name = self._server.mounts, self._server.name
        last = await mounts.in_database(store.last_seen, name)
        await self._publish((mounts.lock_file.of(name) or {}) | (last or {}), is_old=True)
        await self._share_names(None)

    def forget(self, owner: Owner | None) -> None:
        self._own.pop(owner, None)

    def expire(self, keep: Container[Owner | None]) -> None:
        """Forget the listings that are older than `idle_seconds`."""
        oldest = time.monotonic() - self._server.settings.idle_seconds
        self._own = {who: it for who, it in self._own.items() if who in keep or it[0] > oldest}

    async def _share_names(self, listed: list[str] | None) -> None:
        server = self._server
        found = await server.mounts.in_database(
            store.common_names, server.name, self._source, listed
        )
        names = tool_names(server.prefix, found or ())
        if {*names.values()} != self._placeholders.keys():
            self._placeholders = {
                name: _Placeholder(name, server, {"name": own, **_BEFORE_LOGIN})
                for own, name in names.items()
            }

    async def _publish(self, listing: Listing, *, is_old: bool = False) -> Tools:
        """Returns the listing's tools. Where each user has one, the server's add up."""
        server = self._server
        async with server.limiter.slot("tools"):
            shown = tools = await asyncio.to_thread(self._tools_of, listing)
            if server.settings.is_personal:
                known = {tool.name: tool for tool in server.tools}
                shown = dict(sorted((tools | known if is_old else known | tools).items()))
            if [*shown.values()] != server.tools:
                server.tools = [*shown.values()]
                server.mounts.note_change(server)
            return tools

    def _tools_of(self, listing: Listing) -> Tools:
        """A tool that has not changed stays the same object."""
        known = {tool.name: tool for tool in self._server.tools}
        tools = {}
        for own, name in tool_names(self._server.prefix, listing).items():
            is_same = name in known and known[name].listed == listing[own]
            tools[name] = known[name] if is_same else ServerTool(name, self._server, listing[own])
        return tools
