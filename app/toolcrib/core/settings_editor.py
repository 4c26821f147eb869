"""Changing the settings file: what is saved is valid, and no secret is lost or shown."""

import asyncio
import copy
import re
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter, ValidationError

from toolcrib.core.errors import RequestError, Unavailable, explain
from toolcrib.core.jsontext import as_text
from toolcrib.core.secrets import BLANK, is_secret_name, redact
from toolcrib.core.settings import MOUNTS, Settings, SettingsFile
from toolcrib.core.variables import UnsetVariable, expand

Data = dict[str, Any]

# For these keys null is a value, and does not remove the key.
_NULLABLE = {"embedding_model"}
# All under these keys of a mounted server is hidden.
_SECRET_BLOCKS = ("env", "headers", "args")
# Clients are told these addresses. Any other may hold a secret anywhere but in its host.
_PUBLIC_URLS = ("public_url", "issuer", "audience")
_URL = re.compile(r"(?P<scheme>\b\w+://)(?P<login>[^/?#\s]*@)?(?P<host>[^/?#\s]*)(?P<rest>\S*)")


async def save(file: SettingsFile, change: Callable[[Data], None]) -> Data:
    """Let `change` edit the data. Returns what has changed, as a merge patch with no secrets."""
    changed: Data = {}

    def checked(draft: Settings) -> None:
        before, unknown = copy.deepcopy(draft.data), list(draft.unknown_keys())
        change(draft.data)
        # Only what changed: a fault elsewhere must not stand in the way of a repair.
        for key in draft.unknown_keys():
            if key not in unknown and not key.only_warns:
                raise invalid(key.problem)
        for where, model in draft.parts().items():
            if (part := under(draft.data, where)) != under(before, where):
                place = f"In {'.'.join(where)}, "
                valid(model, {} if part is None else part, place, fill=where[0] not in MOUNTS)
        changed.update(mask(_difference(before, draft.data)))

    try:
        await asyncio.to_thread(file.update, checked)
    except OSError as error:
        problem = f"Nothing was saved: {error.strerror}."
        raise Unavailable(f"{problem} Let the service write to config/.") from None
    return changed


def _difference(before: Any, after: Any) -> Any:
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return after
    keys = (key for key in before | after if before.get(key) != after.get(key))
    return {key: _difference(before.get(key), after.get(key)) for key in keys}


def merge(data: Data, patch: Data) -> None:
    """JSON Merge Patch (RFC 7396)."""
    for key, value in patch.items():
        if isinstance(value, dict):
            if not isinstance(data.get(key), dict):
                data[key] = {}
            merge(data[key], value)
        elif value is not None or key in _NULLABLE:
            data[key] = value
        elif data.get(key) is not None:
            del data[key]


def under(data: Any, where: tuple[str, ...]) -> Any:
    for key in where:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def valid(model: Any, value: Any, place: str, *, fill: bool = False) -> Any:
    try:
        return TypeAdapter(model).validate_python(expand(value) if fill else value)
    except UnsetVariable as error:
        raise invalid(f"{place}{error}.") from None
    except ValidationError as error:
        raise invalid(place + explain(error)) from None


def invalid(message: str) -> RequestError:
    return RequestError(422, "INVALID_ARGUMENTS", message)


def mask(value: Any, key: str = "", secret: bool = False) -> Any:
    """Settings as they may be shown: each secret, and all of a URL but its host, is blanked."""
    if not (key == "auth" and isinstance(value, dict) and "issuers" in value):
        secret = secret or key in _SECRET_BLOCKS or is_secret_name(key)
    if isinstance(value, dict):
        return {name: mask(item, name, secret) for name, item in value.items()}
    if isinstance(value, list):
        return [mask(item, key, secret) for item in value]
    if value is None or value == "" or isinstance(value, bool):
        return value
    # People put the password itself where its variable's name belongs.
    if secret or (key == "password_env" and not re.fullmatch("[A-Z_][A-Z0-9_]*", str(value))):
        return BLANK
    if not isinstance(value, str) or key in _PUBLIC_URLS:
        return redact(value)
    if key.lower().endswith("url") and not _URL.fullmatch(value.strip()):
        return BLANK
    return redact(_URL.sub(_host_only, value))


def _host_only(url: re.Match[str]) -> str:
    if "@" in url["rest"]:  # a password with a slash in it, which would pass for the host
        return url["scheme"] + BLANK
    login = f"{BLANK}@" if url["login"] else ""
    rest = f"/{BLANK}" if url["rest"].strip("/") else url["rest"]
    return url["scheme"] + login + url["host"] + rest


def unmask(given: Any, stored: Any, *, filled: bool = False) -> Any:
    """`given`, with the stored value wherever it repeats what was shown of that value.

    `filled` says that it was shown with its variables filled in.
    """
    return _unmask(given, stored, mask(expand(stored, strict=False) if filled else stored), [])


def _unmask(given: Any, stored: Any, shown: Any, where: list[str]) -> Any:
    if shown in (given, as_text(given)):  # a variable's text may have been shown as a number
        return stored
    if isinstance(given, dict):
        stored, shown = (each if isinstance(each, dict) else {} for each in (stored, shown))
        return {k: _unmask(v, stored.get(k), shown.get(k), [*where, k]) for k, v in given.items()}
    if isinstance(given, list):
        # By id and never by place, or one account could get another's password.
        stored, shown = _by_id(stored), _by_id(shown)
        return [
            _unmask(item, stored.get(_id(item)), shown.get(_id(item)), [*where, str(place)])
            for place, item in enumerate(given)
        ]
    if isinstance(given, str) and BLANK in given:
        raise invalid(f"{'.'.join(where)[:200]}: no stored value fits {BLANK}. Give the real one.")
    return given


def _id(item: Any) -> str | None:
    return str(item["id"]) if isinstance(item, dict) and "id" in item else None


def _by_id(items: Any) -> dict[str | None, Any]:
    return {_id(item): item for item in items if _id(item)} if isinstance(items, list) else {}
