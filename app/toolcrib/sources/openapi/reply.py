"""Turns an API's response into a result, a file or an error, without the API's secrets."""

import mimetypes
import re
from email.message import EmailMessage
from pathlib import PureWindowsPath
from typing import Any

import httpx

from toolcrib.core import jsontext
from toolcrib.core.errors import ToolError
from toolcrib.core.files import decode
from toolcrib.core.limits import fit
from toolcrib.sources.credentials import Access
from toolcrib.sources.mount import scaled
from toolcrib.sources.openapi.operations import Operation, is_json
from toolcrib.toolkit.result import File

ERROR_CHARS = 4000

_CODES = {
    **dict.fromkeys((400, 413, 415, 422), "INVALID_ARGUMENTS"),
    **dict.fromkeys((401, 403), "PERMISSION_DENIED"),
    **dict.fromkeys((404, 410), "NOT_FOUND"),
    **dict.fromkeys((409, 412), "CONFLICT"),
}
_TELLING = re.compile(
    r"^link$|^content-range$|location$|\b(total|next|cursor|continuation|pages?)\b"
)
_NOISE = re.compile(r"cookie|auth|rate-?limit|request-id|^content-(type|length|location)$|^cache-")
"""Credentials, and what documents declare on every reply although it says nothing of the call."""
_TEXT_ENDINGS = ("/xml", "+xml", "yaml", "ndjson", "/javascript", "x-www-form-urlencoded")


async def read_body(response: httpx.Response, most_bytes: int) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > most_bytes:
            message = f"The API's answer is over {most_bytes >> 20} MB. Ask for less."
            raise ToolError("TOO_LARGE", message, status=response.status_code)
    return bytes(body)


def result_of(
    response: httpx.Response,
    body: bytes,
    operation: Operation,
    access: Access,
    max_values: int | None,
) -> Any:
    """JSON with more than `max_values` values is refused, since parsing it holds the GIL."""
    status = response.status_code
    value = _value(response, body, access, max_values) if body else None
    if response.is_success:
        headers = access.without_secrets(_telling_headers(response, operation))
        envelope = {"status": status, "headers": headers} if headers else {"status": status}
        if body:
            return {**envelope, "body": value} if headers else value
        return envelope
    details = {
        "body": value.reference() if isinstance(value, File) else fit(value, ERROR_CHARS, ""),
        "retry_after": access.without_secrets(response.headers.get("retry-after")),
        "location": access.without_secrets(response.headers.get("location")),
    }
    message = f"The API answered HTTP {status} {httpx.codes.get_reason_phrase(status)}".strip()
    more = " Redirects are not followed." if response.has_redirect_location else ""
    given = {key: detail for key, detail in details.items() if detail is not None}
    raise ToolError(_CODES.get(status, "UNAVAILABLE"), f"{message}.{more}", status=status, **given)


def _telling_headers(response: httpx.Response, operation: Operation) -> dict[str, str]:
    """The headers that are part of the answer: a new address, the next page, a total."""
    return {
        name: value
        for name, value in response.headers.items()
        if (name in operation.reply_headers or _TELLING.search(name)) and not _NOISE.search(name)
    }


def _value(response: httpx.Response, body: bytes, access: Access, max_values: int | None) -> Any:
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    is_text = media_type.startswith("text/") or media_type.endswith(_TEXT_ENDINGS)
    if not (is_text or is_json(media_type) or (not media_type and b"\0" not in body)):
        data = access.without_secrets(body.decode("latin-1")).encode("latin-1")
        name = access.without_secrets(_file_name(response, media_type))
        return scaled(File(data, media_type or "application/octet-stream", name))
    charset = response.charset_encoding and response.encoding
    text = access.without_secrets(
        body.decode(charset, "replace") if charset else decode(body, "replace")
    )
    try:
        # Blanked again, as JSON has more than one way to spell a character.
        return text if is_text else access.without_secrets(jsontext.loads(text, max_values))
    except jsontext.TooManyValues as error:
        message = f"The API's answer is too large: {error}. Ask for less."
        raise ToolError("TOO_LARGE", message, status=response.status_code) from None
    except ValueError:
        return text


def _file_name(response: httpx.Response, media_type: str) -> str:
    header = EmailMessage()
    header["Content-Disposition"] = response.headers.get("content-disposition", "")[:1000]
    name = PureWindowsPath(header.get_filename() or "").name[:100]
    return name or f"reply{mimetypes.guess_extension(media_type) or ''}"
