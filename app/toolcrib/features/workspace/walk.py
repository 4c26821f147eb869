"""Going through a tree as git sees it, within the grants."""

import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

from toolcrib.core.errors import ToolError
from toolcrib.features.workspace.patterns import Pattern, glob
from toolcrib.features.workspace.text import open_text
from toolcrib.sandbox.grants import Access, Grants, lineage
from toolcrib.sandbox.pinned import pinned

_MAX_RULES = 5000


def walk(
    top: str, grants: Grants, deadline: float, depth: int | None = None
) -> Iterator[tuple[str, bool]]:
    """Each path under `top`, relative to it, and whether it is a folder. No symlink is entered.

    Without a `depth`, what git ignores is left out. Raises TimeoutError at the deadline.
    """
    for inside, children in _folders(top, grants, deadline, depth, depth is None):
        yield from ((inside + name, is_folder) for name, is_folder, _ in children)


def regular_files(
    top: str, grants: Grants, deadline: float, *, ignoring: bool = True
) -> Iterator[str]:
    """As `walk`, less folders, symlinks and special files."""
    for inside, children in _folders(top, grants, deadline, None, ignoring):
        yield from [inside + name for name, _, is_file in children if is_file]


def _folders(
    top: str, grants: Grants, deadline: float, depth: int | None, ignoring: bool
) -> Iterator[tuple[str, list[tuple[str, bool, bool]]]]:
    base = _slashed(top)
    ahead = [("", _inherited(top, grants, deadline) if ignoring else [])]
    while ahead:
        inside, rules = ahead.pop()
        if time.monotonic() > deadline:
            raise TimeoutError
        folder = os.path.normpath(base + inside)
        try:
            with pinned(folder) as entry:
                children = entry.children()
        except OSError:
            if not inside:
                raise
            continue
        if ignoring:
            names = "/".join(name for name, _, _ in children)
            if ".git" in names:
                rules = rules + _rules_in(folder, grants, deadline)
                children = [child for child in children if child[0] != ".git"]
            if likely := [rule for rule in rules if rule.literal in names]:
                here = base + inside
                children = [c for c in children if not is_ignored(likely, here + c[0], c[1])]
        yield inside, children
        if depth is None or inside.count("/") + 1 < depth:
            below = (inside + name for name, is_folder, _ in reversed(children) if is_folder)
            ahead += [(f"{path}/", rules) for path in below if is_open(base + path, grants)]


def is_open(path: str, grants: Grants) -> bool:
    """Whether a name in a folder that may be read may be read too."""
    if sys.platform == "linux":
        return grants.get(path) != Access.NONE
    # Elsewhere a name has several spellings, and Windows needs the check for links made here.
    path = os.path.normpath(path)
    return bool(grants.at(path)) and (os.name != "nt" or os.path.realpath(path) == path)


def _inherited(top: str, grants: Grants, deadline: float) -> "list[Ignore]":
    """The rules from above, up to the repository's root.

    None hold inside a folder that they ignore: the caller asked for that folder by name.
    """
    rules: list[Ignore] = []
    for folder in lineage(top):
        if folder != top:
            rules = _rules_in(folder, grants, deadline) + rules
        if os.path.lexists(os.path.join(folder, ".git")):
            return [] if is_ignored(rules, _slashed(top)[:-1], True) else rules
    return []


def _rules_in(folder: str, grants: Grants, deadline: float) -> "list[Ignore]":
    rules = []
    for name in (".git/info/exclude", ".gitignore"):
        path = os.path.join(folder, name)
        if os.path.isfile(path) and grants.at(path) and is_open(path, grants):
            try:
                with pinned(path) as entry, entry.open() as file, open_text(file) as text:
                    lines = text.read(256 * 1024).split("\n")[:_MAX_RULES]
            except (OSError, UnicodeError):
                continue
            rules += parse_rules(_slashed(folder), lines, deadline)
    return rules


def _slashed(folder: str) -> str:
    return PurePath(folder).as_posix().rstrip("/") + "/"


@dataclass
class Ignore:
    """One line. Most never come near a name, so each is compiled at first need."""

    folder: str
    """Where the file lies, ending in a slash."""
    source: str
    literal: str
    """Text that is in the name of all that it matches."""
    ignores: bool
    folders_only: bool
    deadline: float

    def matches(self, path: str, is_folder: bool) -> bool:
        if (self.folders_only and not is_folder) or self.literal not in path.rpartition("/")[2]:
            return False
        return self._pattern is not None and self._pattern.matches(path[len(self.folder) :])

    @cached_property
    def _pattern(self) -> Pattern | None:
        try:
            return glob(self.source, self.deadline, braces=False)
        except ToolError:  # Git skips what it cannot read, too.
            return None


def parse_rules(folder: str, lines: Iterable[str], deadline: float) -> "list[Ignore]":
    rules = []
    for line in lines:
        text = line.rstrip("\r\n")
        text = text.rstrip(" ") + (" " if text.rstrip(" ").endswith("\\") else "")
        body = text.removeprefix("!").removesuffix("/")
        if body and not text.startswith("#"):
            source = body.removeprefix("/") if "/" in body else f"**/{body}"
            name = re.sub(r"\[.*\]", "*", source[:1000]).rpartition("/")[2]
            literal = max(re.split(r"[*?\[\\]", name), key=len) if len(source) <= 1000 else ""
            rules.append(Ignore(folder, source, literal, text[0] != "!", text[-1] == "/", deadline))
    return rules


def is_ignored(rules: list[Ignore], path: str, is_folder: bool) -> bool:
    for rule in reversed(rules):
        if rule.matches(path, is_folder):
            return rule.ignores
    return False
