"""The pages on which a user logs in to a mount. Slow to import.

The link names no user. Whoever opens it shows their own key, and a cookie ties the rest of the
login to that browser. So a link that is passed on never gives its sender another's account.
"""

import secrets
from urllib.parse import quote, unquote, urlsplit

from fastapi import Request, Response

from toolcrib.api.access import identity_of
from toolcrib.api.oauth.server import page, redirect
from toolcrib.api.replies import as_request_error
from toolcrib.auth import audit
from toolcrib.auth.identity import Identity
from toolcrib.core.caller import Caller
from toolcrib.core.errors import RequestError, ToolError
from toolcrib.service import Service
from toolcrib.sources import login
from toolcrib.sources.mounts import Mounts
from toolcrib.sources.settings import MountSettings

COOKIE = "toolcrib_login"
SECONDS = 1800


async def answer(request: Request, service: Service, name: str) -> Response:
    mounts = service.part(Mounts)
    settings = entry.settings if (entry := mounts.entries().get(name)) else None
    if not (isinstance(settings, MountSettings) and settings.oauth.per_user):
        return page(404, problem="There is no such service to log in to.")
    link = mounts.credentials.login_page(name)
    callback = f"{link}/callback"
    form = {"mount": name, "action": link, "host_vouches": bool(request.app.state.authenticate)}
    try:
        if request.method == "POST":
            user = await _user(request, service, name)
            return await _start(service, name, settings, user, callback)
        if not request.scope["path"].endswith(f"/logins/{name}/callback"):
            return page(200, **form)
        session, _, user = unquote(request.cookies.get(COOKIE, "")).partition(":")
        if not (session and user):
            raise RequestError(403, "FORBIDDEN", "This login was not begun in this browser.")
        url = f"{callback}?{request.url.query}"
        await login.finish(service.vault, name, settings, Caller("", user), url, session)
    except (RequestError, ToolError) as error:
        return page(as_request_error(error).status, problem=str(error), **form)
    await service.db.write(audit.record, Identity("user", "", user=user), "connection.made", name)
    return page(200, connected=name)


async def _user(request: Request, service: Service, name: str) -> str:
    """The user whose key or token is in the form, or for whom the host application vouches."""
    # Else another site could post its own user's key from a visitor's browser.
    if request.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none"):
        raise RequestError(403, "FORBIDDEN", "This form was sent from another site.")
    key = str((await request.form(max_files=0)).get("key", "")).strip()
    holder = await (service.keyring.identify(f"Bearer {key}") if key else identity_of(request))
    if holder.kind != "user" or holder.user is None:
        raise RequestError(403, "FORBIDDEN", "Give your own key: one that was made for one user.")
    used_by = service.part(Mounts).used_by
    if not any(name in used_by(service.profiles.get(each)) for each in holder.profiles or ()):
        raise RequestError(403, "FORBIDDEN", f"This key's profile has no tool of '{name}'.")
    return holder.user


async def _start(
    service: Service, name: str, settings: MountSettings, user: str, callback: str
) -> Response:
    session = secrets.token_urlsafe(32)
    with login.explained(name, settings):
        auth = login.login_of(service.vault, name, settings, Caller("", user))
        started = await auth.start_authorization(session_id=session, redirect_uri=callback)
    response, (scheme, _, path, *_) = redirect(started.url), urlsplit(callback)
    value = quote(f"{session}:{user}", safe="")
    response.set_cookie(COOKIE, value, SECONDS, path=path, secure=scheme == "https", httponly=True)
    return response
