"""Documents that were read lately, so that reading on does not convert a long one again."""

import time
from collections.abc import Hashable

from toolcrib.documents.document import Document

KEPT_SECONDS = 600
KEPT_CHARS = 8_000_000
KEPT_DOCUMENTS = 256


class Recent:
    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[float, Document]] = {}

    def get(self, key: Hashable) -> Document | None:
        kept = self._kept.get(key)
        return kept[1] if kept and time.monotonic() - kept[0] < KEPT_SECONDS else None

    def keep(self, key: Hashable, document: Document) -> None:
        kept = self._kept
        kept.pop(key, None)
        if document.image or len(document.text) > KEPT_CHARS:
            return
        kept[key] = time.monotonic(), document
        while len(kept) > KEPT_DOCUMENTS or sum(len(d.text) for _, d in kept.values()) > KEPT_CHARS:
            del kept[next(iter(kept))]
