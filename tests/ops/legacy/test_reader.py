import io
import json
import tracemalloc

import pytest

from toolcrib.ops.legacy.files import jsonl_files
from toolcrib.ops.legacy.reader import read_rows

ROWS = [{"text": "4 °C\u2028温\x85", "big": 2**70, "ratio": 0.1}, {"text": "two\nlines"}]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]


def read(data):
    return list(read_rows(io.BytesIO(data)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LINES),
        "\r\n".join(LINES) + "\r\n",
        "\r".join(LINES),
        "\n \n" + "\n\n".join(LINES) + "\n\t\n",
        "\n\ufeff".join(LINES),
        json.dumps(ROWS),
        "\r\n" + json.dumps(ROWS, indent=2, ensure_ascii=False),
    ],
)
def test_a_file_reads_like_a_clean_one_however_it_was_saved(text, encoding):
    assert [row.value for row in read(text.encode(encoding))] == ROWS


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b'{"text": "half', "not valid JSON"),
        (b"42", "not a JSON object"),
        (b"\0\0\0", "not valid JSON"),
        (b'{"a": ' + b"[" * 5000 + b"]" * 5000 + b"}", "64 levels"),
        (b"x" * 21 * 2**20, "10 MB"),
    ],
    ids=range(5),
)
def test_a_broken_line_is_named_and_costs_no_other(line, problem):
    first, broken, last = read(b'{"n": 1}\n\n' + line + b'\n{"n": 2}')
    assert (first.value, last.value, broken.number, last.number) == ({"n": 1}, {"n": 2}, 3, 4)
    assert problem in broken.problem


@pytest.mark.parametrize("data", ['{"n": 1}\n{"n": 2}'.encode("utf-16")[:-3], b'[{"n": 1}, {"n'])
def test_a_file_that_a_crash_cut_short_gives_what_it_has(data):
    assert [row.value for row in read(data)] == [{"n": 1}, None]


@pytest.mark.parametrize("form", [b"%b\n%b", b"[%b, %b]"])
def test_only_the_row_in_another_encoding_is_refused(form):
    data = form % ('{"n": "café €"}'.encode("cp1252"), '{"n": "café 温"}'.encode())
    refused, good = read(data)
    assert (refused.number, good.value, good.problem) == (1, {"n": "café 温"}, "")
    assert "save it as UTF-8" in refused.problem


def test_deep_nesting_in_an_array_takes_memory_in_line_with_its_size():
    tracemalloc.start()
    try:
        first, deep = read(b'[{"n": 1}, ' + b"[" * 5000 + b"]" * 5000 + b"]")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (first.value, deep.value) == ({"n": 1}, None)
    assert peak < 20_000_000


def test_the_files_that_a_restore_replaced_are_not_imported_with_their_home(tmp_path):
    replaced = tmp_path / "data/replaced/20270101"
    current, old = (home / "data/vault.jsonl" for home in (tmp_path, replaced))
    old.parent.mkdir(parents=True)
    current.touch()
    old.touch()
    assert (jsonl_files(tmp_path), jsonl_files(replaced)) == ([current], [old])
