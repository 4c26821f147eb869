"""OAuth clients: their redirect URIs, and their metadata documents."""

import asyncio
import json

from mcp.shared.auth import InvalidRedirectUriError, OAuthClientInformationFull
from pydantic import AnyUrl, BaseModel, ValidationError

from toolcrib.auth.settings import LOOPBACK
from toolcrib.core.errors import RequestError, ToolError, explain
from toolcrib.core.settings import SettingsFile
from toolcrib.net.addresses import AddressGuard
from toolcrib.net.fetch import fetch

DOCUMENT_BYTES = 65_536
DOCUMENT_SECONDS = 5


class Client(OAuthClientInformationFull):
    def validate_redirect_uri(self, redirect_uri: AnyUrl | None) -> AnyUrl:
        uri = redirect_uri or super().validate_redirect_uri(None)
        if not any(_matches(uri, registered) for registered in self.redirect_uris or []):
            raise InvalidRedirectUriError("The client has not registered this redirect_uri.")
        if not is_safe_redirect(uri):
            raise InvalidRedirectUriError("A redirect_uri must be HTTPS, or on loopback.")
        return uri


def is_safe_redirect(uri: AnyUrl) -> bool:
    has_extras = uri.fragment is not None or uri.username or uri.password
    return not has_extras and (uri.scheme == "https" or is_local(uri))


def is_local(uri: AnyUrl) -> bool:
    return uri.scheme == "http" and (uri.host or "").strip("[]") in LOOPBACK


def _matches(uri: AnyUrl, registered: AnyUrl) -> bool:
    """Exactly, but on loopback with any port: a desktop client takes a free one (RFC 8252, 7.3)."""
    given, known = ((u.scheme, u.host, u.path or "/", u.query) for u in (uri, registered))
    return given == known and (is_local(registered) or uri.port == registered.port)


def names_document(client_id: str) -> bool:
    return client_id.startswith("https://")


class _Guard(BaseModel):
    allow_private_hosts: list[str] = []


async def from_document(url: str, settings: SettingsFile) -> Client:
    """The client whose id is the URL of its metadata. Anyone can name a URL, hence the guard."""
    allowed = settings.section(_Guard, "tool_config", "web_search").allow_private_hosts
    try:
        async with asyncio.timeout(DOCUMENT_SECONDS):
            download = await fetch(
                url, AddressGuard(allow_private_hosts=allowed), max_bytes=DOCUMENT_BYTES
            )
        if download.url != url:
            raise _unusable("It must be served at that very URL, with no redirect.")
        document = json.loads(download.body)
        client = Client.model_validate(document)
    except TimeoutError:
        raise _unusable(f"It did not come within {DOCUMENT_SECONDS} s.") from None
    except ToolError as error:
        raise _unusable(str(error)) from None
    except ValidationError as error:
        raise _unusable(explain(error)) from None
    except (ValueError, RecursionError):
        raise _unusable("It is not JSON.") from None
    if client.client_id != url:
        raise _unusable("Its client_id is not its own URL.")
    others = document.get("token_endpoint_auth_methods_supported")
    if client.token_endpoint_auth_method not in (None, "none") and not (
        isinstance(others, list) and "none" in others
    ):
        raise _unusable('It must allow the token_endpoint_auth_method "none".')
    return client


def _unusable(why: str) -> RequestError:
    return RequestError(400, "BAD_REQUEST", f"The client's metadata document is unusable. {why}")
