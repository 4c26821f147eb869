"""The operator's standing rules in `directives/`, and their manifest."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from toolcrib.core import times
from toolcrib.core.config import Source
from toolcrib.core.files import Watched, write_atomically
from toolcrib.core.home import Home
from toolcrib.documents import headings as markdown
from toolcrib.search.words import STOP_WORDS

HAND_SET: dict[str, Any] = {
    "risk": "low",
    "version": "1.0.0",
    "status": "active",
    "dependencies": [],
}
_COMMENT_OR_CODE = re.compile(
    r"(`[^`\n]+`)|^[ \t]*<!--(?:(?!-->).)*-->[ \t]*\n|<!--.*?-->", re.S | re.M
)


@dataclass(frozen=True)
class Section:
    id: str
    scope: str
    heading: str
    body: str

    @property
    def path(self) -> str:
        return f"directives/{self.scope}.md"

    def entry(self) -> dict[str, Any]:
        """What the manifest says of it, but for the fields that people set."""
        text = f"{self.heading}\n{self.body}"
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


class _Listed(BaseModel):
    model_config = ConfigDict(extra="allow")

    id: str
    sha256: str = ""


class _Manifest(BaseModel):
    model_config = ConfigDict(extra="allow")

    directives: list[_Listed] = []


class Directives:
    def __init__(self, home: Home) -> None:
        self._manifest = home.directives / "manifest.json"
        self._watched = Watched(lambda: home.directives.glob("[!.]*.md"), _read_all)

    def sections(self, scopes: Collection[str] | None = None) -> list[Section]:
        return [each for each in self._watched.get() if scopes is None or each.scope in scopes]

    def manifest(self, scopes: Collection[str] | None = None) -> dict[str, Any]:
        """From the live files, with whatever else `manifest.json` holds kept."""
        saved = self._saved()
        listed = {entry["id"]: entry for entry in saved["directives"]}
        entries = [{**HAND_SET, **listed.get(s.id, {}), **s.entry()} for s in self.sections(scopes)]
        defaults = {"root_paths": ["directives/"], "default_retrieval_mode": "keyword_hybrid"}
        fixed = {
            "manifest_version": 1,
            "generated_utc": times.iso(times.now()),
            "hash_algo": "sha256",
        }
        return fixed | defaults | saved | fixed | {"directives": entries}

    def write_manifest(self) -> int:
        manifest = self.manifest()
        text = json.dumps(manifest, indent=2, ensure_ascii=False) + "\n"
        write_atomically(self._manifest, text.encode())
        return len(manifest["directives"])

    def changes(self, scopes: Collection[str]) -> dict[str, Any]:
        live = {section.id: section.entry() for section in self.sections(scopes)}
        saved = {
            e["id"]: e for e in self._saved()["directives"] if e["id"].rpartition(".")[0] in scopes
        }
        both = [id for id in live if id in saved]
        groups = {
            "added": [live[id] for id in live if id not in saved],
            "removed": [saved[id] for id in saved if id not in live],
            "changed": [live[id] for id in both if live[id]["sha256"] != saved[id]["sha256"]],
        }
        return {
            **{f"total_{name}": len(group) for name, group in groups.items()},
            "unchanged_count": len(both) - len(groups["changed"]),
            **{
                name: [{key: entry.get(key) for key in ("id", "name", "scope")} for entry in group]
                for name, group in groups.items()
            },
        }

    def _saved(self) -> dict[str, Any]:
        source = Source.read(self._manifest)
        return source.validate(_Manifest, source.json()).model_dump()


def _read_all(paths: list[Path]) -> list[Section]:
    files = (path for path in paths if path.stem.lower() != "readme" and path.is_file())
    return [section for path in files for section in _cut(path.stem, Source.read(path).text)]


def _cut(scope: str, text: str) -> Iterator[Section]:
    text = _without_comments(re.sub("\r\n?", "\n", text))
    lines = markdown.lines_of(text)
    taken: set[str] = set()
    for heading in markdown.headings(text):
        if body := "".join(lines[heading.line + 1 : heading.end]).strip():
            kept = re.sub("[^a-z0-9 _]", "", heading.title.lower())
            slug = unique = re.sub("[ _]+", "_", kept).strip("_")
            repeat = 1
            while unique in taken:
                repeat += 1
                unique = f"{slug}_{repeat}"
            taken.add(unique)
            yield Section(f"{scope}.{unique}", scope, heading.title, body)


def _without_comments(text: str) -> str:
    """In code, a comment is content. A comment may hold a whole section, fences and all."""
    fenced = {line for block in markdown.fences(text) for line in block}

    def drop(match: re.Match[str]) -> str:
        return match[0] if match[1] or text.count("\n", 0, match.start()) in fenced else ""

    return _COMMENT_OR_CODE.sub(drop, text)
