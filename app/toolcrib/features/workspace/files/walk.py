"""Going through a tree as git sees it, within the grants."""

import os
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import PurePath

from toolcrib.features.workspace.files.entry import reach
from toolcrib.features.workspace.files.grants import Grants, lineage
from toolcrib.features.workspace.files.patterns import Ignore, ignore_rules, is_ignored
from toolcrib.features.workspace.files.text import open_text

_MAX_RULES = 5000


def walk(
    top: str, grants: Grants, deadline: float, depth: int | None = None
) -> Iterator[tuple[str, bool]]:
    """Each path under `top`, relative to it, and whether it is a folder. No symlink is entered.

    Without a `depth`, what git ignores is left out. Raises TimeoutError at the deadline.
    """
    base = _slashed(top)
    ahead = [("", _inherited(top, grants, deadline) if depth is None else [])]
    while ahead:
        inside, rules = ahead.pop()
        if time.monotonic() > deadline:
            raise TimeoutError
        folder = os.path.normpath(base + inside)
        try:
            with reach(folder) as entry:
                children = entry.children()
        except OSError:
            if not inside:
                raise
            continue
        if depth is None:
            rules = rules + _rules_in(folder, grants, deadline)
        below = []
        for name, is_folder in children:
            path = inside + name
            if depth is None and (name == ".git" or is_ignored(rules, base + path, is_folder)):
                continue
            yield path, is_folder
            if is_folder and (depth is None or path.count("/") + 1 < depth):
                below.append(path)
        ahead += [(f"{path}/", rules) for path in reversed(below) if is_open(base + path, grants)]


def is_open(path: str, grants: Grants) -> bool:
    """Whether a path met on a walk may be read. Windows needs the check for links made here."""
    path = os.path.normpath(path)
    return bool(grants.at(path)) and (os.name != "nt" or os.path.realpath(path) == path)


def _inherited(top: str, grants: Grants, deadline: float) -> list[Ignore]:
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


def _rules_in(folder: str, grants: Grants, deadline: float) -> list[Ignore]:
    rules = []
    for name in (".git/info/exclude", ".gitignore"):
        path = os.path.join(folder, name)
        if os.path.isfile(path) and is_open(path, grants):
            try:
                with reach(path) as entry, entry.open() as file, open_text(file) as text:
                    lines = islice(text.read(256 * 1024).split("\n"), _MAX_RULES)
            except (OSError, UnicodeError):
                continue
            rules += ignore_rules(_slashed(folder), lines, deadline)
    return rules


def _slashed(folder: str) -> str:
    return PurePath(folder).as_posix().rstrip("/") + "/"
