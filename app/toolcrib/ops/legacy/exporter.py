"""Writing the older files, from one snapshot."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from toolcrib.core.errors import ToolcribError
from toolcrib.core.files import replacing, write_atomically
from toolcrib.core.home import PROFILES_DOCUMENTS, USERS_DOCUMENTS, Home
from toolcrib.db import Database
from toolcrib.features.continuation import store as continuations
from toolcrib.ops.legacy.formats import FORMATS


def as_line(row: dict[str, Any]) -> bytes:
    text = json.dumps(row, ensure_ascii=False)
    for char in "\x85\u2028\u2029":  # some readers would end the line at these
        text = text.replace(char, f"\\u{ord(char):04x}")
    return text.encode(errors="backslashreplace") + b"\n"


def export_home(
    home: Home, database: Database, folder: Path, force: bool
) -> Iterator[tuple[Path, str]]:
    """Each file, with what it holds, as it is written."""
    files = [*home.data.glob(PROFILES_DOCUMENTS), *home.data.glob(USERS_DOCUMENTS)]
    documents = {folder / path.relative_to(home.root): path.read_bytes() for path in files}
    with database.snapshot() as db:
        for row in continuations.every(db):
            path = folder / "data" / row.profile / row.user_folder / "continuation.md"
            documents[path] = row.text.encode(errors="replace")
        targets = [*(folder / each.path for each in FORMATS), *documents]
        if (taken := [path for path in targets if path.exists()]) and not force:
            raise ToolcribError(f"{taken[0]} exists. Name another folder, or use --force.")
        for path in taken:
            path.chmod(0o600)  # which the new one inherits
        for kind in FORMATS:
            count = 0
            with replacing(folder / kind.path, mode=0o600) as file:
                for line in kind.export(db):
                    file.write(as_line(line))
                    count += 1
            yield folder / kind.path, f"{count} rows"
    for path, data in sorted(documents.items()):
        write_atomically(path, data, mode=0o600)
        yield path, "copied"
