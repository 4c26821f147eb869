"""Settings with their secrets hidden, and the way back for a client that returns them so."""

import re
from typing import Any

from toolcrib.core.errors import RequestError
from toolcrib.core.secrets import BLANK, is_secret_name, redact

# All under these keys of a mounted server is hidden.
_SECRET_BLOCKS = ("env", "headers", "args")
# Whoever has the whole of such a URL can use it.
_SECRET_PATH_KEY = re.compile(r"(?i)webhook|^(server|http)?url$")
_URL = re.compile(
    r"(?P<scheme>[a-zA-Z][\w+.-]{0,30}://)(?P<login>\S*@)?(?P<host>[^/?#\s]*)(?P<rest>\S*)"
)


def mask(value: Any, key: str = "", secret: bool = False) -> Any:
    if not (key == "auth" and isinstance(value, dict) and "issuers" in value):
        secret = secret or key in _SECRET_BLOCKS or is_secret_name(key, or_key=True)
    if isinstance(value, dict):
        return {name: mask(item, name, secret) for name, item in value.items()}
    if isinstance(value, list):
        return [mask(item, key, secret) for item in value]
    if value is None or value == "" or isinstance(value, bool):
        return value
    # People put the password itself where its variable's name belongs.
    if secret or (key == "password_env" and not re.fullmatch("[A-Z_][A-Z0-9_]*", str(value))):
        return BLANK
    if not isinstance(value, str):
        return value
    is_capability = bool(_SECRET_PATH_KEY.search(key))
    url = _URL.fullmatch(value.strip())
    if is_capability and (url is None or url["login"]):
        return BLANK
    return redact(_mask_url(url, is_capability) if url else value)


def _mask_url(url: re.Match[str], path_too: bool) -> str:
    path, query, _ = url["rest"].partition("?")
    rest = f"{path}?{BLANK}" if query else path
    if path_too and rest.strip("/"):
        rest = f"/{BLANK}"
    return f"{url['scheme']}{f'{BLANK}@' if url['login'] else ''}{url['host']}{rest}"


def unmask(given: Any, stored: Any) -> Any:
    """`given`, with the stored value wherever it repeats that value's mask."""
    return _unmask(given, stored, mask(stored), [])


def _unmask(given: Any, stored: Any, shown: Any, where: list[str]) -> Any:
    if given == shown and BLANK in str(given):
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
        message = f"{'.'.join(where)[:200]}: no stored value fits {BLANK} here. Give the real one."
        raise RequestError(422, "INVALID_ARGUMENTS", message)
    return given


def _id(item: Any) -> str | None:
    return str(item["id"]) if isinstance(item, dict) and "id" in item else None


def _by_id(items: Any) -> dict[str | None, Any]:
    return {_id(item): item for item in items if _id(item)} if isinstance(items, list) else {}
