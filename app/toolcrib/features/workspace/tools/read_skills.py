"""The `read_skills` tool."""

import io
import os
from collections.abc import Sequence
from typing import Any

from pydantic import Field

from toolcrib.core.errors import ToolError, did_you_mean
from toolcrib.core.jsontext import dumps
from toolcrib.core.limits import PAGE_CHARS, page
from toolcrib.core.profile import Profile
from toolcrib.features.workspace.policy import PathText, Workspaces
from toolcrib.features.workspace.skills import Skill, Skills
from toolcrib.features.workspace.text import open_text, read_page
from toolcrib.features.workspace.walk import walk
from toolcrib.features.workspace.workspace import as_tool_errors
from toolcrib.sandbox.grants import Access, Grants, trace
from toolcrib.sandbox.pinned import open_pinned
from toolcrib.search.texts import TextSearch
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.tool import Args, Finding, action

MAX_FILES = 200
FOUND = 10


class Read(Args):
    name: str = ""
    query: str = Field("", max_length=2000)
    """In place of the whole list: the skills that best fit these words."""
    file: PathText = ""
    """One of that skill's files."""
    offset: int = Field(1, ge=0)
    """The first entry of a list, or line of a text, from 1."""
    char_offset: int = Field(0, ge=0)


class ReadSkillsTool(BuiltinTool):
    """Skills are instructions for kinds of task. With no arguments, list them. When one fits
    your task, read it by name before you start."""

    name = "read_skills"
    example = {}

    def __init__(self, workspaces: Workspaces, texts: TextSearch) -> None:
        self._workspaces = workspaces
        self._texts = texts
        self._skills = Skills(workspaces.home.skills, workspaces.is_hidden)

    @action("read")
    async def read(self, args: Read, ctx: Context) -> Any:
        skills = (await self.invoke(self._skills.catalog)).skills
        if args.name:
            return await self.invoke(self._read, skills, args, ctx)
        if args.file:
            raise invalid("Give the skill's name with its file.")
        listed = list(skills.values())
        if args.query.strip() and listed:
            texts = [f"{skill.name.replace('-', ' ')}: {skill.description}" for skill in listed]
            best = await self._texts.rank(args.query, texts, max(args.offset - 1, 0) + FOUND)
            named = [skill for skill in listed if skill.name == args.query.strip()]
            listed = list(dict.fromkeys([*named, *(listed[place] for place in best.items)]))
        entries = [{"name": skill.name, "description": skill.description} for skill in listed]
        return _page_of(entries, args.offset, "search with query, or ")

    async def diagnose(self, profiles: Sequence[Profile]) -> list[Finding]:
        catalog = await self.invoke(lambda: self._skills.catalog(now=True))
        return [Finding("skills", "ok", f"{len(catalog.skills)} loaded"), *catalog.findings]

    def _read(self, skills: dict[str, Skill], args: Read, ctx: Context) -> Any:
        if not (skill := skills.get(args.name)):
            hint = did_you_mean(args.name, skills) or " Call with no arguments for the list."
            raise ToolError("NOT_FOUND", f"Skill not found: {args.name[:80]}.{hint}")
        folder = str(skill.folder)
        grants = Grants({folder: Access.READ} | self._workspaces.hidden())
        with as_tool_errors(args.file or folder):
            real, _ = trace(os.path.join(folder, args.file))
            if not args.file:
                return _described(skill, _files(real, grants, ctx) if grants.at(real) else [], args)
            if not grants.at(real):
                message = f"Permission denied: {args.file} is outside the skill's folder."
                raise ToolError("PERMISSION_DENIED", message)
            if os.path.isdir(real):
                return _page_of(_files(real, grants, ctx), args.offset)
            with open_pinned(real) as file:
                return read_page(open_text(file), args.offset or 1, char=args.char_offset)


def _page_of(items: list[Any], offset: int, other_way: str = "") -> list[Any]:
    offset = offset or 1
    shown = page(rest := items[offset - 1 :])
    if not (left := len(rest) - len(shown)):
        return shown
    advice = f"{other_way}call again with offset={offset + len(shown)}"
    return [*shown, f"[truncated: {left} more, {advice}]"]


def _files(folder: str, grants: Grants, ctx: Context) -> list[str]:
    found = walk(folder, grants, ctx.deadline, depth=6)
    return sorted(path for path, is_folder, _ in found if not is_folder and _is_resource(path))


def _is_resource(path: str) -> bool:
    hidden = any(part.startswith(".") or part == "__pycache__" for part in path.split("/"))
    return not hidden and path.lower() != "skill.md"


def _described(skill: Skill, files: list[str], args: Read) -> dict[str, Any]:
    """The skill, with as much of its instructions as fits beside the rest."""
    shown = page(files[:MAX_FILES], PAGE_CHARS // 4)
    if len(shown) < len(files):
        shown.append(f'[truncated: call again with file="." and offset={len(shown) + 1}]')
    about = {"name": skill.name, "description": skill.description[: PAGE_CHARS // 16]}
    size = PAGE_CHARS
    while True:
        text = io.StringIO(skill.instructions, newline="\n")
        part = read_page(text, args.offset or 1, char=args.char_offset, size=size)
        result = {**about, "instructions": part, "path": str(skill.folder), "files": shown}
        if len(dumps(result)) <= PAGE_CHARS + 1000:
            return result
        size = size * 7 // 8
