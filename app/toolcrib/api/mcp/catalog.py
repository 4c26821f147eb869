"""The resources and prompts of the mounted servers that a profile names under `mcp`."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mcp import InvalidUriTemplate, MCPError, UriTemplate, types

from toolcrib.api.mcp.client import Client, Request, call_for, channel_of
from toolcrib.api.mcp.tools import raise_for_client
from toolcrib.calls.sizes import off_loop
from toolcrib.core.errors import RequestError, ToolError
from toolcrib.core.profile import Profile
from toolcrib.service import Service
from toolcrib.sources.mcp.exchange import ASK_SECONDS, Message
from toolcrib.sources.mcp.results import LISTS, UNCACHED, blanked, text_of
from toolcrib.sources.mcp.server import Server
from toolcrib.sources.mounts import Mounts
from toolcrib.toolkit.builtin import PolicySubject, RequestTool
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.tool import Action

Listing = list[tuple[Server, Message]]
KINDS = ("prompts", "resources")


class _CatalogRequest(RequestTool):
    """Reads a resource, or gets a prompt, from a server that the profile's `mcp` names."""

    needs_allowlist = False
    from_outside = ("",)

    async def subjects(self, action: str, args: Any, ctx: Context) -> list[PolicySubject]:
        return [PolicySubject(self.name, action, args)]

    def reaches_out(self, subject: PolicySubject, profile: Profile) -> bool:
        """Every resource is named by a link, but only one on the web leaves its server."""
        return str(subject.args.get("uri", "http")).strip().lower().startswith("http")


def servers(service: Service, profile: Profile, kind: str) -> list[Server]:
    """The servers whose "resources" or "prompts" the profile gets."""
    return [] if profile.policy.stasis_mode else service.part(Mounts).servers_named(profile, kind)


async def listing(request: Request, _: object) -> Message:
    """The servers' lists as one. It is not cached, as a server may show each user another."""
    key = LISTS[request.method]
    items: dict[str, Message] = {}
    for server, item in await _listed(request, request.method):
        if key == "prompts":
            item = {**item, "name": server.prefix + item["name"]}
        items.setdefault(item.get("uri") or item.get("uriTemplate") or item["name"], item)
    return {key: [*items.values()], **UNCACHED}


async def read(request: Request, params: types.ReadResourceRequestParams) -> Message:
    server = await _server_of(request, params.uri)
    return await _request_as_call(request, server, {"uri": params.uri}, UNCACHED)


async def get_prompt(request: Request, params: types.GetPromptRequestParams) -> Message:
    server, name = await _prompt_of(request, params.name)
    asked = {"name": name, "arguments": params.arguments or {}}
    return await _request_as_call(request, server, asked, {})


async def complete(request: Request, params: types.CompleteRequestParams) -> Message:
    asked = params.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"meta"})
    ref, call = asked["ref"], call_for(request)
    if ref["type"] == "ref/prompt":
        server, ref["name"] = await _prompt_of(request, ref["name"])
    else:
        server = await _server_of(request, ref["uri"])
    if server is None:
        raise MCPError(types.INVALID_PARAMS, "This profile has no such prompt or resource.")
    values: Message = {"values": []}
    with suppress(ToolError, TimeoutError):  # it is only a help in typing
        given, instance = await server.request(request.method, asked, call.profile, call.caller)
        values = instance.blank(given["completion"])
    return {"completion": values, "resultType": "complete"}


def _servers(request: Request, kind: str) -> list[Server]:
    return servers(channel_of(request).service, call_for(request).profile, kind)


async def _listed(request: Request, method: str) -> Listing:
    """Each server's items. One that is down, or that has no such list, adds nothing."""
    kind, call = method.partition("/")[0], call_for(request)

    async def of(server: Server) -> Listing:
        await server.wait_for_check()
        if server.is_up and getattr(server.capabilities, kind, True):
            with suppress(ToolError, RequestError, TimeoutError):
                items = await server.list_all(method, call.profile, call.caller)
                return [(server, item) for item in items]
        return []

    lists = await asyncio.gather(*map(of, _servers(request, kind)))
    return [pair for each in lists for pair in each]


async def _server_of(request: Request, uri: str) -> Server | None:
    """The first server that lists the URI or a template for it, or else its scheme."""
    if len(named := _servers(request, "resources")) < 2:
        return next(iter(named), None)
    methods = ("resources/list", "resources/templates/list")
    lists = await asyncio.gather(*(_listed(request, method) for method in methods))
    known = [(s, item.get("uri") or item["uriTemplate"]) for each in lists for s, item in each]
    scheme = uri.partition(":")[0] + ":"
    found = [server for server, pattern in known if _matches(pattern, uri)]
    found += [server for server, pattern in known if pattern.startswith(scheme)]
    return next(iter(found), None)


def _matches(pattern: str, uri: str) -> bool:
    try:
        return pattern == uri or UriTemplate.parse(pattern).match(uri) is not None
    except InvalidUriTemplate:
        return False


async def _prompt_of(request: Request, name: str) -> tuple[Server | None, str]:
    """The prompt's server, and its name there."""
    found = [each for each in _servers(request, "prompts") if name.startswith(each.prefix)]
    if len(found) > 1:
        listed = await _listed(request, "prompts/list")
        found = [server for server, item in listed if server.prefix + item["name"] == name]
    return (found[0], name.removeprefix(found[0].prefix)) if found else (None, name)


async def _request_as_call(
    request: Request, server: Server | None, params: Message, cache_hints: Message
) -> Message:
    """Pass the request on as a call. The log gets its text, and the client the whole."""
    client, method, whole = Client(request), request.method, dict(cache_hints)

    async def send(_: Any, ctx: Context) -> str:
        if server is None:
            kind = method.partition("/")[0]
            raise ToolError("NOT_FOUND", f"No server under this profile's mcp.{kind} has that.")
        given, instance = await server.request(method, params, ctx.profile, ctx.caller, client)
        kept = {k: v for k, v in given.items() if k in ("contents", "messages", "description")}
        whole.update(await off_loop(lambda: blanked(kept, instance.blank)))
        said = [message["content"] for message in whole.get("messages", [])]
        return text_of(whole.get("contents") or said)

    async def work() -> Message:
        seconds = ASK_SECONDS + (server.settings.timeout_seconds if server else 0)
        tool = _CatalogRequest(
            method, Action("", "", {"type": "object"}, dict, send, "read", seconds)
        )
        arguments = {"server": server and server.name, **params}
        call = replace(client.call, tool=tool, arguments=arguments, key=None)
        reply = await channel_of(request).service.pipeline.call(call)
        if reply.ok:
            return {**whole, "resultType": "complete", "_meta": {"toolcrib/call_id": reply.call_id}}
        raise_for_client(reply.result)
        code = reply.result["error"]
        is_callers = code in ("NOT_FOUND", "INVALID_ARGUMENTS")
        number = types.INVALID_PARAMS if is_callers else types.INTERNAL_ERROR
        about = {key: params[key] for key in ["uri"] if key in params}
        raise MCPError(number, reply.result.get("message", code), {"error": code, **about})

    return await client.answer(work)
