"""Redirects that are no 3xx: a `Refresh` header or meta tag, or a script that only redirects."""

import re

LONGEST_DELAY = 30

_REFRESH = re.compile(r"\s*+(\d{1,9})?[\d.]*+\s*+[;,]?\s*+(?:url\s*+=\s*+)?(.*)", re.I | re.DOTALL)
_SCRIPT = re.compile(
    r"""\s*+(?:\w++\.)?location(?:(?:\.href)?\s*+=|\.(?:replace|assign)\()\s*+"""
    r"""(["'])([^"'\\]++)\1(?:\s*+\+\s*+[\w.]++)*+[\s);]*+"""
)


def parse_refresh(value: str) -> tuple[int, str]:
    """The delay and the target of `0; url=/new`. One that only reloads the page has no target."""
    found = _REFRESH.match(value)
    assert found  # every part is optional
    delay, target = int(found[1] or 0), found[2].strip().strip("'\"")
    return delay, target if delay <= LONGEST_DELAY else ""


def script_target(script: str) -> str:
    found = _SCRIPT.fullmatch(script)
    return found[2] if found else ""
