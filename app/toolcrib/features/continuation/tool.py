"""The `continuation_update` tool.

A profile's own document is a file, which a person can edit. A user's is in the database.
"""

import asyncio
import re
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any
from zipfile import ZipFile

from filelock import FileLock
from pydantic import Field

from toolcrib.core.caller import Owner, user_folder
from toolcrib.core.errors import ToolError
from toolcrib.core.files import read_text, write_atomically
from toolcrib.core.home import USERS_DOCUMENTS, Home
from toolcrib.core.limits import head
from toolcrib.core.profile import Profile
from toolcrib.db import Connection, Database
from toolcrib.documents import headings as markdown
from toolcrib.features.continuation import store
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
    adds_data = ("append", "replace_section")
    selector = "mode"
    default_action = "append"
    example = {"mode": "read"}

    def __init__(self, home: Home, db: Database) -> None:
        self._home = home
        self._db = db

    def screen(self, args: Own, profile: Profile) -> None:
        profile.require_self(args.profile)

    @action("external")
    async def append(self, args: Append, ctx: Context) -> dict[str, Any]:
        """Add a dated entry."""
        title = datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S")
        done = {"status": "ok", "mode": "append", "section": title}
        return await self._edit(ctx, lambda text: _with_new(text, title, args.content), done)

    @action("external", destructive=True)
    async def replace_section(self, args: ReplaceSection, ctx: Context) -> dict[str, Any]:
        """Rewrite or create one '## section'."""
        title = re.sub(r"^#+\s", "", args.section.strip()).strip()
        if len(title.splitlines()) != 1:
            raise invalid("section: give the heading's text, on one line.")
        content = await self.invoke(_nested, args.content, title)
        done = {"status": "ok", "mode": "replace_section", "section": title}
        return await self._edit(ctx, lambda text: _with_section(text, title, content), done)

    @action("read")
    async def read(self, args: Read, ctx: Context) -> dict[str, Any]:
        """Do this when you start."""
        profile, user = ctx.owner
        if user is None:
            await self.invoke(self._home.claim_files, profile, None)
            text = await self.invoke(_read, self._home.continuation(profile))
        else:
            text = await self._db.read(store.get, profile, user_folder(user)) or ""
        content = head(rest := text[args.offset :])
        if content == rest:
            return {"status": "ok", "content": content}
        offset = args.offset + len(content)
        advice = f"For the rest, read again with offset={offset}."
        return {"status": "ok", "content": content, "truncated": advice, "next_offset": offset}

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        """Move in the users' documents that are still files, as up to release 0.2."""
        paths = list(self._home.data.glob(USERS_DOCUMENTS))
        await asyncio.gather(*(self._db.write(_move_in, path) for path in paths))
        for path in paths:
            shutil.rmtree(path.parent, ignore_errors=True)  # another worker may be at it too
        yield

    def stored_bytes(self, db: Connection, owner: Owner) -> int:
        return store.size(db, owner.profile, user_folder(owner.user)) if owner.user else 0

    async def export_user(self, user: str, archive: ZipFile) -> None:
        for row in await self._db.read(store.every, user_folder(user)):
            archive.writestr(f"continuation/{row.profile}.md", row.text.encode(errors="replace"))

    async def erase_user(self, user: str) -> dict[str, int]:
        return {"continuations": await self._db.write(store.erase, user_folder(user))}

    async def _edit(
        self, ctx: Context, change: Callable[[str], str], result: dict[str, Any]
    ) -> dict[str, Any]:
        profile, user = ctx.owner
        if user is None:
            await self.invoke(self._home.claim_files, profile, None)
            await self.invoke(self._edit_file, self._home.continuation(profile), change)
            return result
        key = profile, user_folder(user)

        def save_if_unchanged(db: Connection) -> dict[str, Any] | None:
            if store.get_to_change(db, *key) != before:
                return None
            store.put(db, *key, after)
            return result

        # The Markdown is parsed outside the transaction, as other writes would wait for it.
        while True:
            before = await self._db.read(store.get, *key)
            after = await self.invoke(change, before or "")
            if await ctx.commit(save_if_unchanged):
                return result

    def _edit_file(self, path: Path, change: Callable[[str], str]) -> None:
        try:
            with self._home.pausing_edits():
                pass  # only to wait for a backup that is reading the documents
            with FileLock(path.with_name(".continuation.lock"), timeout=30):
                write_atomically(path, change(_read(path)).encode(errors="replace"), mode=0o600)
        except OSError as error:
            message = f"Your document was not changed: {error.strerror or 'it is locked'}."
            raise ToolError("UNAVAILABLE", message) from error


def _read(path: Path) -> str:
    return read_text(path) if path.exists() else ""


def _move_in(db: Connection, path: Path) -> None:
    """Store a user's file. If they have another text in the database, both are kept."""
    with suppress(FileNotFoundError):
        profile, folder, text = store.read_file(path)
        if text not in (stored := store.get_to_change(db, profile, folder) or ""):
            store.put(db, profile, folder, f"{stored}\n{text}" if stored else text)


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
        for heading in markdown.headings(text, levels=(1, 2))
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
