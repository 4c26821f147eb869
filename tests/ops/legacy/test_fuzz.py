"""No file crashes an import: each row is stored or rejected, and what is stored is exported."""

import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import LEGACY_HOME
from toolcrib.cli.options import opened
from toolcrib.ops.legacy.files import as_line, import_rows
from toolcrib.ops.legacy.formats import FORMATS
from toolcrib.ops.legacy.reader import read_rows

PIECES = [
    b"[",
    b"]",
    b"{",
    b"}",
    b'"a"',
    b'"',
    b":",
    b",",
    b"\n",
    b"\r",
    b"\\",
    b"\\ud800",
    b"1e999",
]
PIECES += [
    b'[{"a":',
    b"9" * 5000,
    b"\xff\xfe",
    b"\xfe\xff",
    b"\xef\xbb\xbf",
    b"\0",
    b"\x81",
    b"\xd8",
]
ODD = [None, True, 0, -1, 2**70, 0.5, "", " ", "\0", "\ud800", "x" * 300, [], [1], ["\ud800"], {}]
ODD += [{"a": 1}, "0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", "1900-01-01", "f" * 24]
ODD += ["scheduled", "leased", "* * * * *"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=4), max_size=12))
def test_any_bytes_read_as_rows_or_problems(pieces):
    for row in read_rows(io.BytesIO(b"".join(pieces))):
        assert (row.value is None) == bool(row.problem)


@pytest.mark.parametrize("kind", FORMATS, ids=lambda kind: kind.name)
def test_any_value_in_any_field_is_stored_or_rejected(kind, new_database, tmp_path):
    sample = json.loads((LEGACY_HOME / kind.path).read_text("utf-8").splitlines()[0])
    names = {*sample, *(field.alias or name for name, field in kind.line.model_fields.items())}
    changes = [{name: value} for name in sorted(names) for value in ODD]
    rows = [{**sample, "id": f"row{n}", **change} for n, change in enumerate(changes)]
    file, rejected = io.BytesIO("\n".join(map(json.dumps, rows)).encode()), []
    with opened(new_database() or f"sqlite:///{tmp_path}/db") as database:
        tally = import_rows(database, kind, read_rows(file), rejected.append)
        with database.snapshot() as db:
            exported = list(map(as_line, kind.export(db)))
    assert tally["added"] + tally["known"] + tally["different"] + len(rejected) == len(rows)
    assert len(exported) == tally["added"]
