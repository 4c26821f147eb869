"""Cutting a file of directives into its rules."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from toolcrib.documents import headings as markdown
from toolcrib.search.words import STOP_WORDS

_CODE_OR_COMMENT = re.compile(r"`[^`\n]{1,2000}`|<!--")
_REST_OF_LINE = re.compile(r"[ \t]*\n")
# Typed with no space, or with one that Markdown does not take for a space.
_NEAR_HEADING = re.compile(r" {0,3}##[^# \t\n]")


@dataclass(frozen=True)
class Section:
    id: str
    scope: str
    heading: str
    text: str
    """The heading, and the body on the lines after it."""

    @property
    def path(self) -> str:
        return f"directives/{self.scope}.md"

    @property
    def body(self) -> str:
        return self.text[len(self.heading) + 1 :]

    @cached_property
    def entry(self) -> dict[str, Any]:
        """Its entry in the manifest, without the fields that people set."""
        text = self.text
        words = (w for w in re.findall(r"[^\W\d_]{3,}", text.lower()) if w not in STOP_WORDS)
        return {
            "id": self.id,
            "name": self.heading,
            "scope": self.scope,
            "sha256": hashlib.sha256(text.encode()).hexdigest(),
            "path": self.path,
            "summary": " ".join(self.body.split())[:200],
            "triggers": [word for word, _ in Counter(words).most_common(10)],
            "token_estimate": len(text) // 4,
        }


class File(NamedTuple):
    sections: list[Section]
    warnings: list[str]


def parse(scope: str, text: str) -> File:
    text = re.sub("\r\n?", "\n", text)
    kept = "".join(_outside_comments(text))
    return File(list(_sections(scope, kept)), list(_near_headings(scope, text, kept)))


def _sections(scope: str, text: str) -> Iterator[Section]:
    lines = markdown.lines_of(text)
    taken: set[str] = set()
    repeats: dict[str, int] = {}
    for heading in markdown.headings(text):
        if body := "".join(lines[heading.line + 1 : heading.end]).strip():
            kept = re.sub("[^a-z0-9 _]", "", heading.title.lower())
            slug = unique = re.sub("[ _]+", "_", kept).strip("_")
            while unique in taken:
                repeats[slug] = repeats.get(slug, 1) + 1
                unique = f"{slug}_{repeats[slug]}"
            taken.add(unique)
            yield Section(f"{scope}.{unique}", scope, heading.title, f"{heading.title}\n{body}")


def _near_headings(scope: str, text: str, kept: str) -> Iterator[str]:
    """A warning for each line outside code and comments that was surely meant as a heading."""
    near = [(n, line) for n, line in enumerate(kept.split("\n")) if _NEAR_HEADING.match(line)]
    fenced = _fenced_lines(kept) if near else set()
    meant = {line.rstrip() for number, line in near if number not in fenced}
    for number, line in enumerate(text.split("\n") if meant else (), 1):
        if (typed := line.partition("<!--")[0].rstrip()) in meant:
            problem = f"'{typed.strip()[:80]}' starts no rule. Put a plain space after ##."
            yield f"directives/{scope}.md:{number}: {problem}"


def _outside_comments(text: str) -> Iterator[str]:
    """The pieces of text between HTML comments. In code, a comment is content."""
    fenced = _fenced_lines(text) if "<!--" in text else set()
    start = at = line = counted = 0
    while found := _CODE_OR_COMMENT.search(text, at):
        at = found.end()
        line, counted = line + text.count("\n", counted, at), at
        if found[0] != "<!--" or line in fenced:
            continue
        if (close := text.find("-->", at)) < 0:
            break
        before, at = text[start : found.start()], close + len("-->")
        bare = before.rstrip(" \t")
        starts_line = start + len(bare) == 0 or text[start + len(bare) - 1] == "\n"
        if starts_line and (rest := _REST_OF_LINE.match(text, at)):
            before, at = bare, rest.end()
        yield before
        start = at
    yield text[start:]


def _fenced_lines(text: str) -> set[int]:
    return {line for block in markdown.fences(text) for line in block}
