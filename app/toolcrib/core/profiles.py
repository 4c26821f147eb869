"""The `profiles/` folder. A broken file stops its own agent, and never widens its rights."""

import logging
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from toolcrib.core.config import Source
from toolcrib.core.errors import ConfigError, RequestError, Unavailable, did_you_mean
from toolcrib.core.files import RECHECK_SECONDS
from toolcrib.core.profile import Profile
from toolcrib.core.profile_yaml import parse

log = logging.getLogger(__name__)

SUFFIXES = (".yaml", ".yml")
FEW_PROFILES = 200
"""A larger folder takes too long to scan in a request, so its list follows the background scan."""
LARGE_LIST_SECONDS = 10
Stamps = dict[str, tuple[int, ...]]


def is_profile_id(name: str) -> bool:
    return bool(re.fullmatch(r"[a-z0-9_-]+", name)) and name not in ("shared", "memory")


@dataclass
class ProfileEntry:
    """One file: its profile, or else the fault that breaks it."""

    profile: Profile | None = None
    fault: str | None = None
    warnings: list[str] = field(default_factory=list)


@dataclass
class _Loaded:
    entry: ProfileEntry
    stamps: Stamps
    """Of the profile's files as they were read. Empty if they must be read again."""
    fresh_until: float = 0


class Profiles:
    """Each profile is read when it is first needed, and again when its own file changes."""

    def __init__(self, folder: Path) -> None:
        # The registry sets this, since only it knows which tools there are.
        self.check: Callable[[Profile, Source], list[ConfigError]] = lambda profile, source: []
        self._folder = folder
        self._loaded: dict[str, _Loaded] = {}
        self._entries: dict[str, ProfileEntry] = {}
        self._scanned_until = 0.0

    def get(self, profile_id: str, *, suggest: bool = False) -> Profile:
        """The profile, or RequestError. Only for operators, `suggest` names a similar id."""
        entry = self._entry(profile_id)
        if entry is None:
            message = f"There is no profile '{profile_id[:80]}'. Add its file to profiles/."
            hint = did_you_mean(profile_id, self.entries()) if suggest else ""
            raise RequestError(404, "NOT_FOUND", message + hint)
        if entry.profile is None:
            raise Unavailable(str(entry.fault))
        return entry.profile

    def entries(self) -> dict[str, ProfileEntry]:
        """Every profile, by id, as a recent `scan` found them."""
        return self._entries if time.monotonic() < self._scanned_until else self.scan()

    def scan(self) -> dict[str, ProfileEntry]:
        """Look at every file, and read those that changed. It may run on a thread."""
        files: dict[str, list[str]] = {}
        with suppress(FileNotFoundError, NotADirectoryError):
            for name in sorted(os.listdir(self._folder)):  # noqa: PTH208, as a Path for each costs more
                if name.endswith(SUFFIXES) and not name.startswith("."):
                    files.setdefault(name.rpartition(".")[0], []).append(name)
        for id in set(self._loaded) - files.keys():
            self._loaded.pop(id, None)
        found = ((id, self._load(id, files[id])) for id in sorted(files))
        entries = {id: loaded.entry for id, loaded in found if loaded}
        if entries != self._entries:
            self._entries = entries
        fresh = RECHECK_SECONDS if len(entries) <= FEW_PROFILES else LARGE_LIST_SECONDS
        self._scanned_until = time.monotonic() + fresh
        return self._entries

    def forget(self) -> None:
        """Have every profile checked again, now that other names are known."""
        self._loaded = {}
        if len(self._entries) <= FEW_PROFILES:
            self._scanned_until = 0

    def _entry(self, id: str) -> ProfileEntry | None:
        before = self._loaded.get(id)
        if before and time.monotonic() < before.fresh_until:
            return before.entry
        if not is_profile_id(id):  # it must not become a path
            return self._entries.get(id)
        loaded = self._load(id, [id + suffix for suffix in SUFFIXES])
        if loaded is not before and len(self._entries) <= FEW_PROFILES:
            self._scanned_until = 0
        if loaded:
            loaded.fresh_until = time.monotonic() + RECHECK_SECONDS
        return loaded.entry if loaded else None

    def _stamps(self, names: list[str]) -> Stamps:
        stamps: Stamps = {}
        for name in names:
            with suppress(OSError):
                found = os.stat(f"{self._folder}/{name}")  # noqa: PTH116
                stamps[name] = found.st_mtime_ns, found.st_ctime_ns, found.st_size, found.st_ino
        return stamps

    def _load(self, id: str, names: list[str]) -> _Loaded | None:
        """The profile in these files, read again if they changed. None if there is no such file."""
        known = self._loaded  # what `forget` drops meanwhile must not come back
        if not (stamps := self._stamps(names)):
            known.pop(id, None)
            return None
        before = loaded = known.get(id)
        if loaded is None or loaded.stamps != stamps:
            loaded = self._read(id, stamps)
            if before is None or before.entry.fault != loaded.entry.fault or loaded.entry.profile:
                _report(loaded.entry)
        known[id] = loaded
        return loaded

    def _read(self, id: str, stamps: Stamps) -> _Loaded:
        *others, name = stamps
        try:
            source = Source.read(self._folder / name)
        except ConfigError as error:
            # No stamps, since the cause may pass with the file unchanged.
            return _Loaded(ProfileEntry(fault=str(error)), {})
        try:
            if others:
                raise source.fault([], f"{others[0]} names this profile too. Remove one.")
            return _Loaded(self._checked(id, source), stamps)
        except ConfigError as error:
            return _Loaded(ProfileEntry(fault=str(error)), stamps)
        except Exception as error:
            # PyYAML has errors of many kinds, as for `!!bool x`. One file must not stop the scan.
            problem = f"This file cannot be read ({type(error).__name__}). Fix the YAML."
            return _Loaded(ProfileEntry(fault=str(ConfigError(source.name, 1, problem))), {})

    def _checked(self, id: str, source: Source) -> ProfileEntry:
        if not is_profile_id(id):
            rule = "lower-case letters, digits, _ and -, and is not 'shared' or 'memory'"
            raise source.fault([], f"Rename this file: a profile's id has {rule}.")
        data = source.validate(dict, parse(source) or {})
        profile = source.validate(Profile, {**data, "id": id})
        return ProfileEntry(
            profile, warnings=[str(warning) for warning in self.check(profile, source)]
        )


def _report(entry: ProfileEntry) -> None:
    if entry.fault:
        log.error("%s", entry.fault)
    for warning in entry.warnings:
        log.warning("%s", warning)
