"""The tools that change a file: `write_file` and `edit_file`."""

import os
import time
from contextlib import suppress
from typing import Any, Self

from pydantic import BaseModel, Field, model_validator

from toolcrib.core.errors import ToolError
from toolcrib.features.workspace.edits import Content, diff, readable
from toolcrib.features.workspace.policy import PathText
from toolcrib.features.workspace.text import encoding_of, guess_note
from toolcrib.features.workspace.tools.base import FileTool
from toolcrib.features.workspace.workspace import as_tool_errors
from toolcrib.sandbox.grants import Access
from toolcrib.sandbox.pinned import open_pinned
from toolcrib.toolkit.builtin import PolicySubject
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.tool import Action, Args, action

MAX_EDITS = 100


class Write(Args):
    path: PathText
    content: str
    append: bool = False


class WriteFileTool(FileTool):
    """Create or replace a text file, and any folders above it. To change a part, use edit_file."""

    name = "write_file"
    needs = Access.WRITE
    example = {"path": "hello.txt", "content": "hello world\n"}

    @action("external", destructive=True)
    def write(self, args: Write, ctx: Context) -> dict[str, Any]:
        if args.path.endswith("/"):
            raise invalid(f"{args.path} names a folder. Add the file's name.")
        new, adds = readable(args.content), len(args.content)
        with self._workspaces.changing(ctx, args.path, create=True, adds=adds) as entry:
            old = Content()
            with suppress(FileNotFoundError, UnicodeError), entry.open() as file:
                old = Content("", *encoding_of(file))
            note = guess_note(old.codec)
            try:
                data = old.encode(new, args.path)
            except ToolError:
                if args.append:
                    raise
                data, note = (
                    new.encode(),
                    "It is now UTF-8: its old encoding cannot hold this text.",
                )
            if args.append:
                with entry.open("ab") as file:
                    file.write(data)
            else:
                entry.write(old.mark + data.removeprefix(old.mark))
        return {"success": True, **({"note": note} if note else {})}

    async def subjects(self, action: str, args: BaseModel, ctx: Context) -> list[PolicySubject]:
        """Writing over a file edits it, so the rules on edit_file hold too."""
        assert isinstance(args, Write)
        [write] = await super().subjects(action, args, ctx)
        if not await self.invoke(self._exists, args.path, ctx):
            return [write]
        edit = {"path": write.args["path"], "old_text": "", "new_text": args.content}
        return [write, PolicySubject("edit_file", "", edit, rules_only=True)]

    async def preview(self, args: BaseModel, ctx: Context) -> dict[str, Any] | None:
        return dict(await self.invoke(self._preview, args, ctx))

    def _exists(self, path: str, ctx: Context) -> bool:
        return os.path.exists(self._workspaces.of(ctx, create=False).locate(path))

    def _preview(self, args: Write, ctx: Context) -> dict[str, Any]:
        workspace = self._workspaces.of(ctx, create=False)
        real = workspace.resolve(args.path, Access.WRITE)
        before, path = "", workspace.relative(real)
        with as_tool_errors(path), suppress(FileNotFoundError), open_pinned(real) as file:
            before = f"[{file.seek(0, 2):,} bytes that cannot be shown]\n"
            with suppress(UnicodeError, ToolError):
                before = Content.read(file, path).text
        # What others add to a log meanwhile does not change what an append does.
        return {"path": path, "diff": diff(path, "" if args.append else before, args.content)}


class Replacement(Args):
    old_text: str = Field(min_length=1)
    new_text: str
    replace_all: bool = False


class Edit(Args):
    path: PathText
    old_text: str | None = Field(None, min_length=1)
    """Copied exactly from the file, with enough around it to occur once."""
    new_text: str | None = None
    replace_all: bool = False
    edits: list[Replacement] = Field([], max_length=MAX_EDITS)
    """In place of those three: several edits, made in order. All are made, or none."""

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        given = [self.old_text is not None, self.new_text is not None]
        if (any(given) or self.replace_all) if self.edits else not all(given):
            raise ValueError("Give both old_text and new_text, or else only edits")
        return self

    @property
    def steps(self) -> list[Replacement]:
        one = self.model_dump(include=set(Replacement.model_fields))
        return self.edits or [Replacement(**one)]


class EditFileTool(FileTool):
    """Replace pieces of text in a file. The rest stays, as do its encoding and line ends."""

    name = "edit_file"
    needs = Access.WRITE
    example = {"path": "hello.txt", "old_text": "world", "new_text": "again"}

    @action("external", destructive=True)
    def edit(self, args: Edit, ctx: Context) -> dict[str, Any]:
        adds = sum(len(step.new_text) - len(step.old_text) for step in args.steps)
        with self._workspaces.changing(ctx, args.path, adds=adds) as entry:
            with entry.open() as file:
                edited, count = _edited(Content.read(file, args.path), args)
            entry.write(edited.mark + edited.encode(edited.text, args.path))
        note = guess_note(edited.codec)
        return {"success": True, "replacements": count, **({"note": note} if note else {})}

    def repair(self, chosen: Action, given: dict[str, Any], repairs: list[str]) -> dict[str, Any]:
        """Beside `old_text`, an empty `new_text` is no filler: it deletes."""
        meant = {"new_text": ""} if given.get("old_text") and given.get("new_text") == "" else {}
        rest = {name: value for name, value in given.items() if name not in meant}
        return super().repair(chosen, rest, repairs) | meant

    async def subjects(self, action: str, args: BaseModel, ctx: Context) -> list[PolicySubject]:
        """Each of `edits` is an edit and a write. Its reply tells of the text, so it reads too."""
        assert isinstance(args, Edit)
        [edit] = await super().subjects(action, args, ctx)
        path = {"path": edit.args["path"]}
        edits = [edit._replace(args=edit.args | step.model_dump()) for step in args.steps]
        acts = [("write_file", path | {"content": step.new_text}) for step in args.steps]
        acts.append(("read_file", path))
        return edits + [PolicySubject(tool, "", given, rules_only=True) for tool, given in acts]

    async def preview(self, args: BaseModel, ctx: Context) -> dict[str, Any] | None:
        return dict(await self.invoke(self._preview, args, ctx))

    def _preview(self, args: Edit, ctx: Context) -> dict[str, Any]:
        workspace = self._workspaces.of(ctx, create=False)
        real = workspace.resolve(args.path, Access.WRITE)
        with as_tool_errors(args.path), open_pinned(real) as file:
            before = Content.read(file, args.path)
        path = workspace.relative(real)
        return {"path": path, "diff": diff(path, before.text, _edited(before, args)[0].text)}


def _edited(content: Content, args: Edit) -> tuple[Content, int]:
    total = 0
    for number, step in enumerate(args.steps):
        started = time.thread_time()
        try:
            content, count = content.replaced(
                step.old_text, step.new_text, step.replace_all, args.path
            )
        except ToolError as error:
            if not args.edits:
                raise
            raise ToolError(error.code, f"edits[{number}]: {error} No edit was made.") from None
        total += count
        # Scanning a large file holds the GIL, so let the event loop catch up between edits.
        time.sleep((time.thread_time() - started) / 2)
    return content, total
