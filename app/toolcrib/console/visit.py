"""One request for a page: who asks, whether its form is really theirs, and the answer."""

import hashlib
import hmac
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated, Any, TypeVar
from urllib.parse import quote, unquote, urlencode

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.routing import APIRoute
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from toolcrib.api.access import TheService
from toolcrib.api.operator.requests import Handler, Paging
from toolcrib.api.replies import as_request_error
from toolcrib.auth import sessions
from toolcrib.auth.keyring import OPERATOR, Identity
from toolcrib.console import store as overview
from toolcrib.console.render import base_of, render
from toolcrib.core.errors import RequestError, ToolError, explain
from toolcrib.service import Service

Filter = TypeVar("Filter", bound=Paging)

SESSION = "toolcrib_session"
NOTICE = "toolcrib_notice"


@dataclass
class Visit:
    request: Request
    service: Service
    operator: Identity
    token: str
    """What a form must carry. Another site cannot read the cookie that it is made from."""
    here: str
    """The page that is shown, or that the form was on."""
    form: dict[str, str]

    async def show(self, template: str, /, **values: Any) -> Response:
        tone, _, notice = unquote(self.request.cookies.get(NOTICE, "")).partition(":")
        response = render(
            self.request,
            template,
            visit=self,
            query=dict(self.request.query_params),
            profiles=self.service.profiles.entries(),
            pulse=await self.service.db.read(overview.pulse),
            notice=notice and {"text": notice, "good": tone == "good"},
            **values,
        )
        if notice:
            set_cookie(self.request, response, NOTICE, "", 0)
        return response

    def done(self, notice: str, good: bool = True, to: str | None = None) -> Response:
        """Go back to the form's page, or on to another, and say there what happened."""
        response = redirect(self.request, base_of(self.request) + to if to else self.here)
        text = quote(f"{'good' if good else 'bad'}:{notice[:300]}", errors="replace")
        set_cookie(self.request, response, NOTICE, text, 60)
        return response

    def field(self, name: str) -> str:
        return self.form.get(name, "")

    def filter(self, model: type[Filter], limit: int) -> Filter:
        return model.model_validate({"limit": limit, **self.request.query_params})


async def _visit(request: Request, service: TheService) -> Visit:
    cookie = request.cookies.get(SESSION, "")
    operator = OPERATOR if service.no_auth else await _holder(service, cookie)
    token = hashlib.sha256(f"form:{cookie}".encode()).hexdigest()
    form, here = {}, _address(request)
    if request.method == "POST":
        form = await form_of(request)
        here = form.pop("back", "")
        if not hmac.compare_digest(form.pop("token", "").encode(errors="replace"), token.encode()):
            raise RequestError(403, "FORBIDDEN", "This form is out of date. Reload the page.")
    return Visit(request, service, operator, token, here, form)


TheVisit = Annotated[Visit, Depends(_visit)]


async def _holder(service: Service, cookie: str) -> Identity:
    key = await service.db.read(sessions.key_of, cookie)
    if key and (identity := await service.keyring.holder(key)):
        return identity
    raise RequestError(401, "UNAUTHORIZED", "Your session has ended. Log in again.")


async def form_of(request: Request) -> dict[str, str]:
    # This also guards the login form, which has no session to make a token from.
    if request.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none"):
        raise RequestError(403, "FORBIDDEN", "This form was sent from another site.")
    async with request.form(max_files=0) as form:
        return {name: str(value).replace("\r\n", "\n") for name, value in form.items()}


def _address(request: Request) -> str:
    query = urlencode(request.query_params.multi_items())
    return quote(request.scope["path"]) + (f"?{query}" if query else "")


def redirect(request: Request, address: str) -> Response:
    """Never out of the console, whatever a form or a link asks for."""
    base = base_of(request)
    inside = address.startswith((f"{base}/", f"{base}?"))
    return RedirectResponse(address if inside else base, HTTPStatus.SEE_OTHER)


def set_cookie(request: Request, response: Response, name: str, value: str, seconds: int) -> None:
    secure = request.url.scheme == "https" or request.headers.get("origin", "")[:6] == "https:"
    response.set_cookie(name, value, seconds, path=base_of(request), secure=secure, httponly=True)


class _PageRoute(APIRoute):
    """A failure is a page too."""

    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()

        async def page(request: Request) -> Response:
            try:
                return await handle(request)
            except ValidationError as error:
                fault = RequestError(422, "INVALID_ARGUMENTS", explain(error))
            except (RequestError, ToolError, RequestValidationError, HTTPException) as error:
                fault = as_request_error(error)
            if fault.status == HTTPStatus.UNAUTHORIZED and request.method == "GET":
                after = urlencode({"next": _address(request)})
                return redirect(request, f"{base_of(request)}/login?{after}")
            title = HTTPStatus(fault.status).phrase
            return render(request, "error", fault.status, title=title, problem=str(fault))

        return page


def page_router() -> APIRouter:
    return APIRouter(route_class=_PageRoute)
