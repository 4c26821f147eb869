"""The `skills/` folder, in the Agent Skills format, and the tool that reads it."""

import glob
import io
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import Field

from toolcrib.core.errors import ConfigError, ToolError, did_you_mean
from toolcrib.core.files import read_text
from toolcrib.core.jsontext import dumps
from toolcrib.core.limits import PAGE_CHARS, page
from toolcrib.core.profile import Profile
from toolcrib.features.workspace.cost_cache import CostCache
from toolcrib.features.workspace.policy import PathText, Workspaces, as_tool_errors
from toolcrib.features.workspace.text import open_text, read_page
from toolcrib.features.workspace.trusted import is_skill
from toolcrib.features.workspace.walk import walk
from toolcrib.sandbox.grants import Access, Grants, open_pinned, trace, within
from toolcrib.search.texts import TextSearch
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.tool import Args, Finding, action

MAX_FILES = 200
FOUND = 10

_PLAIN_VALUE = re.compile(r"^([\w-]+):[^\S\n]+([^\s\"'|>].*(?:\n[ \t]+.*)*)", re.MULTILINE)
_PLAIN_DESCRIPTION = re.compile(
    r"^description:(?:[ \t]*\n)*[ \t]+([^\s\"'|>].*(?:\n+[ \t]+.*)*)", re.MULTILINE
)
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)", re.DOTALL | re.MULTILINE)
_NO_SKILLS = {".git", ".venv", "node_modules", "__pycache__"}


class Skill(NamedTuple):
    name: str
    description: str
    instructions: str
    folder: str


def load(top: str, is_hidden: Callable[[str], bool]) -> tuple[dict[str, Skill], list[Finding]]:
    """Each folder with a SKILL.md, in the order of their names, and what is wrong with any."""
    skills, findings = {}, []
    for path in sorted(_skill_files(top), key=lambda path: (path.count(os.sep), path)):
        place = path[len(top) + 1 :].replace(os.sep, "/")
        try:
            if is_hidden(os.path.realpath(path)):
                raise ValueError("It is a link into the service's or an agent's files. Copy it.")
            skill = _read(Path(path))
        except (ValueError, OSError, ConfigError) as error:
            findings.append(Finding(f"skills/{place}", "failure", str(error)))
            continue
        flaws = _flaws(skill, *place.split("/")[-2:])
        if skill.name in skills:
            other = f"{place.rpartition('/')[0]}/"
            flaws.append(f"Another skill is named '{skill.name}', so this one is '{other}'.")
            skill = skill._replace(name=other)
        skills[skill.name] = skill
        findings += [Finding(f"skills/{place}", "warning", each) for each in flaws]
    return dict(sorted(skills.items())), findings


def _skill_files(top: str) -> Iterator[str]:
    """Below the top, a symlink is followed only if it leads straight to a skill."""
    ahead = glob.glob(f"{glob.escape(top)}/*")
    while ahead:
        with suppress(OSError), os.scandir(folder := ahead.pop()) as children:
            for child in children:
                if child.name.lower() == "skill.md" and os.path.isfile(child):
                    yield child.path
                elif child.is_symlink():
                    is_loop = within(os.path.realpath(folder), os.path.realpath(child))
                    ahead += [child.path] if is_skill(child.path) and not is_loop else []
                elif child.name not in _NO_SKILLS and child.is_dir():
                    ahead.append(child.path)


def _read(path: Path) -> Skill:
    if not (parts := _FRONT_MATTER.match(re.sub(r"\r\n?", "\n", read_text(path)))):
        raise ValueError("Start the file with `name:` and `description:` between two `---` lines.")
    fields = _parse(parts[1])
    name, description = (fields.get(key) for key in ("name", "description"))
    # YAML ends a plain value at " #", and takes a first word with ! or & for markup.
    if plain := _PLAIN_DESCRIPTION.search(parts[1]):
        words = plain[1].split()
        if not isinstance(description, str) or description.split() != words:
            description = " ".join(words)
    if not isinstance(description, str) or not description.strip():
        raise ValueError("Add a `description:` that says what the skill does, and when to use it.")
    name = name.strip() if isinstance(name, str) else ""
    folder = path.parent
    return Skill(
        name or folder.name, description.strip(), parts[2].strip(), os.path.realpath(folder)
    )


@lru_cache(maxsize=10_000)  # Most of a scan's cost, which sets how long a change goes unseen.
def _parse(text: str) -> dict[str, Any]:
    # Other clients accept `description: Use when: ...`, so people write it.
    folded = _PLAIN_VALUE.sub(lambda m: f"{m[1]}: >-\n  {' '.join(m[2].split())}", text)
    problem = "it is not a mapping"
    for attempt in (text, folded):
        try:
            # BaseLoader keeps every value as text, also `name: 2048`.
            if isinstance(fields := yaml.load(attempt, yaml.BaseLoader), dict):
                return fields
        except (yaml.YAMLError, RecursionError) as error:
            problem = getattr(error, "problem", None) or "it cannot be read"
    raise ValueError(f"Fix the front matter's YAML: {problem}.")


def _flaws(skill: Skill, folder: str, file: str) -> list[str]:
    """What the format's specification forbids, so that other clients may refuse the skill."""
    name = skill.name
    is_plain = name == name.lower() and all(part.isalnum() for part in name.split("-"))
    checks = {
        "Name the file SKILL.md.": file == "SKILL.md",
        f"Give `name: {name}` and its folder the same name.": name == folder,
        "Use up to 64 lower-case letters, digits and single inner hyphens in `name`.": (
            is_plain and len(name) <= 64
        ),
        "Shorten `description` to 1,024 characters.": len(skill.description) <= 1024,
    }
    return [fix for fix, holds in checks.items() if not holds]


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
    is_local = True
    example = {}

    def __init__(self, workspaces: Workspaces, texts: TextSearch) -> None:
        self._workspaces = workspaces
        self._texts = texts
        self._skills = CostCache(lambda: load(str(workspaces.home.skills), workspaces.is_hidden))

    @action("read")
    async def read(self, args: Read, ctx: Context) -> Any:
        skills, _ = await self.invoke(self._skills.get)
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
        skills, findings = await self.invoke(lambda: self._skills.get(now=True))
        return [Finding("skills", "ok", f"{len(skills)} loaded"), *findings]

    def _read(self, skills: dict[str, Skill], args: Read, ctx: Context) -> Any:
        if not (skill := skills.get(args.name)):
            hint = did_you_mean(args.name, skills) or " Call with no arguments for the list."
            raise ToolError("NOT_FOUND", f"Skill not found: {args.name[:80]}.{hint}")
        grants = Grants({skill.folder: Access.READ} | self._workspaces.hidden())
        with as_tool_errors(args.file or skill.folder):
            real, _ = trace(os.path.join(skill.folder, args.file))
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
        result = {**about, "instructions": part, "path": skill.folder, "files": shown}
        if len(dumps(result)) <= PAGE_CHARS + 1000:
            return result
        size = size * 7 // 8
