"""The file: a ZIP of `tables/<name>.jsonl`, `home/<path>` and a manifest with their checksums."""

import hashlib
import lzma
import time
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import IO, Annotated, Any

from pydantic import BaseModel, Field

from toolcrib.core import times
from toolcrib.core.errors import ToolcribError
from toolcrib.db.migrate import revisions

MANIFEST = "toolcrib-backup.json"
LAYOUT = 1
_MANIFEST_BYTES = 1 << 26
# What zipfile, its decompressors and the manifest's model raise for a corrupt file.
_CORRUPTION_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(EOFError, KeyError, OSError, RuntimeError, ValueError),
)


class Header(BaseModel):
    """What every release, past or future, can read of a manifest."""

    layout: int = LAYOUT
    release: str = Field(default_factory=lambda: version("toolcrib"))
    revision: str | None
    """The database's format. None in an older backup, of a home that had no database yet."""


class Table(BaseModel):
    sha256: str
    columns: list[str]
    rows: int


class File(BaseModel):
    sha256: str
    mode: Annotated[int, Field(ge=0, le=0o777)]


class Manifest(Header):
    created_at: str = Field(default_factory=lambda: str(times.iso(times.now())))
    has_profiles: bool = False
    """Even if empty: a home without that folder would get the starter agents."""
    tables: dict[str, Table] = {}
    files: dict[str, File] = {}
    links: dict[str, str] = {}
    """The links that lead out of a skill, with their targets as they were written."""

    def summary(self) -> str:
        rows = sum(table.rows for table in self.tables.values())
        return f"{rows:,} rows and {len(self.files):,} files"


def refusal(problem: str) -> ToolcribError:
    return ToolcribError(f"{problem} Nothing was changed.")


def damaged(cause: object) -> ToolcribError:
    why = str(cause).partition("\n")[0][:200]
    return refusal(f"This file is damaged, or is no Toolcrib backup ({why}). Use another copy.")


def is_backup(path: Path) -> bool:
    with suppress(*_CORRUPTION_ERRORS), zipfile.ZipFile(path) as archive:
        return MANIFEST in archive.namelist()
    return False


def sha256(file: Any) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()


def add(archive: zipfile.ZipFile, name: str, chunks: Iterable[bytes]) -> str:
    """Write a member, and return its checksum."""
    member, checksum = zipfile.ZipInfo(name, time.localtime()[:6]), hashlib.sha256()
    member.compress_type = zipfile.ZIP_DEFLATED
    with archive.open(member, "w", force_zip64=True) as file:
        for chunk in chunks:
            checksum.update(chunk)
            file.write(chunk)
    return checksum.hexdigest()


@contextmanager
def open_verified(file: IO[bytes]) -> Iterator[tuple[zipfile.ZipFile, Manifest]]:
    """Open a backup, after verifying its manifest and every checksum."""
    try:
        archive = zipfile.ZipFile(file)
        with archive.open(MANIFEST) as member:
            text = member.read(_MANIFEST_BYTES)
        _refuse_newer(Header.model_validate_json(text))
        manifest = Manifest.model_validate_json(text)
        sums = {f"tables/{name}.jsonl": table.sha256 for name, table in manifest.tables.items()}
        sums |= {f"home/{name}": entry.sha256 for name, entry in manifest.files.items()}
        if odd := set(archive.namelist()) ^ {MANIFEST, *sums}:
            raise damaged(f"it and its manifest differ on {min(odd)!r}")
        for name, expected in sums.items():
            with archive.open(name) as member:
                if sha256(member) != expected:
                    raise damaged(f"{name!r} fails its checksum")
    except _CORRUPTION_ERRORS as error:
        raise damaged(error) from None
    with archive:
        yield archive, manifest


def _refuse_newer(header: Header) -> None:
    if header.layout != LAYOUT or header.revision not in (None, *revisions()):
        raise refusal(
            f"This backup is from a newer release of Toolcrib ({header.release[:40]}). "
            "Upgrade, then restore it."
        )
