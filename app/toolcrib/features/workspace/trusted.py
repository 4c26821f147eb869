"""The files that the service trusts, and the rule that keeps agents from changing them.

The home's folders and the service's code are hidden or read-only inside a grant. That cannot be
held for a grant that lies inside one of them, or that a symlink in one leads into: an editor's
rename, or a link that is repointed, would undo it. Such a grant is refused.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from toolcrib.core.home import BUNDLED, PACKAGE, Home
from toolcrib.features.workspace.cost_cache import CostCache
from toolcrib.sandbox.grants import Access, trace, within

_NOT_LOADED = {".git", "__pycache__"}


class Link(NamedTuple):
    """A trusted path that leads somewhere else."""

    path: str
    real: str
    passed: list[str]
    """The symlinks on its way."""


class Trusted(NamedTuple):
    sealed: list[str]
    """What not even a grant by name opens."""
    code: list[str]
    """An agent that could change these would be running as the service, or for every profile."""
    links: list[Link]
    secret_files: list[Link]
    """Not under a read grant either: one that an editor replaces is bare to running commands."""
    skills: list[str]
    """The skills folder, and the links in it that every profile may read."""


class ServiceFiles:
    def __init__(self, home: Home) -> None:
        self._home = home
        self.get = CostCache(self._find).get
        self._spaces = os.path.realpath(home.workspaces)
        code = [sys.prefix, sys.base_prefix, *sys.path, str(PACKAGE), f"{BUNDLED}/migrations"]
        imported = [_link(path) for path in dict.fromkeys(code) if os.path.isabs(path)]
        self._code = [each.real for each in imported if os.path.exists(each.real)]
        # What is absent cannot be made read-only, and an agent could create it.
        self._code_links = [each for each in imported if each.passed or each.real not in self._code]
        self._working = os.getcwd() if os.getcwd() not in os.getenv("PYTHONPATH", "") else None

    def conflict(self, real: str, access: Access, trusted: Trusted, hidden: list[str]) -> str:
        """Why this grant, less the hidden folders, would put a trusted file in an agent's hands."""
        may_write = access == Access.WRITE
        for folder in [*trusted.code, *(link.real for link in trusted.links)] if may_write else []:
            if within(real, folder) and not self._only_lies_below(real, folder):
                return f"lies in {folder}, which holds the service's code or skills"
        covers = [folder for folder in hidden if within(folder, real)]
        for link in trusted.links if may_write else trusted.secret_files:
            for place in [link.real, *link.passed] if may_write else [link.real]:
                above = os.path.dirname(place)
                if within(place, real) and not any(within(above, cover) for cover in covers):
                    return f"holds what the service loads as {link.path}. Move that out, or copy it"
        return ""

    def _only_lies_below(self, real: str, folder: str) -> bool:
        """Python imports from the folder that it starts in, which often holds all else too."""
        if within(real, self._spaces) and not within(folder, self._spaces):
            return True
        top, *below = os.path.relpath(real, folder).split(os.sep)
        is_package = top in sys.modules or os.path.exists(f"{folder}/{top}/__init__.py")
        return folder == self._working and bool(below) and not is_package

    def _find(self) -> Trusted:
        home = self._home
        secret = [str(each) for each in (home.config, home.profiles, home.directives)]
        data, tools, skills = str(home.data), str(home.tools), str(home.skills)
        private = [*secret, data, tools]
        private += [link for folder in (data, tools) for link in _links_in(folder, deep=False)]
        private += [link for folder in secret for link in _links_in(folder)]
        in_skills = list(_links_in(skills))
        found = [_link(path) for path in private]
        sealed = ["/proc", *(each.real for each in found)]
        files = [each for each in found if each.passed and not os.path.isdir(each.real)]
        found += [_link(path) for path in [skills, *in_skills, *_links_in(tools)]]
        return Trusted(
            sealed,
            [*self._code, os.path.realpath(skills)],
            [*self._code_links, *(each for each in found if each.passed)],
            files,
            [skills, *(p for p in in_skills if os.path.dirname(p) == skills or is_skill(p))],
        )


def is_skill(folder: str) -> bool:
    return any(os.path.isfile(f"{folder}/{name}") for name in ("SKILL.md", "skill.md"))


def _link(path: str) -> Link:
    try:
        return Link(path, *trace(path))
    except OSError:  # A loop, which leads nowhere.
        return Link(path, path, [])


def _links_in(top: str, *, deep: bool = True) -> Iterator[str]:
    """The symlinks in a folder and, if `deep`, in all that lies below or is linked from it."""
    ahead, seen = [top], {os.path.realpath(top)}
    while ahead:
        with suppress(OSError), os.scandir(ahead.pop()) as children:
            for child in children:
                if child.is_symlink():
                    yield child.path
                    real = os.path.realpath(child.path)
                    if deep and real not in seen and not within(os.path.realpath(top), real):
                        seen.add(real)
                        ahead.append(child.path)
                elif deep and child.name not in _NOT_LOADED and child.is_dir():
                    ahead.append(child.path)
