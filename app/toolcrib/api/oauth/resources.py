"""Each profile's MCP route as an OAuth protected resource (RFC 9728)."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from fastapi import Request

from toolcrib.auth.settings import Auth, public_url
from toolcrib.core.errors import ConfigError
from toolcrib.core.settings import SettingsFile

WELL_KNOWN = "/.well-known/oauth-protected-resource"
_MCP_ROUTE = re.compile("/profiles/([a-z0-9_-]+)/mcp/?")


def profile_at(path: str) -> str | None:
    """The profile whose MCP route has this path within the application."""
    match = _MCP_ROUTE.fullmatch(path)
    return match[1] if match else None


def mcp_profile(request: Request) -> str | None:
    """The profile whose MCP route this request is for, if it is for one."""
    return profile_at(request.scope["path"].removeprefix(request.scope.get("root_path", "")))


def profile_named(resource: str, base: str) -> str | None:
    """The profile that a client's `resource` parameter names, if that is one of ours."""
    with suppress(ValueError):
        given, ours = urlsplit(resource), urlsplit(base)
        same_origin = (given.scheme, given.netloc.lower()) == (ours.scheme, ours.netloc)
        if same_origin and given.path.startswith(ours.path):
            return profile_at(given.path.removeprefix(ours.path))
    return None


def base_url(request: Request, settings: SettingsFile) -> str:
    root = request.scope.get("root_path", "")
    return public_url(settings) or f"{request.url.scheme}://{request.url.netloc}{root}"


def metadata(request: Request, settings: SettingsFile, profile: str) -> dict[str, Any] | None:
    """None if no server gives tokens for the profile. It does not tell whether that exists."""
    issuers = [each for each in settings.section(Auth, "auth").issuers if profile in each.profiles]
    servers = [public_url(settings), *(each.issuer for each in issuers)]
    if not (urls := [url for url in dict.fromkeys(servers) if url and url.startswith("http")]):
        return None
    scopes = list(dict.fromkeys(scope for each in issuers for scope in each.scopes))
    return {
        "resource": f"{base_url(request, settings)}/profiles/{profile}/mcp",
        "resource_name": f"Toolcrib: {profile}",
        "authorization_servers": urls,
        "bearer_methods_supported": ["header"],
        **({"scopes_supported": scopes} if scopes else {}),
    }


def challenge(request: Request, settings: SettingsFile, status: int) -> dict[str, str]:
    """The header of a 401 or 403 that tells an MCP client where to log in."""
    with suppress(ConfigError):
        if (profile := mcp_profile(request)) and (found := metadata(request, settings, profile)):
            # Under our own path, since a proxy may pass on nothing from the host's root.
            url = f"{base_url(request, settings)}{WELL_KNOWN}/profiles/{profile}/mcp"
            error = "invalid_token" if status == 401 else "insufficient_scope"
            fields = {"error": "authorization" in request.headers and error}
            fields |= {
                "resource_metadata": url,
                "scope": " ".join(found.get("scopes_supported", ())),
            }
            given = (f'{name}="{value}"' for name, value in fields.items() if value)
            return {"WWW-Authenticate": f"Bearer {', '.join(given)}"}
    return {}
