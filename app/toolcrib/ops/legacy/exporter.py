"""Writing the older files, from one snapshot."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from toolcrib.core.errors import ToolcribError
from toolcrib.core.files import replacing, write_atomically
from toolcrib.core.home import Home, continuation_documents
from toolcrib.db import Database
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
    documents = [path.relative_to(home.root) for path in continuation_documents(home.data)]
    targets = [folder / each.path for each in FORMATS] + [folder / name for name in documents]
    if not force and (taken := [path for path in targets if path.exists()]):
        raise ToolcribError(f"{taken[0]} exists. Name another folder, or overwrite with --force.")
    with database.snapshot() as db:
        for kind in FORMATS:
            count = 0
            with replacing(folder / kind.path) as file:
                for row in kind.export(db):
                    file.write(as_line(row))
                    count += 1
            yield folder / kind.path, f"{count} rows"
    for name in documents:
        write_atomically(folder / name, (home.root / name).read_bytes())
        yield folder / name, "copied"
