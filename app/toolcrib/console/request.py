"""One request to the console: its session, its form with the CSRF check, and its response."""

import asyncio
import hashlib
import hmac
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Annotated, Any, TypeVar
from urllib.parse import quote, unquote, urlencode

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.routing import APIRoute
from markupsafe import Markup
from pydantic import ValidationError
from pydantic_core import Url
from starlette.exceptions import HTTPException

from toolcrib.api.access import SENDER, TheService
from toolcrib.api.decisions import may_reject
from toolcrib.api.operator.requests import Handler, Paging
from toolcrib.api.replies import Json, as_request_error
from toolcrib.auth.identity import OPERATOR, Identity
from toolcrib.console import store
from toolcrib.console.render import base_of, markup, render
from toolcrib.core.errors import RequestError, ToolError, explain
from toolcrib.db.rows import digest
from toolcrib.service import Service

Filter = TypeVar("Filter", bound=Paging)

SESSION = "toolcrib_session"
MAY_LOG_IN = ("operator", "approver", "auditor")
NOTICE = "toolcrib_notice"
FORM_BYTES = 2_000_000
_FORM_WORDS = {
    "missing": "Fill this in",
    "int_parsing": "Enter a whole number",
    "greater_than_equal": "Enter {ge} or more",
    "less_than_equal": "Enter {le} or less",
    "string_too_short": "Fill this in",
    "string_too_long": "Keep it to {max_length} characters",
    "too_long": "Give at most {max_length}",
}
"""In place of pydantic's messages, by the type of error."""


Panel = Callable[["ConsoleRequest"], Awaitable[Markup]]


@dataclass
class Pages:
    """One part of the console: its routes, and what it adds to pages that are shared."""

    router: APIRouter = field(default_factory=lambda: APIRouter(route_class=_PageRoute))
    panels: dict[str, Panel] = field(default_factory=dict)
    """By the place that shows each: `tiles`, `waiting` or `settings`."""
    counts: dict[str, Callable[["ConsoleRequest"], Awaitable[int]]] = field(default_factory=dict)
    """The count beside each page's link, by its name. Approvers see only these pages."""

    def panel(self, place: str) -> Callable[[Panel], Panel]:
        return lambda panel: self.panels.setdefault(place, panel)


@dataclass
class ConsoleRequest:
    request: Request
    service: Service
    operator: Identity
    """An approver or auditor, on the pages that admit one."""
    token: str
    """The CSRF token, derived from the session's cookie."""
    here: str
    """The page that is shown, or that the form leads back to."""
    form: dict[str, str]

    @property
    def is_operator(self) -> bool:
        return self.operator.kind == "operator"

    @property
    def reads_log(self) -> bool:
        return self.operator.kind in ("operator", "auditor")

    def may_reject(self, call: dict[str, Any]) -> bool:
        is_open = call["awaits"] and self.operator.oversees(call["profile"])
        return bool(is_open) and may_reject(self.operator, [*call["awaits"], *call["approved"]])

    @property
    def path(self) -> str:
        """This page's path, relative to the console."""
        return str(self.request.scope["path"]).removeprefix(base_of(self.request))

    @property
    def query(self) -> dict[str, str]:
        return {name: value for name, value in self.request.query_params.items() if value}

    async def show(self, template: str, /, **values: Any) -> Response:
        tone, _, text = unquote(self.request.cookies.get(NOTICE, "")).partition(":")
        notice = text and {"text": text, "good": tone == "good"}
        values = {**self._shared(), "counts": await self.counts(), "notice": notice, **values}
        response = await asyncio.to_thread(render, self.request, template, **values)
        if notice:
            set_cookie(self.request, response, NOTICE, "", 0)
        return response

    def part(self, template: str, /, **values: Any) -> Markup:
        return markup(self.request, template, **self._shared(), **values)

    async def panels(self, place: str) -> list[Markup]:
        every: list[Pages] = self.request.app.state.pages
        return [await each.panels[place](self) for each in every if place in each.panels]

    async def counts(self) -> dict[str, int]:
        every: list[Pages] = self.request.app.state.pages
        return {name: await count(self) for each in every for name, count in each.counts.items()}

    def _shared(self) -> dict[str, Any]:
        profiles = self.service.profiles.entries().items()
        overseen = {k: v for k, v in profiles if self.reads_log or self.operator.oversees(k)}
        return {"console": self, "query": self.query, "profiles": overseen}

    def done(self, notice: str, good: bool = True, to: str | None = None) -> Response:
        """Stay on the form's page, or go on to another, and say there what happened."""
        address = to and base_of(self.request) + to
        response: Response = redirect(self.request, address or self.here)
        if is_scripted := "x-requested-with" in self.request.headers:  # it updates the page itself
            response = Json({"text": notice[:300], "good": good, "to": address})
        if to or not is_scripted:
            text = quote(f"{'good' if good else 'bad'}:{notice[:300]}", errors="replace")
            set_cookie(self.request, response, NOTICE, text, 60)
        return response

    def field(self, name: str) -> str:
        return self.form.get(name, "")

    def filled(self) -> dict[str, str]:
        """The form, less the fields that were left empty."""
        return {name: value for name, value in self.form.items() if value.strip()}

    def filter(self, model: type[Filter], limit: int, **defaults: Any) -> Filter:
        return model.model_validate({"limit": limit, **defaults, **self.query})

    def check_unchanged(self, stored: Any) -> None:
        """Refuse a form that was filled in from an earlier value, which it would bring back."""
        if self.field("version") != digest(stored):
            problem = "This was changed or removed meanwhile. Copy what you typed, and reload."
            raise RequestError(409, "CONFLICT", problem)


