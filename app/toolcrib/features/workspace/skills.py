"""The `skills/` folder, in the Agent Skills format, and the tool that reads it."""

import io
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field

from toolcrib.core.errors import ConfigError, ToolError, did_you_mean
from toolcrib.core.files import read_text
from toolcrib.core.jsontext import dumps
from toolcrib.core.limits import PAGE_CHARS, page
from toolcrib.core.profile import Profile
from toolcrib.features.workspace.cost_cache import CostCache
from toolcrib.features.workspace.policy import PathText, Workspaces
from toolcrib.features.workspace.text import open_text, read_page
from toolcrib.features.workspace.trusted import is_skill
from toolcrib.features.workspace.walk import walk
from toolcrib.features.workspace.workspace import as_tool_errors
from toolcrib.sandbox.grants import Access, Grants, open_pinned, trace, within
from toolcrib.search.texts import TextSearch
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.tool import Args, Finding, action

MAX_FILES = 200
FOUND = 10

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)", re.DOTALL | re.MULTILINE)
# A top-level key with a value that is not quoted, and the lines that continue it.
_PLAIN_VALUE = re.compile(r"^([\w-]+):[^\S\n]+([^\s\"'|>].*(?:\n[ \t]+.*)*)", re.MULTILINE)
_PLAIN_DESCRIPTION = re.compile(
    r"^description:(?:[ \t]*\n)*[ \t]+([^\s\"'|>].*(?:\n+[ \t]+.*)*)", re.MULTILINE
)
_NO_SKILLS = {".git", ".venv", "node_modules", "__pycache__"}


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    instructions: str
    folder: Path


@dataclass
class Catalog:
    skills: dict[str, Skill] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


class Skills:
    """Each folder with a SKILL.md, at any depth. Only a file that has changed is read again."""

    def __init__(self, folder: Path, is_hidden: Callable[[str], bool]) -> None:
        self._folder = folder
        self._is_hidden = is_hidden
        self._files: dict[tuple[object, ...], Skill | str] = {}
        self._catalog = CostCache(self._load)

    def catalog(self, *, now: bool = False) -> Catalog:
        """The skills in the order of their names. Reads the disk."""
        return self._catalog.get(now=now)

    def _load(self) -> Catalog:
        catalog, known, self._files = Catalog(), self._files, {}
        for path, found in sorted(_skill_files(str(self._folder)), key=_shallow_first):
            stamp = path, found.st_mtime_ns, found.st_ctime_ns, found.st_size, found.st_ino
            skill = self._files[stamp] = known.get(stamp) or self._try(Path(path))
            place = path[len(str(self._folder)) + 1 :].replace(os.sep, "/")
            if isinstance(skill, str):
                catalog.findings.append(Finding(f"skills/{place}", "failure", skill))
                continue
            flaws = _flaws(skill, *place.split("/")[-2:])
            if skill.name in catalog.skills:
                other = f"{place.rpartition('/')[0]}/"
                flaws.append(f"Another skill is named '{skill.name}', so this one is '{other}'.")
                skill = replace(skill, name=other)
            catalog.skills[skill.name] = skill
            catalog.findings += [Finding(f"skills/{place}", "warning", each) for each in flaws]
        catalog.skills = dict(sorted(catalog.skills.items()))
        return catalog

    def _try(self, path: Path) -> Skill | str:
        """The skill, or why there is none."""
        try:
            if self._is_hidden(os.path.realpath(path)):
                return "It is a link into the service's own files, or an agent's. Copy it here."
            return _read(path)
        except (ValueError, OSError, ConfigError) as error:
            return str(error)


def _skill_files(top: str) -> Iterator[tuple[str, os.stat_result]]:
    """Below the top, a symlink is followed only if it leads straight to a skill."""
    ahead = [top]
    while ahead:
        with suppress(OSError), os.scandir(folder := ahead.pop()) as children:
            for child in children:
                with suppress(OSError):
                    if folder == top:
                        ahead += [child.path] if child.name[0] != "." else []
                    elif child.name.lower() == "skill.md" and child.is_file():
                        yield child.path, child.stat()
                    elif child.is_symlink():
                        is_loop = within(os.path.realpath(folder), os.path.realpath(child.path))
                        ahead += [child.path] if is_skill(child.path) and not is_loop else []
                    elif child.name not in _NO_SKILLS and child.is_dir():
                        ahead.append(child.path)


def _shallow_first(found: tuple[str, os.stat_result]) -> tuple[int, str]:
    return found[0].count(os.sep), found[0]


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
    return Skill(name or folder.name, description.strip(), parts[2].strip(), folder.resolve())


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
