"""Finding one memory's text in the call log, where it may be cut, escaped or redacted."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from toolcrib.calls.record import CallRecord
from toolcrib.core.jsontext import dumps
from toolcrib.core.secrets import redact
from toolcrib.db.columns import json_text
from toolcrib.search.words import query_terms, terms

ERASED = "[erased]"
FIELDS = ("arguments", "result", "original", "structured", "approval")
"""The fields of a call's record that may hold text."""
DISTINCT_CHARS = 16
"""A shorter text, found inside another, may be there by chance."""
CUT_OFF_CHARS = 6
"""Arguments that break off in the text count as a copy from this many characters on."""

_CUT = re.compile(r"\n\[truncated: \d+ characters\.[^\]]*\]\n")
_KEPT = ("action", "id", "memory_id", "replaces", "scope")


class Copies:
    def __init__(self, memory_id: str, texts: Iterable[str]) -> None:
        self._id = memory_id
        whole = {form.strip() for text in texts for form in (text, redact(text))} - {""}
        # Arguments that could not be read are logged as the JSON text that they came as.
        quoted = {encode(text)[1:-1] for text in whole for encode in (json_text, dumps)}
        self._texts = sorted(whole | quoted, key=len, reverse=True)
        self._terms = {term for text in whole for term in query_terms(text)}

    @property
    def pieces(self) -> set[str]:
        """The stored JSON of a call that has a copy holds one of these."""
        starts = [self._id, *(text[:DISTINCT_CHARS] for text in self._texts)]
        starts += [f'"{text[:CUT_OFF_CHARS]}' for text in self._texts]
        return {json_text(start)[1:-1] for start in starts}

    def clean(self, entry: CallRecord) -> CallRecord:
        """The call's record with every copy replaced by `ERASED`."""
        own, failed = entry.tool == "memory", entry.ok is False
        values = {name: self._without(getattr(entry, name), own, failed) for name in FIELDS}
        arguments = values["arguments"]
        if isinstance(arguments, str):
            values["arguments"] = self._without_cut_off(arguments)
        elif own and isinstance(arguments, dict) and isinstance(arguments.get("query"), str):
            values["arguments"]["query"] = self._without_words(arguments["query"], entry.result)
        return replace(entry, **values)

    def resembles(self, entry: CallRecord) -> bool:
        """Whether the call holds a text that starts as the memory does, over many words."""
        stored = json_text([getattr(entry, name) for name in FIELDS])
        starts = (text[: 4 * DISTINCT_CHARS] for text in self._texts)
        return any(len(s) >= DISTINCT_CHARS and json_text(s)[1:-1] in stored for s in starts)

    def _without(self, value: Any, own: bool, failed: bool) -> Any:
        if isinstance(value, list):
            return [self._without(item, own, failed) for item in value]
        if isinstance(value, dict):
            cleaned = {key: self._without(item, own, failed) for key, item in value.items()}
            names_it = self._id in (value.get(key) for key in ("id", "memory_id", "replaces"))
            if own and (cleaned.get("text") == ERASED or (names_it and "status" not in value)):
                # Its tags and source may reveal it too.
                return {k: v if k in (*_KEPT, "index") else ERASED for k, v in cleaned.items()}
            return cleaned
        if not isinstance(value, str):
            return value
        ends = _CUT.split(value.strip())
        for text in self._texts:
            # An add that failed as too long has the same start, and another end.
            is_same_end = text.endswith(ends[-1]) or (own and failed)
            is_cut = len(ends) > 1 and text.startswith(ends[0]) and is_same_end
            if is_cut or (own and value.strip() == text):
                return ERASED
            if len(text) >= DISTINCT_CHARS:
                value = value.replace(text, ERASED)
        return value

    def _without_cut_off(self, raw: str) -> str:
        """Erase the text from unparsed arguments, which may break off in the middle of it."""
        head, *rest = _CUT.split(raw)
        for text in self._texts:
            head = head.replace(f'"{text}"', f'"{ERASED}"')
            for start in re.finditer(re.escape(f'"{text[:CUT_OFF_CHARS]}'), head):
                if text.startswith(head[start.start() + 1 :].rstrip()):
                    return f'{head[: start.start()]}"{ERASED}'
        return raw if rest else head

    def _without_words(self, query: str, result: Any) -> str:
        """A query that found the memory loses the words that only this result holds."""
        found = result.get("memories") if isinstance(result, dict) else None
        shown = [each for each in found or () if isinstance(each, dict)]
        others = [each for each in shown if each.get("id") != self._id]
        if len(others) == len(shown):
            return query
        own = self._terms.difference(*(terms(str(each.get("text"))) for each in others))
        return re.sub(r"\S+", lambda word: ERASED if own & set(terms(word[0])) else word[0], query)
