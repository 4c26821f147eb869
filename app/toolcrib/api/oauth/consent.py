"""The consent page. A person consents by showing a key, and never by a cookie. Slow to import."""

import re
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Template
from mcp.server.auth.handlers.authorize import AuthorizationRequest
from mcp.server.auth.provider import AuthorizationParams
from mcp.shared.auth import InvalidRedirectUriError
from pydantic import AnyUrl, ValidationError

from toolcrib.api.oauth import clients, resources
from toolcrib.api.oauth.clients import Client
from toolcrib.api.oauth.provider import Consent, Provider
from toolcrib.auth import keys
from toolcrib.core.errors import RequestError, explain
from toolcrib.core.jsontext import as_text
from toolcrib.service import Service

_PAGE = Template(Path(__file__).with_name("consent.html").read_text("utf-8"), autoescape=True)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; "
    "frame-ancestors 'none'; base-uri 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Frame-Options": "DENY",
}


async def answer(request: Request, service: Service, provider: Provider) -> Response:
    """Show or take the consent form. A fault gets a page, as a redirect would be an open one."""
    try:
        client, params = await _asked(request, service, provider)
        profile = _profile(params.resource, provider.issuer)
    except RequestError as error:
        return _page(error.status, problem=str(error))
    form_page = partial(
        _page,
        client=(client.client_name or "An unnamed application")[:80],
        publisher=AnyUrl(client.client_id).host if clients.names_document(client.client_id) else "",
        profile=profile,
        host=params.redirect_uri.host,
        is_local=clients.is_local(params.redirect_uri),
    )
    if request.method == "GET":
        return form_page(200)
    form = await request.form(max_files=0)
    if "deny" in form:
        return _redirect(provider.redirect(params, error="access_denied"))
    try:
        provider.consent = await _consent(service, str(form.get("key", "")), profile)
    except RequestError as error:
        return form_page(error.status, problem=str(error))
    return _redirect(await provider.authorize(client, params))


async def _asked(
    request: Request, service: Service, provider: Provider
) -> tuple[Client, AuthorizationParams]:
    """The client and its request. They are in the query, also when the form is posted."""
    try:
        asked = AuthorizationRequest.model_validate(request.query_params)
        if not re.fullmatch(r"[\w-]{43}", asked.code_challenge, re.ASCII):
            raise _bad("Its code_challenge must be a SHA-256 hash in base64url, as S256 has it.")
        if clients.names_document(asked.client_id):
            client = await clients.from_document(asked.client_id, service.settings)
        elif registered := await provider.get_client(asked.client_id):
            client = registered
        else:
            raise _bad("Its client_id is unknown. Remove this server there, and add it again.")
        return client, AuthorizationParams(
            state=asked.state,
            # Rights come from the profile, so scopes are accepted and mean nothing.
            scopes=(asked.scope or "").split(),
            code_challenge=asked.code_challenge,
            redirect_uri=client.validate_redirect_uri(asked.redirect_uri),
            redirect_uri_provided_explicitly=asked.redirect_uri is not None,
            resource=asked.resource,
        )
    except ValidationError as error:
        raise _bad(explain(error)) from None
    except InvalidRedirectUriError as error:
        raise _bad(error.message) from None


def _profile(resource: str | None, issuer: str) -> str | None:
    """None for an older client that names no resource. The key then says which profile."""
    profile = resources.profile_named(resource, issuer) if resource else None
    if resource and profile is None:
        raise _bad(f"Its resource must be {issuer}/profiles/PROFILE/mcp.")
    return profile


async def _consent(service: Service, key: str, profile: str | None) -> Consent:
    digest = keys.hashed(key.strip())
    holder = await service.keyring.holder(digest)
    if holder is None or holder.kind == "oauth":
        raise RequestError(401, "UNAUTHORIZED", "This key is unknown, expired or revoked.")
    if profile is None and holder.kind in ("profile", "user"):
        profile = holder.name
    if profile is None or not holder.reaches(profile):
        message = f"This is {holder.kind} key '{holder.name}'. Give a key of the profile."
        raise RequestError(403, "FORBIDDEN", message)
    if service.profiles.get(profile).per_user and holder.user is None:
        message = "This profile keeps each user's data apart, so it needs a user's own key."
        raise RequestError(403, "FORBIDDEN", message)
    return Consent(profile, holder.user, digest)


def _bad(why: str) -> RequestError:
    return RequestError(400, "BAD_REQUEST", f"The application's request is faulty. {why}")


def _page(status: int, **values: Any) -> Response:
    return HTMLResponse(as_text(_PAGE.render(values)), status, _HEADERS)


def _redirect(url: str) -> Response:
    return RedirectResponse(url, 303, _HEADERS)
