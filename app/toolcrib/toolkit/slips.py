"""Catch a misspelled setting that restricts: ignored as unknown, it would widen rights."""

import re
from collections.abc import Collection
from typing import Any

from toolcrib.core.errors import nearest


def refuse_slips(given: Any, known: Collection[str], restricting: Collection[str]) -> None:
    """Raise ValueError for an unknown key that is close to one of `restricting`."""
    names = {_spelling(name): name for name in (*known, *restricting)}
    reordered = {_spelling(name, sort=True): name for name in restricting}
    for key, value in given.items() if isinstance(given, dict) else ():
        if key in known or value in (None, ""):
            continue
        closest = nearest(_spelling(key), names, cutoff=0.8)
        meant = names[closest] if closest else reordered.get(_spelling(key, sort=True))
        if meant in known and meant in restricting:
            raise ValueError(f"'{key[:80]}' would restrict nothing. Did you mean '{meant}'?")
        if meant in restricting:
            raise ValueError(f"'{key[:80]}' would restrict nothing here. It is a profile's key")


def _spelling(name: str, *, sort: bool = False) -> str:
    """Only the letters count: `agentDefault` and `agent-default` are spelled alike."""
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name[:100])]
    return "".join(sorted(words) if sort else words)
