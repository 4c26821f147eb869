"""The rows of a JSONL file, one at a time, however it was saved."""

import io
import json
import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, BinaryIO

import ijson

from toolcrib.core import jsontext
from toolcrib.core.files import NOT_UTF8
from toolcrib.core.limits import REQUEST_BYTES


@dataclass(slots=True)
class Row:
    number: int
    text: str
    value: dict[str, Any] | None = None
    problem: str = ""

    def as_bytes(self) -> bytes:
        """As UTF-8, and with the bytes of another encoding as they came."""
        try:
            return self.text.encode(errors="surrogateescape")
        except UnicodeEncodeError:  # half a surrogate pair, which JSON writes as an escape
            return self.text.encode(errors="backslashreplace")


def read_rows(file: BinaryIO) -> Generator[Row, None, None]:
    file.seek(0)
    head = file.read(4096)
    file.seek(0)
    encoding = json.detect_encoding(head)
    # A byte that is not UTF-8 is kept, so that only its own row is rejected.
    text = io.TextIOWrapper(file, encoding, "surrogateescape" if "8" in encoding else "replace")
    try:
        is_array = re.match(r"\s*\[\s*[{\]]", head.decode(encoding, "ignore"))
        yield from _items(text) if is_array else _lines(text)
    finally:
        text.detach()


def _lines(file: io.TextIOBase) -> Iterator[Row]:
    for number, text in enumerate(iter(lambda: file.readline(REQUEST_BYTES), ""), 1):
        if len(text) == REQUEST_BYTES and not text.endswith("\n"):
            while (rest := file.readline(REQUEST_BYTES)) and not rest.endswith("\n"):
                pass
            yield Row(number, text, problem="the line is longer than 10 MB")
        # Joining two files leaves the second one's byte order mark in the middle.
        elif text := text.lstrip("\ufeff").strip():
            yield _parse(number, text)


def _items(file: io.TextIOBase) -> Iterator[Row]:
    """In an array, an item's number stands for its line."""
    number = 0
    try:
        for number, item in enumerate(_array_values(file), 1):
            yield _parse(number, json.dumps(item, ensure_ascii=False))
    except (ijson.JSONError, ValueError, RecursionError) as error:
        yield Row(
            number + 1, "", problem=f"the array breaks off here, and the rest was not read: {error}"
        )


def _array_values(file: io.TextIOBase) -> Iterator[Any]:
    """Not `ijson.items`, which spells out each value's path: that is quadratic in the depth."""
    # The C backends lose large integers and odd escapes.
    events = ijson.get_backend("python").basic_parse(_Utf8(file), use_float=True)
    depth, builder = 0, ijson.ObjectBuilder()
    for event, value in islice(events, 1, None):
        depth += event.startswith("start_") - event.startswith("end_")
        if depth >= 0:
            builder.event(event, value)
        if depth == 0:
            yield builder.value
            builder = ijson.ObjectBuilder()


@dataclass
class _Utf8:
    file: io.TextIOBase

    def read(self, size: int) -> bytes:
        return self.file.read(size).encode(errors="backslashreplace")


def _parse(number: int, text: str) -> Row:
    try:
        value = jsontext.loads_exactly(text)
    except ValueError as error:
        cause = (
            f"{error.msg} column {error.colno}"
            if isinstance(error, json.JSONDecodeError)
            else error
        )
        return Row(number, text, problem=f"not valid JSON: {cause}")
    if not isinstance(value, dict):
        return Row(number, text, problem="not a JSON object")
    return Row(number, text, value, NOT_UTF8 if re.search("[\udc80-\udcff]", text) else "")
