"""Files of the workspace, read to go with a mail."""

import hashlib
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, BinaryIO, Protocol

from toolcrib.core.errors import ToolError
from toolcrib.documents.kinds import media_type_of
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.result import File

MAX_FILES = 20
MAX_BYTES = 20 * 1024 * 1024


class Files(Protocol):
    """The caller's files, under the path policy. Both methods block."""

    def open(self, ctx: Context, path: str) -> BinaryIO: ...

    def for_rules(self, ctx: Context, path: str) -> str: ...


def read_all(files: Files, ctx: Context, paths: Sequence[str]) -> list[File]:
    attached, room = [], MAX_BYTES
    for path in paths:
        with files.open(ctx, path) as file:
            data = file.read(room + 1)
        if (room := room - len(data)) < 0:
            limit = f"Attachments may have {MAX_BYTES >> 20} MB in all"
            raise ToolError("TOO_LARGE", f"{limit}, and {path} passes that. Nothing was sent.")
        name = _fit_for_a_header(PurePath(path).name)
        attached.append(File(data, media_type_of(name), name))
    return attached


def describe(file: File) -> dict[str, Any]:
    digest = hashlib.sha256(file.data).hexdigest()
    return {
        "name": file.name,
        "media_type": file.media_type,
        "bytes": len(file.data),
        "sha256": digest,
    }


def _fit_for_a_header(name: str) -> str:
    """Mail programs decode `=?...?=` and obey direction marks, and would show another name."""
    return "".join(c if c.isprintable() else "_" for c in name).replace("=?", "=_")
