"""Memory's ranking, fitted to tools: a tool has a name, and its query is a request."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from toolcrib.search.index import Floats, unpack
from toolcrib.search.models import Models
from toolcrib.search.texts import Found, TextSearch
from toolcrib.search.words import Forms, Query, terms

if TYPE_CHECKING:
    from toolcrib.search.embeddings.models import Encoder

NAME_WEIGHT = 0.5
ASKING_WEIGHT = 0.5

# The mean vector of these is subtracted from each query. What all requests share says nothing of
# the tool, and would favour descriptions that sound like a request.
_GENERIC_REQUESTS = (
    "Can you help me with this?",
    "I need some information about something specific.",
    "Please find the best options for me, and give me the details.",
    "Could you show me the latest ones?",
    "I am looking for a tool that can do this for me.",
    "How can I get a list of them?",
    "I want to create a new one. Can you assist me?",
    "What would you recommend, based on my preferences?",
    "Is there a way to check this quickly?",
    "Can you provide an overview, and explain how it works?",
    "I'd like to know more about it.",
    "Search for it, and tell me what you find.",
)
_ASKING_WORDS = (
    "help need want please provide give show tell find look looking like know use using tool"
    " information assist specific make"
)


class ToolSearch(TextSearch):
    """Each text is `name: description`."""

    def __init__(self, models: Models) -> None:
        super().__init__(models)
        self._asking: tuple[Encoder, Floats, set[str]] | None = None

    async def rank_when_ready(
        self, text: str, texts: Sequence[str], limit: int, deadline: float
    ) -> Found[int]:
        """Until the deadline, wait for the model and for new texts' vectors."""
        while True:
            found, loader = await self.rank(text, texts, limit), self.models.encoder
            is_loading = found.retrieval == "keyword" and loader.wanted() and not loader.failed
            if not (is_loading or found.retrieval == "partial") or time.monotonic() > deadline:
                return found
            await asyncio.sleep(0.25)

    def stored(self, encoder: "Encoder", text: str) -> bytes:
        """The name is embedded apart, since a long description would drown it."""
        name, _, description = text.partition(": ")
        of_name, rows = (
            unpack(encoder.stored(t), encoder.size) for t in (name, description or name)
        )
        rows += NAME_WEIGHT * of_name[0]
        return bytes((rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype("<f2").tobytes())

    async def query(self, text: str, words: Sequence[Forms], encoder: "Encoder") -> Query:
        if self._asking is None or self._asking[0] is not encoder:
            vectors = await self.models.run(
                lambda: [encoder.query(each) for each in _GENERIC_REQUESTS]
            )
            mean = np.mean(vectors, axis=0)
            self._asking = encoder, mean, set(terms(_ASKING_WORDS))
        _, asking, asking_terms = self._asking
        telling = [forms for forms in words if forms[0] not in asking_terms]
        query = await super().query(text, telling or words, encoder)
        return replace(query, vector=query.vector - ASKING_WEIGHT * asking, in_context=False)
