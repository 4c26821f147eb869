"""The resources and prompts of the mounted servers that a profile names under `mcp`."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mcp import InvalidUriTemplate, MCPError, UriTemplate, types

from toolcrib.api.mcp.tools import raise_for_client
from toolcrib.calls.call import Call
from toolcrib.calls.pipeline import Pipeline
from toolcrib.calls.sizes import off_loop
from toolcrib.core.errors import RequestError, ToolError
from toolcrib.core.profile import Profile
from toolcrib.sources.mcp import relay
from toolcrib.sources.mcp.exchange import ASK_SECONDS, Message
from toolcrib.sources.mcp.results import LISTS, UNCACHED, blanked, text_of
from toolcrib.sources.mcp.server import Server
from toolcrib.sources.mounts import Mounts
from toolcrib.toolkit.builtin import PolicySubject, RequestTool
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.tool import Action

Listing = list[tuple[Server, Message]]


class _CatalogRequest(RequestTool):
    """Reads a resource, or gets a prompt, from a server that the profile's `mcp` names."""

    needs_allowlist = False
    from_outside = ("",)

    async def subjects(self, action: str, args: Any, ctx: Context) -> list[PolicySubject]:
        return [PolicySubject(self.name, action, args)]

    def reaches_out(self, subject: PolicySubject, profile: Profile) -> bool:
        """Every resource is named by a link, but only one on the web leaves its server."""
        return str(subject.args.get("uri", "http")).strip().lower().startswith("http")


class Catalog:
    def __init__(self, mounts: Mounts, pipeline: Pipeline) -> None:
        self._mounts = mounts
        self._pipeline = pipeline

    def servers(self, profile: Profile, kind: str) -> list[Server]:
        """The servers whose "resources" or "prompts" the profile gets."""
        return [] if profile.policy.stasis_mode else self._mounts.servers_named(profile, kind)

    async def listing(self, call: Call, method: str) -> Message:
        """The servers' lists as one. It is not cached, as a server may show each user another."""
        key = LISTS[method]
        items: dict[str, Message] = {}
        for server, item in await self._listed(call, method):
            if key == "prompts":
                item = {**item, "name": server.prefix + item["name"]}
            items.setdefault(item.get("uri") or item.get("uriTemplate") or item["name"], item)
        return {key: [*items.values()], **UNCACHED}

    async def read(self, call: Call, uri: str) -> Message:
        server = await self._server_of(call, uri)
        given = await self._request_as_call(call, "resources/read", server, {"uri": uri})
        return {**given, **UNCACHED}

    async def prompt(self, call: Call, name: str, arguments: Message | None) -> Message:
        server, own_name = await self._prompt_of(call, name)
        params = {"name": own_name, "arguments": arguments or {}}
        return await self._request_as_call(call, "prompts/get", server, params)

    async def complete(self, call: Call, params: Message) -> Message:
        ref = params["ref"]
        if ref["type"] == "ref/prompt":
            server, name = await self._prompt_of(call, ref["name"])
            ref = {**ref, "name": name}
        else:
            server = await self._server_of(call, ref["uri"])
        if server is None:
            raise MCPError(types.INVALID_PARAMS, "This profile has no such prompt or resource.")
        values: Message = {"values": []}
        with suppress(ToolError, TimeoutError):  # it is only a help in typing
            given, instance = await relay.request(
                server, "completion/complete", {**params, "ref": ref}, call.profile, call.caller
            )
            values = instance.blank(given["completion"])
        return {"completion": values, "resultType": "complete"}

    async def _listed(self, call: Call, method: str) -> Listing:
        """Each server's items. One that is down, or that has no such list, adds nothing."""
        kind = method.partition("/")[0]

        async def of(server: Server) -> Listing:
            await server.wait_for_check()
            if server.is_up and getattr(server.capabilities, kind, True):
                with suppress(ToolError, RequestError, TimeoutError):
                    items = await relay.list_all(server, method, call.profile, call.caller)
                    return [(server, item) for item in items]
            return []

        lists = await asyncio.gather(*map(of, self.servers(call.profile, kind)))
        return [pair for each in lists for pair in each]

    async def _server_of(self, call: Call, uri: str) -> Server | None:
        """The first server that lists the URI or a template for it, or else its scheme."""
        if len(servers := self.servers(call.profile, "resources")) < 2:
            return next(iter(servers), None)
        methods = ("resources/list", "resources/templates/list")
        lists = await asyncio.gather(*(self._listed(call, method) for method in methods))
        known = [(s, item.get("uri") or item["uriTemplate"]) for each in lists for s, item in each]
        scheme = uri.partition(":")[0] + ":"
        found = [server for server, pattern in known if _matches(pattern, uri)]
        found += [server for server, pattern in known if pattern.startswith(scheme)]
        return next(iter(found), None)

    async def _prompt_of(self, call: Call, name: str) -> tuple[Server | None, str]:
        servers = [s for s in self.servers(call.profile, "prompts") if name.startswith(s.prefix)]
        if len(servers) > 1:
            listed = await self._listed(call, "prompts/list")
            servers = [server for server, item in listed if server.prefix + item["name"] == name]
        return (servers[0], name.removeprefix(servers[0].prefix)) if servers else (None, name)

    async def _request_as_call(
        self, call: Call, method: str, server: Server | None, params: Message
    ) -> Message:
        """Send the request as a call. The log gets its text, and the client the whole."""
        whole: Message = {}

        async def send(_: Any, ctx: Context) -> str:
            if server is None:
                kind = method.partition("/")[0]
                raise ToolError("NOT_FOUND", f"No server under this profile's mcp.{kind} has that.")
            given, instance = await relay.request(
                server, method, params, ctx.profile, ctx.caller, ctx.client
            )
            kept = {k: v for k, v in given.items() if k in ("contents", "messages", "description")}
            whole.update(await off_loop(lambda: blanked(kept, instance.blank)))
            said = [message["content"] for message in whole.get("messages", [])]
            return text_of(whole.get("contents") or said)

        seconds = ASK_SECONDS + (server.settings.timeout_seconds if server else 0)
        action = Action("", "", {"type": "object"}, dict, send, "read", seconds)
        tool = _CatalogRequest(method, action)
        arguments = {"server": server and server.name, **params}
        reply = await self._pipeline.call(replace(call, tool=tool, arguments=arguments, key=None))
        if reply.ok:
            return {**whole, "resultType": "complete", "_meta": {"toolcrib/call_id": reply.call_id}}
        raise_for_client(reply.result)
        code = reply.result["error"]
        is_callers = code in ("NOT_FOUND", "INVALID_ARGUMENTS")
        number = types.INVALID_PARAMS if is_callers else types.INTERNAL_ERROR
        about = {key: params[key] for key in ["uri"] if key in params}
        raise MCPError(number, reply.result.get("message", code), {"error": code, **about})


def _matches(pattern: str, uri: str) -> bool:
    try:
        return pattern == uri or UriTemplate.parse(pattern).match(uri) is not None
    except InvalidUriTemplate:
        return False
