"""The `profiles/` folder. A broken file stops its own agent, and never widens its rights."""

import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from toolcrib.core.config import Source
from toolcrib.core.errors import ConfigError, RequestError, Unavailable, did_you_mean
from toolcrib.core.files import RECHECK_SECONDS, Watched
from toolcrib.core.profile import Profile

log = logging.getLogger(__name__)

SUFFIXES = (".yaml", ".yml")
FEW_PROFILES = 200
"""A larger folder takes too long to scan in a request, so its list follows the background scan."""
LARGE_LIST_SECONDS = 10


def is_profile_id(name: str) -> bool:
    return bool(re.fullmatch(r"[a-z0-9_-]+", name)) and name not in ("shared", "memory")


@dataclass
class ProfileEntry:
    """One file: its profile, or else the fault that breaks it."""

    profile: Profile | None = None
    fault: str | None = None
    warnings: list[str] = field(default_factory=list)
    source: Source | None = None


class Profiles:
    """Each profile is read when it is first needed, and again when its own file changes."""

    def __init__(self, folder: Path) -> None:
        # The registry sets this, since only it knows which tools there are.
        self.check: Callable[[Profile, Source], list[ConfigError]] = lambda profile, source: []
        self._folder = folder
        self._files: dict[str, Watched[ProfileEntry | None]] = {}
        self._entries: dict[str, ProfileEntry] = {}
        self._scanned_until = 0.0

    def get(self, profile_id: str, *, suggest: bool = False) -> Profile:
        """The profile, or RequestError. Only for operators, `suggest` names a similar id."""
        # An id that is not valid must not become a path.
        entry = (self._entry if is_profile_id(profile_id) else self._entries.get)(profile_id)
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
        ids = set(self._files)
        with suppress(FileNotFoundError, NotADirectoryError):
            paths = (path for path in self._folder.iterdir() if not path.name.startswith("."))
            ids |= {path.stem for path in paths if path.suffix in SUFFIXES}
        self._entries = {id: entry for id in sorted(ids) if (entry := self._entry(id, now=True))}
        fresh = RECHECK_SECONDS if len(self._entries) <= FEW_PROFILES else LARGE_LIST_SECONDS
        self._scanned_until = time.monotonic() + fresh
        return self._entries

    def forget(self) -> None:
        """Have every profile checked again, now that other names are known."""
        self._files = {}
        self._expire_list()

    def _expire_list(self) -> None:
        if len(self._entries) <= FEW_PROFILES:
            self._scanned_until = 0

    def _entry(self, id: str, now: bool = False) -> ProfileEntry | None:
        files = self._files  # what `forget` drops meanwhile must not come back
        if (file := files.get(id)) is None:
            paths = [self._folder / f"{id}{suffix}" for suffix in SUFFIXES]
            file = files[id] = Watched(lambda: paths, partial(self._read, id))
        try:
            entry = file.get(now=now)
        except ConfigError as error:  # the file could not be read
            return self._reported(id, ProfileEntry(fault=str(error)))
        if entry is None:
            files.pop(id, None)
        return entry

    def _read(self, id: str, paths: list[Path]) -> ProfileEntry | None:
        if not paths:
            return None
        self._expire_list()
        source = Source.read(paths[-1])
        try:
            if len(paths) > 1:
                raise source.fault([], f"{paths[0].name} names this profile too. Remove one.")
            entry = self._checked(id, source)
        except ConfigError as error:
            entry = ProfileEntry(fault=str(error))
        except Exception as error:  # such as an alias inside itself. It must not stop the scan.
            problem = f"This file cannot be read ({type(error).__name__}). Fix the YAML."
            entry = ProfileEntry(fault=str(source.fault([], problem)))
        return self._reported(id, entry)

    def _checked(self, id: str, source: Source) -> ProfileEntry:
        if not is_profile_id(id):
            rule = "lower-case letters, digits, _ and -, and is not 'shared' or 'memory'"
            raise source.fault([], f"Rename this file: a profile's id has {rule}.")
        data = source.validate(dict, source.yaml() or {})
        profile = source.validate(Profile, {**data, "id": id})
        warnings = [str(each) for each in self.check(profile, source)]
        return ProfileEntry(profile, warnings=warnings, source=source)

    def _reported(self, id: str, entry: ProfileEntry) -> ProfileEntry:
        """Log what is wrong, unless the last scan found the same fault."""
        if entry.fault and entry != self._entries.get(id):
            log.error("%s", entry.fault)
        for warning in entry.warnings:
            log.warning("%s", warning)
        return entry
