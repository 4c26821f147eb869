"""Ranking: which memories, or which directives, best answer a query."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from toolcrib.core.home import Home
from toolcrib.core.settings import SettingsFile
from toolcrib.core.words import bm25, query_terms, terms
from toolcrib.db import Database
from toolcrib.stores import memories, memory_search

MAX_QUERY_TERMS = 200


@dataclass(frozen=True)
class Found:
    retrieval: str
    memories: list[dict[str, Any]]


class Recall:
    def __init__(self, db: Database, settings: SettingsFile, home: Home) -> None:
        self._db = db
        self._settings = settings

    async def search(self, query: str, only: memories.Filter, limit: int) -> Found:
        wanted = query_terms(query)[:MAX_QUERY_TERMS]
        hits = await self._db.read(memory_search.by_keyword, wanted, only.conditions(), limit)
        best = max((score for _, score in hits), default=1)
        scored = [{**memories.view(row), "score": round(score / best, 3)} for row, score in hits]
        return Found("keyword", scored)

    async def rank(self, query: str, texts: Sequence[str]) -> list[int]:
        """The places of the texts that match, best first."""
        scores = bm25(query_terms(query), [terms(text) for text in texts])
        return sorted((n for n, score in enumerate(scores) if score), key=lambda n: -scores[n])
