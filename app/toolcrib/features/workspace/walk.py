"""Going through a tree as git sees it, and matching agents' patterns within a deadline."""

import math
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import PurePath
from typing import NamedTuple

import regex
from wcmatch.glob import BRACE, DOTGLOB, FORCEUNIX, GLOBSTAR, translate

from toolcrib.core.errors import ToolError
from toolcrib.features.workspace.text import open_text
from toolcrib.sandbox.grants import Grants, lineage, open_pinned, pinned
from toolcrib.toolkit.repair import invalid

_MAX_RULES = 5000
_MAX_UNROLLED = 100_000
_MAX_CHARS = 20_000
# In verbose mode, blanks and comments may stand inside a count or before it.
_COUNT = re.compile(r"\{(?=((?:[\d\s]|#.*)++))")
_REPEATED_GROUP = re.compile(r"\)(?=(?:\s|#.*)*+[+{])")


class Pattern:
    """Matching raises TimeoutError once the deadline (of `time.monotonic`) has passed."""

    def __init__(self, source: str, deadline: float, field: str = "pattern") -> None:
        if len(source) > _MAX_CHARS or _unrolled_size(source) > _MAX_UNROLLED:
            raise invalid(f"{field}: It is too long, or repeats too much. Use * or + for {{n}}.")
        try:
            self._search = regex.compile(source, cache_pattern=False).search
        except (regex.error, ValueError, KeyError, OverflowError, RecursionError) as error:
            fix = r"Put \ before a ( [ * + or ? that is meant as text"
            raise invalid(f"{field}: Not a regular expression: {error}. {fix}.") from None
        self.deadline = deadline

    def find(self, text: str, start: int = 0) -> int | None:
        """Where the first match starts."""
        if (left := self.deadline - time.monotonic()) <= 0:
            raise TimeoutError
        try:
            # Letting go of the interpreter lock costs more than a usual line does.
            match = self._search(text, start, concurrent=False, timeout=0.002)
        except TimeoutError:
            match = self._search(text, start, concurrent=True, timeout=left)
        return match.start() if match else None

    def matches(self, text: str) -> bool:
        return self.find(text) is not None


def glob(source: str, deadline: float, *, braces: bool = True) -> Pattern:
    """For relative paths, with `/` between the names. `**` crosses folders, and `*` does not."""
    if source.startswith(("/", "~/", "../")):
        raise invalid("A glob is relative to `path`. Give the folder there, and the rest here.")
    flags = GLOBSTAR | DOTGLOB | FORCEUNIX | (BRACE if braces else 0)
    try:
        options, _ = translate(source, flags=flags, limit=32)
    except Exception:  # wcmatch has no public class for its limit's error
        raise invalid("The glob is too complex. It may have 32 {a,b} alternatives.") from None
    return Pattern("|".join(options), deadline)


def _unrolled_size(source: str) -> int:
    """The most nodes that the pattern could compile to, were its largest repeats nested.

    The compiler writes repeats out: `{n}` n + 1 times, and `+` twice. So `(a{1000}){1000}` takes it
    290 MB, and twenty nested `+` a gigabyte.
    """
    counts = [re.sub(r"#.*|\s", "", count).lstrip("0")[:9] for count in _COUNT.findall(source)]
    copies = sorted([int(count or 0) + 1 for count in counts] + [2] * source.count("+"))
    return len(source) * math.prod(copies[-len(_REPEATED_GROUP.findall(source)) - 1 :])


class _Rule(NamedTuple):
    """A line of a `.gitignore`."""

    folder: str
    glob: str
    literal: str
    """Text in every path that it matches. Most rules meet no such path, and are never compiled."""
    ignores: bool
    folders_only: bool


def walk(
    top: str, grants: Grants, deadline: float, depth: float | None = None
) -> Iterator[tuple[str, bool, bool]]:
    """Each path under `top`, relative to it, and whether it is a folder or a regular file.

    No symlink is entered. Without a `depth`, what git ignores is left out. Raises TimeoutError at
    the deadline.
    """
    compiled = cache(lambda source: glob(source, deadline, braces=False))

    def is_ignored(rules: list[_Rule], path: str, is_folder: bool) -> bool:
        for rule in reversed(rules):
            if rule.literal in path and (is_folder or not rule.folders_only):
                with suppress(ToolError):  # Git skips what it cannot read, too.
                    if compiled(rule.glob).matches(path.removeprefix(rule.folder)):
                        return rule.ignores
        return False

    base, above = _slashed(top), folders_up_to_repository(top) if depth is None else []
    rules = [rule for folder in reversed(above) for rule in _rules_in(folder, grants)]
    # None hold inside a folder that they ignore: the caller asked for that folder by name.
    ahead = [("", [] if is_ignored(rules, base[:-1], True) else rules)]
    while ahead:
        inside, rules = ahead.pop()
        if time.monotonic() > deadline:
            raise TimeoutError
        try:
            with pinned(folder := os.path.normpath(base + inside)) as entry:
                children = entry.children()
        except OSError:
            if not inside:
                raise
            continue
        if depth is None:
            rules = rules + _rules_in(folder, grants)
            children = [
                (name, is_folder, is_file)
                for name, is_folder, is_file in children
                if name != ".git" and not is_ignored(rules, base + inside + name, is_folder)
            ]
        yield from ((inside + name, is_folder, is_file) for name, is_folder, is_file in children)
        if depth is None or inside.count("/") + 1 < depth:
            below = (inside + name for name, is_folder, _ in reversed(children) if is_folder)
            ahead += [(f"{path}/", rules) for path in below if is_readable(base + path, grants)]


def is_readable(path: str, grants: Grants) -> bool:
    """Windows holds no folder open, so there this must also check for a link."""
    path = os.path.normpath(path)
    return bool(grants.at(path)) and (os.name != "nt" or os.path.realpath(path) == path)


def folders_up_to_repository(top: str) -> list[str]:
    """The folders above `top`, up to its repository's root. None if it is that, or is in none."""
    folders = list(lineage(top))
    roots = (at for at, each in enumerate(folders) if os.path.lexists(os.path.join(each, ".git")))
    return folders[1 : next(roots, 0) + 1]


def _rules_in(folder: str, grants: Grants) -> list[_Rule]:
    lines, rules = [], []
    for path in (os.path.join(folder, name) for name in (".git/info/exclude", ".gitignore")):
        if os.path.isfile(path) and is_readable(path, grants):
            with suppress(OSError, UnicodeError), open_pinned(path) as file:
                lines += open_text(file).read(256 * 1024).splitlines()[:_MAX_RULES]
    for line in lines:
        text = re.sub(r"(?<![\\ ]) +$", "", line[:1000])
        body = text.removeprefix("!").removesuffix("/")
        if body and not text.startswith("#"):
            source = body.removeprefix("/") if "/" in body else f"**/{body}"
            literal = max(re.split(r"\[.*\]|[*?\[\\/]", source), key=len)
            rules.append(_Rule(_slashed(folder), source, literal, text[0] != "!", text[-1] == "/"))
    return rules


def _slashed(folder: str) -> str:
    return PurePath(folder).as_posix().rstrip("/") + "/"
