"""One operation of an API, as a tool."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import httpx
from opentelemetry import propagate

from toolcrib.calls.sizes import off_loop
from toolcrib.core.errors import ToolError
from toolcrib.core.placeholders import fill_headers
from toolcrib.core.profile import Profile
from toolcrib.sources.mount import MountedTool
from toolcrib.sources.openapi.operations import VARIABLE, Operation
from toolcrib.sources.openapi.reply import read_body, result_of
from toolcrib.sources.openapi.request import build_request, path_of
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.schema import Schema
from toolcrib.toolkit.tool import Action

if TYPE_CHECKING:
    from toolcrib.sources.openapi.api import Api

REPLY_BYTES = 20 * 1024 * 1024
HEADERS = {"User-Agent": "Toolcrib", "Accept": "application/json, */*;q=0.8"}


class OperationTool(MountedTool):
    mount: "Api"

    def __init__(
        self, name: str, api: "Api", operation: Operation, siblings: Sequence[Operation]
    ) -> None:
        super().__init__(
            name,
            api.settings.describe(operation.description),
            operation.schema,
            self._send,
            effect="read" if operation.method == "GET" else "external",
            timeout=api.settings.timeout_seconds,
            destructive=operation.method not in ("GET", "HEAD", "OPTIONS"),
        )
        self._operation = operation
        self._siblings = siblings
        self.mount = api

    def _standard_schema(self) -> Schema:
        return self.schema  # converted once for all of the document's operations

    def validate(self, chosen: Action, arguments: dict[str, Any]) -> Any:
        """Also refuse, before any approval is asked, what could not be sent."""
        checked = super().validate(chosen, arguments)
        operation = self._operation
        fields = {name: at for name, at in operation.places.items() if at.part == "body"}
        missing = [name for name, at in fields.items() if at.required and name not in checked]
        if missing and fields.keys() & checked.keys():
            raise invalid(f"'{missing[0]}' is required once any field of the body is given.")
        build_request(operation, checked, {})
        # As a server sees it that decodes %2F before it routes.
        path = unquote(path_of(operation, checked)).rstrip("/")
        for other in self._siblings if "{" in operation.path else ():
            if _routes_to(other, operation, path):
                raise invalid(f"These arguments lead to another operation: {other.path}.")
        return checked

    def screen(self, args: Any, profile: Profile) -> None:
        """Where a name is in two places, fixing `id` must not leave `body_id` free."""
        fixed = profile.fixed_arguments(self.name)
        for name, place in self._operation.places.items():
            is_twin = place.name in fixed and place.style != "filename"
            if is_twin and name in args and args[name] != args.get(place.name):
                message = f"This profile fixes '{place.name}'. Leave '{name}' out."
                raise ToolError("PERMISSION_DENIED", message)

    async def _send(self, arguments: dict[str, Any], ctx: Context) -> Any:
        headers = self._headers(ctx)
        request = await off_loop(lambda: build_request(self._operation, arguments, headers))
        try:
            response = await self.mount.client.send(request, stream=True)
            try:
                body = await read_body(response, REPLY_BYTES)
            finally:
                await response.aclose()
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = self.mount.settings.without_values(str(error) or type(error).__name__)
            if self._operation.method == "GET" or isinstance(error, httpx.ConnectError):
                raise ToolError("UNAVAILABLE", f"The API did not answer: {cause}") from None
            message = f"The request was sent and may have taken effect, but it broke off: {cause}"
            raise ToolError("OUTCOME_UNKNOWN", message) from None
        settings, limit = self.mount.settings, ctx.profile.max_json_values
        return await off_loop(lambda: result_of(response, body, self._operation, settings, limit))

    def _headers(self, ctx: Context) -> Mapping[str, str]:
        headers = httpx.Headers(HEADERS)
        headers.update(fill_headers(self.mount.settings.headers, ctx.caller))
        if self._operation.method != "GET":
            headers["Idempotency-Key"] = ctx.call_id
        propagate.inject(headers)
        return headers


def _routes_to(other: Operation, meant: Operation, path: str) -> bool:
    """Whether a server could prefer the other operation for this path, as with `/items/all`."""
    template = other.path.rstrip("/")
    if other.method != meant.method or template.count("/") != path.count("/"):
        return False
    literals = VARIABLE.split(template)[::2]
    return (
        len("".join(literals)) > len(VARIABLE.sub("", meant.path.rstrip("/")))
        and all(literal in path for literal in literals)
        and bool(re.fullmatch("[^/]+".join(map(re.escape, literals)), path))
    )
