"""The operator's standing rules in `directives/`, and their manifest."""

import json
import logging
import threading
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from toolcrib.core import times
from toolcrib.core.config import Source
from toolcrib.core.files import Watched, write_atomically
from toolcrib.core.home import Home
from toolcrib.features.directives.parsing import File, Section, parse

log = logging.getLogger(__name__)

WARNED = 10
HAND_SET: dict[str, Any] = {
    "risk": "low",
    "version": "1.0.0",
    "status": "active",
    "dependencies": [],
}


class _Listed(BaseModel):
    model_config = ConfigDict(extra="allow")

    id: str
    sha256: str = ""


class _Manifest(BaseModel):
    model_config = ConfigDict(extra="allow")

    directives: list[_Listed] = []


class Directives:
    """Its methods may read and parse files, so the service calls them off the event loop."""

    def __init__(self, home: Home) -> None:
        self._manifest = home.directives / "manifest.json"
        self._watched = Watched(lambda: home.directives.glob("[!.]*.md"), self._read_all)
        self._parsed: dict[Source, File] = {}
        self._reading = threading.Lock()

    def sections(self, scopes: Collection[str] | None = None) -> list[Section]:
        found = (each for file in self._files() for each in file.sections)
        return [each for each in found if scopes is None or each.scope in scopes]

    def warnings(self) -> list[str]:
        return [warning for file in self._files() for warning in file.warnings]

    def manifest(self, scopes: Collection[str] | None = None) -> dict[str, Any]:
        """The manifest of the live files. Fields that people set in `manifest.json` are kept."""
        saved = self._saved()
        listed = {entry["id"]: entry for entry in saved["directives"]}
        entries = [{**HAND_SET, **listed.get(s.id, {}), **s.entry} for s in self.sections(scopes)]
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
        """How the live rules differ from those in `manifest.json`."""
        live = {section.id: section.entry for section in self.sections(scopes)}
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

    def _files(self) -> list[File]:
        with self._reading:
            return self._watched.get()

    def _read_all(self, paths: list[Path]) -> list[File]:
        """Only the files whose text has changed are parsed again."""
        parsed = {}
        for path in paths:
            if path.stem.lower() != "readme" and path.is_file():
                source = Source.read(path)
                parsed[source] = self._parsed.get(source) or parse(path.stem, source.text)
                for warning in () if source in self._parsed else parsed[source].warnings[:WARNED]:
                    log.warning("%s", warning)
        self._parsed = parsed
        return list(parsed.values())

    def _saved(self) -> dict[str, Any]:
        source = Source.read(self._manifest)
        return source.validate(_Manifest, source.json()).model_dump()
