"""The rows of a JSONL file, one at a time, however it was saved."""

import io
import json
import re
from collections.abc import Generator, Iterator
from itertools import count
from typing import Any, BinaryIO, NamedTuple

from toolcrib.core import jsontext
from toolcrib.core.files import NOT_UTF8
from toolcrib.core.limits import REQUEST_BYTES

_BEFORE_ITEM = re.compile(r"\s*[\[,]\s*")
_ARRAY_END = re.compile(r"\s*(\[\s*)?]\s*")


class Row(NamedTuple):
    number: int
    """Its line, or its place in an array."""
    text: str
    value: dict[str, Any] | None = None
    problem: str = ""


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
    """The items of one array, from a buffer that always has room for the longest."""
    text, end, decoder = "", 0, json.JSONDecoder()
    for number in count(1):
        if len(text) - end < REQUEST_BYTES and (more := file.read(REQUEST_BYTES)):
            text, end = text[end:] + more, 0
        if _ARRAY_END.fullmatch(text, end):
            return
        start = found.end() if (found := _BEFORE_ITEM.match(text, end)) else end
        try:
            _, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            yield Row(number, "", problem=f"{cause}: the rest of the array was not read")
            return
        yield _parse(number, text[start:end].replace("\n", " "))


def _parse(number: int, text: str) -> Row:
    try:
        value = jsontext.loads_exactly(text)
    except ValueError as error:
        return Row(number, text, problem=f"not valid JSON: {error}".replace("line 1 ", ""))
    if not isinstance(value, dict):
        return Row(number, text, problem="not a JSON object")
    return Row(number, text, value, NOT_UTF8 if re.search("[\udc80-\udcff]", text) else "")