def invalid(field: str, problem: str) -> RequestError:
    """An error that the form shows under this field's label."""
    return RequestError(422, "INVALID_ARGUMENTS", f"{field}: {problem}")


async def _request(request: Request, service: TheService) -> ConsoleRequest:
    cookie = request.cookies.get(SESSION, "")
    operator = OPERATOR if service.no_auth else await _session_identity(service, cookie)
    token = hashlib.sha256(f"form:{cookie}".encode()).hexdigest()
    if request.method != "POST":
        return ConsoleRequest(request, service, operator, token, _address(request), {})
    request.scope[SENDER] = operator.id
    form = await form_of(request)
    if not hmac.compare_digest(form.pop("token", "").encode(errors="replace"), token.encode()):
        raise RequestError(403, "FORBIDDEN", "This form is out of date. Reload the page.")
    return ConsoleRequest(request, service, operator, token, form.pop("back", ""), form)


AnyonesRequest = Annotated[ConsoleRequest, Depends(_request)]


def _only(*kinds: str) -> Any:
    async def admit(console: AnyonesRequest) -> ConsoleRequest:
        if (kind := console.operator.kind) not in kinds:
            opens = "Approvals and Inbox" if kind == "approver" else "Calls and Audit"
            raise RequestError(403, "FORBIDDEN", f"An {kind}'s key opens {opens} only.")
        return console

    return Depends(admit)


TheOperatorsRequest = Annotated[ConsoleRequest, _only("operator")]
TheAuditorsRequest = Annotated[ConsoleRequest, _only("operator", "auditor")]
TheApproversRequest = Annotated[ConsoleRequest, _only("operator", "approver")]
"""For a page that keeps to the profiles which `console.operator` oversees."""


async def _session_identity(service: Service, cookie: str) -> Identity:
    key = await service.db.read(store.session_key, cookie)
    if key and (identity := await service.keyring.holder(key)) and identity.kind in MAY_LOG_IN:
        return identity
    raise RequestError(401, "UNAUTHORIZED", "Your session has ended. Log in again.")


async def form_of(request: Request, max_bytes: int = FORM_BYTES) -> dict[str, str]:
    """A form's fields. `request.form()` would decode long ones on the event loop."""
    # This also guards the login form, which has no session to make a token from.
    if request.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none"):
        raise RequestError(403, "FORBIDDEN", "This form was sent from another site.")
    if request.headers.get("content-type", "").startswith("multipart/"):  # as from `curl -F`
        async with request.form(max_files=0, max_fields=10, max_part_size=8192) as form:
            return {name: str(value) for name, value in form.items()}
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            raise RequestError(413, "TOO_LARGE", "This form is too large.")
    # A form is written as a URL's query is, and this parser is 15 times as fast as `parse_qsl`.
    fields = Url(f"form:?{body.decode(errors='replace').replace('#', '%23')}").query_params()
    return {name: value.replace("\r\n", "\n") for name, value in fields}


def _address(request: Request) -> str:
    query = urlencode(request.query_params.multi_items())
    return quote(request.scope["path"]) + (f"?{query}" if query else "")


def redirect(request: Request, address: str) -> Response:
    """Redirect to an address in the console. Any other leads to its home page."""
    base = base_of(request)
    inside = address.startswith((f"{base}/", f"{base}?"))
    return RedirectResponse(address if inside else base, HTTPStatus.SEE_OTHER)


def set_cookie(request: Request, response: Response, name: str, value: str, seconds: int) -> None:
    secure = request.url.scheme == "https" or request.headers.get("origin", "")[:6] == "https:"
    response.set_cookie(name, value, seconds, path=base_of(request), secure=secure, httponly=True)


class _PageRoute(APIRoute):
    """Renders errors as HTML, and sends a visitor with no session to the login."""

    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()

        async def page(request: Request) -> Response:
            try:
                return await handle(request)
            except ValidationError as error:
                fault = RequestError(422, "INVALID_ARGUMENTS", explain(error, _FORM_WORDS))
            except RequestValidationError as error:
                first = error.errors()[0]
                fault = invalid(f"This address has a wrong {first['loc'][-1]}", f"{first['msg']}.")
            except (RequestError, ToolError, HTTPException) as error:
                fault = as_request_error(error)
            if fault.status == HTTPStatus.UNAUTHORIZED and request.method == "GET":
                after = urlencode({"next": _address(request)})
                return redirect(request, f"{base_of(request)}/login?{after}")
            title = HTTPStatus(fault.status).phrase
            return render(request, "error", fault.status, title=title, problem=str(fault))

        return page
