"""The `continuation_update` tool: a Markdown document for each owner."""

import asyncio
import io
import re
import shutil
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any
from zipfile import ZipFile

from filelock import FileLock
from pydantic import Field

from toolcrib.core.caller import user_folder
from toolcrib.core.errors import ToolError
from toolcrib.core.files import write_atomically
from toolcrib.core.home import Home
from toolcrib.core.limits import head
from toolcrib.core.text import ERRORS, encoding_of, is_windows_1252, lossless, readable
from toolcrib.documents import headings as markdown
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.schema import Unlisted
from toolcrib.toolkit.tool import Args, NotBlank, action

MAX_CHARS = 100_000


class Own(Args):
    profile: Annotated[str | None, Unlisted] = None


class Append(Own):
    content: Annotated[str, Field(max_length=MAX_CHARS), NotBlank]


class ReplaceSection(Own):
    section: str = Field(max_length=200)
    content: str = Field(max_length=MAX_CHARS)


class Read(Own):
    offset: int = Field(0, ge=0)


class ContinuationUpdateTool(BuiltinTool):
    """Your status document, for picking up where you left off."""

    name = "continuation_update"
    keeps_data = True
    selector = "mode"
    default_action = "append"
    example = {"mode": "read"}

    def __init__(self, home: Home) -> None:
        self._home = home

    @action("external")
    def append(self, args: Append, ctx: Context) -> dict[str, Any]:
        """Add a dated entry."""
        title = datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S")
        self._edit(args, ctx, lambda text: _with_new(text, title, args.content))
        return {"status": "ok", "mode": "append", "section": title}

    @action("external", destructive=True)
    def replace_section(self, args: ReplaceSection, ctx: Context) -> dict[str, Any]:
        """Rewrite or create one '## section'."""
        title = re.sub(r"^#+\s", "", args.section.strip()).strip()
        if len(title.splitlines()) != 1:
            raise invalid("section: give the heading's text, on one line.")
        self._edit(args, ctx, lambda text: _with_section(text, title, _nested(args.content, title)))
        return {"status": "ok", "mode": "replace_section", "section": title}

    @action("read")
    def read(self, args: Read, ctx: Context) -> dict[str, Any]:
        """Do this when you start."""
        ctx.profile.require_self(args.profile)
        _, encoding, data = self._open(ctx)
        rest = data.decode(encoding, ERRORS)[args.offset :]
        content = head(rest)
        if content == rest:
            return {"status": "ok", "content": content}
        offset = args.offset + len(content)
        advice = f"For the rest, read again with offset={offset}."
        return {"status": "ok", "content": content, "truncated": advice, "next_offset": offset}

    async def export_user(self, user: str, archive: ZipFile) -> None:
        def add() -> None:
            for folder in self._folders_of(user):
                if (path := self._home.continuation(folder.parent.name, user)).exists():
                    archive.write(path, f"continuation/{folder.parent.name}.md")

        await asyncio.to_thread(add)

    async def erase_user(self, user: str) -> None:
        def remove() -> None:
            for folder in self._folders_of(user):
                shutil.rmtree(folder)

        await asyncio.to_thread(remove)

    def _folders_of(self, user: str) -> list[Path]:
        """The user's folders, found on disk: a profile may be gone, or no longer per_user."""
        return sorted(self._home.data.glob(f"*/{user_folder(user)}"))

    def _open(self, ctx: Context) -> tuple[bytes, str, bytes]:
        """The byte order mark, the encoding, and the rest."""
        path = self._home.continuation(*ctx.owner)
        with path.open("rb") if path.exists() else io.BytesIO() as file:
            return *encoding_of(file), file.read()

    def _edit(self, args: Own, ctx: Context, change: Callable[[str], str]) -> None:
        ctx.profile.require_self(args.profile)
        path = self._home.continuation(*ctx.owner)
        try:
            with FileLock(path.with_name(".continuation.lock"), timeout=30):
                mark, encoding, data = self._open(ctx)
                write_atomically(path, mark + _edited(data, encoding, change))
        except OSError as error:
            message = f"Your document was not changed: {error.strerror or 'it is locked'}."
            raise ToolError("UNAVAILABLE", message) from error


def _edited(data: bytes, encoding: str, change: Callable[[str], str]) -> bytes:
    """Apply the change in the document's encoding. Windows-1252 becomes UTF-8 if it has to."""
    text = data.decode(*lossless(encoding))
    if encoding != "utf-8" or not is_windows_1252(text):
        return change(text).encode(*lossless(encoding))
    edited = change(readable(text))
    try:
        return edited.encode("cp1252")
    except UnicodeEncodeError:
        return edited.encode()


def _newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _body(content: str, newline: str) -> str:
    """A fence left open would swallow every later section, so it is closed."""
    lines = re.split("\r\n|\r|\n", content.strip("\r\n")) if content.strip() else []
    closing = markdown.open_fence(content)
    return "".join(line + newline for line in ([*lines, closing] if closing else lines))


def _with_new(text: str, title: str, content: str) -> str:
    newline = _newline(text)
    if text and not text.endswith(("\r", "\n")):
        text += newline
    if closing := markdown.open_fence(text):
        text += closing + newline
    gap = newline if text and not text.endswith(newline * 2) else ""
    return f"{text}{gap}## {title}{newline}{_body(content, newline)}"


def _with_section(text: str, title: str, content: str) -> str:
    matches = [
        heading
        for heading in markdown.headings(readable(text), levels=(1, 2))
        if heading.level == 2 and heading.title.casefold() == title.casefold()
    ]
    if not matches:
        return _with_new(text, title, content)
    heading = min(matches, key=lambda match: match.title != title)
    lines, newline = markdown.lines_of(text), _newline(text)
    before, after = "".join(lines[: heading.line + 1]), "".join(lines[heading.end :])
    if not before.endswith(("\r", "\n")):
        before += newline
    return before + _body(content, newline) + (newline + after if after else "")


def _nested(content: str, title: str) -> str:
    """Demote the content's headings, or the next rewrite would leave part of it behind.

    A heading at the top that repeats the title is dropped.
    """
    lines = markdown.lines_of(content)
    repeats_title, after = True, 0
    for heading in markdown.headings(content, levels=(1, 2)):
        follows_text = "".join(lines[after : heading.line]).strip()
        repeats_title = repeats_title and heading.title == title and not follows_text
        demoted = "#" * (3 - heading.level) + lines[heading.line].lstrip()
        lines[heading.line], after = "" if repeats_title else demoted, heading.line + 1
    return "".join(lines)
