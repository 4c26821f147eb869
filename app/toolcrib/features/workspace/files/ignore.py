"""The rules in a `.gitignore`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from toolcrib.core.errors import ToolError
from toolcrib.features.workspace.files.patterns import Pattern, glob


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


def parse_rules(folder: str, lines: Iterable[str], deadline: float) -> list[Ignore]:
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
