"""The `read_skills` tool."""

import os
from collections.abc import Sequence
from itertools import islice
from typing import Any

from pydantic import Field

from toolcrib.core.errors import ToolError, did_you_mean
from toolcrib.core.profile import Profile
from toolcrib.features.workspace.files.entry import reach
from toolcrib.features.workspace.files.grants import Access, Grants, trace
from toolcrib.features.workspace.files.text import open_text, read_page
from toolcrib.features.workspace.files.walk import walk
from toolcrib.features.workspace.policy import PathText, Workspaces, explained
from toolcrib.features.workspace.skills import watch_skills
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.tool import Args, Finding, action

MAX_FILES = 200


class Read(Args):
    name: str = ""
    file: PathText = ""
    """One of that skill's files."""
    offset: int = Field(1, ge=0)
    """The file's first line to read."""
    char_offset: int = Field(0, ge=0)


class ReadSkillsTool(BuiltinTool):
    """Skills are instructions for kinds of task. With no arguments, list them. When one fits
    your task, read it by name before you start."""

    name = "read_skills"
    example = {}

    def __init__(self, workspaces: Workspaces) -> None:
        self._workspaces = workspaces
        self._catalog = watch_skills(workspaces.home.skills)

    @action("read")
    def read(self, args: Read, ctx: Context) -> Any:
        skills = self._catalog.get().skills
        if not args.name:
            if args.file:
                raise invalid("Give the skill's name with its file.")
            return [
                {"name": name, "description": skills[name].description} for name in sorted(skills)
            ]
        if not (skill := skills.get(args.name)):
            hint = did_you_mean(args.name, skills) or " Call with no arguments for the list."
            raise ToolError("NOT_FOUND", f"Skill not found: {args.name[:80]}.{hint}")
        folder = str(skill.folder)
        grants = Grants({folder: Access.READ} | self._workspaces.hidden())
        if args.file:
            return _read_file(folder, grants, args)
        with explained(folder, "Directory"):
            found = walk(folder, grants, ctx.deadline, depth=6) if grants.at(folder) else ()
            files = (path for path, is_folder in found if not is_folder and _is_resource(path))
            return {
                "name": skill.name,
                "description": skill.description,
                "instructions": skill.instructions,
                "path": folder,
                "files": sorted(islice(files, MAX_FILES)),
            }

    async def diagnose(self, profiles: Sequence[Profile]) -> list[Finding]:
        catalog = self._catalog.get(now=True)
        return [Finding("skills", "ok", f"{len(catalog.skills)} loaded"), *catalog.findings]


def _is_resource(path: str) -> bool:
    hidden = any(part.startswith(".") or part == "__pycache__" for part in path.split("/"))
    return not hidden and path.lower() != "skill.md"


def _read_file(folder: str, grants: Grants, args: Read) -> str:
    with explained(args.file):
        real, _ = trace(os.path.join(folder, args.file))
        if not grants.at(real):
            message = f"Permission denied: {args.file} is outside the skill's folder."
            raise ToolError("PERMISSION_DENIED", message)
        with reach(real) as entry, entry.open() as file:
            return read_page(open_text(file), args.offset or 1, char=args.char_offset)
