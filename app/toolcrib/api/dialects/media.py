"""A result's files, as the content parts that each provider's models take."""

from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from toolcrib.calls.call import Reply
from toolcrib.core.files import decode
from toolcrib.toolkit.result import File

Part = dict[str, Any]
MakePart = Callable[[File], Part]

# Anthropic refuses an image of more than 5 MB in base64, and Gemini a request of more than 20 MB.
IMAGE_BYTES = 3_900_000
TEXT_BYTES = 200_000
TURN_BYTES = 14_000_000

_PDF, _TEXT = "application/pdf", "text/plain"
_STILL_IMAGES = ("image/png", "image/jpeg", "image/webp")
_IMAGES = (*_STILL_IMAGES, "image/gif")
_AUDIO = ("audio/wav", "audio/mpeg", "audio/m4a", "audio/webm", "audio/ogg")
_VIDEO = ("video/mp4", "video/mpeg", "video/webm")
_SYNONYMS = {
    "image/jpg": "image/jpeg",
    "audio/mp3": "audio/mpeg",
    "audio/mp4": "audio/m4a",
    "audio/x-wav": "audio/wav",
    **dict.fromkeys(["application/json", "text/csv", "text/markdown"], _TEXT),
}


class Attachments:
    """Decides which of a turn's files the model gets. For any other it gets a note."""

    def __init__(self, dialect: str, vision: bool) -> None:
        self._parts = _PARTS[dialect]
        self._vision = vision
        self._room = TURN_BYTES

    def split(self, files: Sequence[File]) -> tuple[list[Part], list[str]]:
        """The parts to send, and the notes."""
        parts, notes, names = [], [], set[str]()
        for given in files:
            kind = given.media_type.partition(";")[0].strip().lower()
            # Gemini refuses two parts of one name.
            name = f"{len(names) + 1}-{given.name}" if given.name in names else given.name
            file = File(given.data, _SYNONYMS.get(kind, kind), name)
            names.add(name)
            if why := self._why_not(file):
                notes.append(f"[{given.name} ({kind}, {len(file.data):,} bytes) {why}.]")
            else:
                self._room -= len(file.data)
                parts.append(self._parts[file.media_type](file))
        return parts, notes

    def _why_not(self, file: File) -> str | None:
        if not self._vision:
            return "is not shown, as this profile lacks vision: true"
        if file.media_type not in self._parts or not file.data:
            return "is not shown, as this model's API takes no such file"
        most = {"image": IMAGE_BYTES, "text": TEXT_BYTES}.get(file.media_type.partition("/")[0])
        if len(file.data) > min(self._room, most or self._room):
            return "is too large to show"
        return None


def for_open_webui(reply: Reply, vision: bool) -> dict[str, Any]:
    """A call's reply for a client that shows the model all of it, and attaches each data URL."""
    body = reply.body()
    parts, notes = Attachments("open-webui", vision).split(reply.files)
    return {**body, **{key: value for key, value in [("images", parts), ("notes", notes)] if value}}


def _base64(file: File) -> str:
    return b64encode(file.data).decode()


def _url(file: File) -> str:
    return f"data:{file.media_type};base64,{_base64(file)}"


def _named(file: File) -> Part:
    return {"filename": file.name, "file_data": _url(file)}


def _source(file: File) -> Part:
    if file.media_type == _TEXT:
        return {"type": "text", "media_type": _TEXT, "data": decode(file.data, "replace")}
    return {"type": "base64", "media_type": file.media_type, "data": _base64(file)}


def _blob(file: File) -> Part:
    return {"mime_type": file.media_type, "data": _base64(file)}


def _for(kinds: Sequence[str], make: MakePart) -> dict[str, MakePart]:
    return dict.fromkeys(kinds, make)


_PARTS: Mapping[str, Mapping[str, MakePart]] = {
    "openai": {
        **_for(_IMAGES, lambda file: {"type": "image_url", "image_url": {"url": _url(file)}}),
        _PDF: lambda file: {"type": "file", "file": _named(file)},
    },
    "responses": {
        **_for(_IMAGES, lambda file: {"type": "input_image", "image_url": _url(file)}),
        **_for(_AUDIO, lambda file: {"type": "input_audio", "audio_url": _url(file)}),
        **_for([_PDF, _TEXT], lambda file: {"type": "input_file", **_named(file)}),
    },
    "anthropic": {
        **_for(_IMAGES, lambda file: {"type": "image", "source": _source(file)}),
        **_for([_PDF, _TEXT], lambda file: {"type": "document", "source": _source(file)}),
    },
    "gemini": _for(
        [*_STILL_IMAGES, _PDF, _TEXT], lambda file: {**_blob(file), "display_name": file.name}
    ),
    "gemini-interactions": {
        **_for(_IMAGES, lambda file: {"type": "image", **_blob(file)}),
        **_for(_AUDIO, lambda file: {"type": "audio", **_blob(file)}),
        **_for(_VIDEO, lambda file: {"type": "video", **_blob(file)}),
        _PDF: lambda file: {"type": "document", **_blob(file)},
        _TEXT: lambda file: {"type": "text", "text": decode(file.data, "replace")},
    },
    "open-webui": _for(_IMAGES, lambda file: {"name": file.name, "url": _url(file)}),
}
