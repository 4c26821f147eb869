"""The `skills/` folder, in the Agent Skills format. A fault of form is a warning."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from toolcrib.core.files import Watched, read_text
from toolcrib.toolkit.tool import Finding

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)", re.DOTALL | re.MULTILINE)
# A top-level key with a value that is not quoted, and the lines that continue it.
_PLAIN_VALUE = re.compile(r"^([\w-]+):[^\S\n]+([^\s\"'|>].*(?:\n[ \t]+.*)*)", re.MULTILINE)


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


def watch_skills(folder: Path) -> Watched[Catalog]:
    return Watched(lambda: folder.glob("[!.]*/[Ss][Kk][Ii][Ll][Ll].md"), _load)


def _load(paths: list[Path]) -> Catalog:
    catalog = Catalog()
    for path in paths:
        subject = f"skills/{path.parent.name}/{path.name}"
        try:
            skill = _read(path)
            if skill.name in catalog.skills:
                raise ValueError(f"Another skill is named '{skill.name}'. Rename one.")
        except (ValueError, OSError) as error:
            catalog.findings.append(Finding(subject, "failure", str(error)))
            continue
        catalog.skills[skill.name] = skill
        catalog.findings += [Finding(subject, "warning", each) for each in _flaws(skill, path)]
    return catalog


def _read(path: Path) -> Skill:
    if not (parts := _FRONT_MATTER.match(re.sub(r"\r\n?", "\n", read_text(path)))):
        raise ValueError("Start the file with `name:` and `description:` between two `---` lines.")
    fields = _parse(parts[1])
    name, description = (fields.get(key) for key in ("name", "description"))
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
    raise ValueError(f"Mend the front matter's YAML: {problem}.")


def _flaws(skill: Skill, path: Path) -> list[str]:
    """What the format's specification forbids, so that other clients may refuse the skill."""
    name = skill.name
    is_plain = name == name.lower() and all(part.isalnum() for part in name.split("-"))
    checks = {
        "Name the file SKILL.md.": path.name == "SKILL.md",
        f"Give `name: {name}` and its folder the same name.": name == path.parent.name,
        "Use up to 64 lower-case letters, digits and single inner hyphens in `name`.": (
            is_plain and len(name) <= 64
        ),
        "Shorten `description` to 1,024 characters.": len(skill.description) <= 1024,
    }
    return [fix for fix, holds in checks.items() if not holds]
