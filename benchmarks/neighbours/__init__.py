"""How much one caller's largest and worst input delays another's small calls.

Each module but `probe` holds cases. A case is a function named `case_...` that takes a `Bench`,
sets its scene, and returns `send(round)`: one costly request, which checks its own reply.
"""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tests.harness import Site
from toolcrib.core.limits import REQUEST_BYTES

ROOM = REQUEST_BYTES - 2000
"""The bytes that a request can spend on one value."""


@dataclass
class Bench:
    site: Site
    folder: Path
    stack: ExitStack
    """For what a case starts, such as a mail server. It closes when the case ends."""


def posting(agent, tool, arguments, expect, headers=None):
    """A `send` that posts the same arguments, or bytes, and looks for `expect` in the reply."""
    body = arguments if isinstance(arguments, bytes) else json.dumps(arguments).encode()

    def send(_):
        reply = agent.post(tool, body, headers).text
        assert expect in reply, reply[:500]

    return send


def cases_of(module) -> Iterator[tuple[str, object]]:
    area = module.__name__.rpartition(".")[2]
    for name, case in vars(module).items():
        if name.startswith("case_"):
            yield f"{area}.{name.removeprefix('case_')}", case
