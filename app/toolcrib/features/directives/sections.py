"""The operator's standing rules in `directives/`: cutting files into rules, and their manifest."""

import hashlib
import json
import logging
import re
import threading
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from toolcrib.core import times
from toolcrib.core.config import Source
from toolcrib.core.files import Watched, write_atomically
from toolcrib.core.home import Home
from toolcrib.documents import headings as markdown
from toolcrib.search.words import STOP_WORDS

log = logging.getLogger(__name__)

MOST_WARNINGS = 10
HAND_SET = {"risk": "low", "version": "1.0.0", "status": "active", "dependencies": list[str]()}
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


class _Listed(BaseModel, extra="allow"):
    id: str
    sha256: str = ""


class _Manifest(BaseModel, extra="allow"):
    directives: list[_Listed] = []


class Directives:
    """Its methods may read and parse files, so the service calls them off the event loop."""

    def __init__(self, home: Home) -> None:
        self._manifest = home.directives / "manifest.json"
        self._watched = Watched(lambda: home.directives.glob("[!.]*.md"), _read_all)
        self._reading = threading.Lock()

    def sections(self, scopes: Collection[str] | None = None) -> list[Section]:
        return [each for each in self._read()[0] if scopes is None or each.scope in scopes]

    def warnings(self) -> list[str]:
        return self._read()[1]

    def manifest(self, scopes: Collection[str] | None = None) -> dict[str, Any]:
        """The manifest of the live files. Fields that people set in `manifest.json` are kept."""
        saved = self._saved()
        listed = {entry["id"]: entry for entry in saved["directives"]}
        entries = [{**HAND_SET, **listed.get(s.id, {}), **s.entry} for s in self.sections(scopes)]
        defaults = {"root_paths": ["directives/"], "default_retrieval_mode": "keyword_hybrid"}
        now = times.iso(times.now())
        fixed = {"manifest_version": 1, "generated_utc": now, "hash_algo": "sha256"}
        return fixed | defaults | saved | fixed | {"directives": entries}

    def write_manifest(self) -> int:
        manifest = self.manifest()
        text = json.dumps(manifest, indent=2, ensure_ascii=False) + "\n"
        write_atomically(self._manifest, text.encode())
        return len(manifest["directives"])

    def changes(self, scopes: Collection[str]) -> dict[str, Any]:
        """How the live rules differ from those in `manifest.json`."""
        live = {section.id: section.entry for section in self.sections(scopes)}
        listed = self._saved()["directives"]
        saved = {each["id"]: each for each in listed if each["id"].rpartition(".")[0] in scopes}
        both = [id for id in live if id in saved]
        groups = {
            "added": [live[id] for id in live if id not in saved],
            "removed": [saved[id] for id in saved if id not in live],
            "changed": [live[id] for id in both if live[id]["sha256"] != saved[id]["sha256"]],
        }
        found: dict[str, Any] = {"unchanged_count": len(both) - len(groups["changed"])}
        for name, group in groups.items():
            found[f"total_{name}"] = len(group)
            found[name] = [{k: entry.get(k) for k in ("id", "name", "scope")} for entry in group]
        return found

    def _read(self) -> tuple[list[Section], list[str]]:
        with self._reading:
            return self._watched.get()

    def _saved(self) -> dict[str, Any]:
        source = Source.read(self._manifest)
        return source.validate(_Manifest, source.json()).model_dump()


def _read_all(paths: list[Path]) -> tuple[list[Section], list[str]]:
    files = (path for path in paths if path.stem.lower() != "readme" and path.is_file())
    parsed = [parse(path.stem, Source.read(path).text) for path in files]
    warnings = [each for _, some in parsed for each in some][:MOST_WARNINGS]
    for warning in warnings:
        log.warning("%s", warning)
    return [each for sections, _ in parsed for each in sections], warnings


def parse(scope: str, text: str) -> tuple[list[Section], list[str]]:
    """A file's rules, and warnings."""
    text = re.sub("\r\n?", "\n", text)
    kept = "".join(_outside_comments(text))
    return list(_sections(scope, kept)), list(_near_headings(scope, text, kept))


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
