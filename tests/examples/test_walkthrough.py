"""docs/walkthrough.md, run in one shell as it is written.

The install step is left out, the two ports are free ones, and the model follows a script.
"""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from itertools import pairwise, takewhile
from pathlib import Path

import pytest

from tests.clients import need_library
from tests.examples.model import ScriptedModel
from tests.examples.test_examples import NO_TELEMETRY
from tests.examples.test_support import mail
from tests.harness import ROOT, eventually, need
from tests.web import WebServer
from toolcrib.core.files import RECHECK_SECONDS

EXAMPLE = ROOT / "examples/support"
PAGE = (ROOT / "docs/walkthrough.md").read_text("utf-8")
INSTALL, *BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
REFUND = "billing", {"action": "refund", "order_id": "A-1", "amount": 300}


@contextmanager
def terminal(env):
    """Yields a function that types commands into one shell, and returns what they print."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    options = {"cwd": ROOT, "env": env, "text": True, "start_new_session": True}
    with subprocess.Popen(["sh"], **pipes, **options) as shell:

        def type_in(commands):
            print(f"{commands}echo END-OF-BLOCK", file=shell.stdin, flush=True)
            return "".join(takewhile(lambda line: line != "END-OF-BLOCK\n", shell.stdout))

        try:
            yield type_in
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)


def free_ports(*names):
    servers = {name: socket.create_server(("127.0.0.1", 0)) for name in names}
    ports = {name: server.getsockname()[1] for name, server in servers.items()}
    for server in servers.values():
        server.close()
    return ports


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.slow
def test_each_step_prints_what_the_page_says(tmp_path):
    need(shutil.which("curl"), "curl")
    need_library("pydantic_ai")
    assert "pip install ." in INSTALL[1]
    ports = free_ports("8000", "8025")
    env = {
        "HOME": str(tmp_path),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
    }
    with (
        ScriptedModel(
            lambda results: [("billing", {"action": "account"}), ("billing", {"action": "orders"})],
            lambda results: [REFUND, mail(json.loads(results[0])["email"], "We refunded $300.")],
            lambda results: f"Done: {results[2]}",
        ) as model,
        WebServer() as searxng,
        terminal(env | NO_TELEMETRY | model.env | {"SEARXNG_URL": searxng.url}) as type_in,
    ):
        for (language, commands), (after, shown) in pairwise(BLOCKS):
            if language != "sh":
                continue
            printed = type_in(re.sub("8000|8025", lambda port: str(ports[port[0]]), commands))
            expected = re.escape(shown if after == "text" else "").replace(r"\.\.\.", ".*")
            assert re.fullmatch(expected, printed), f"{commands}\nprinted:\n{printed}"
            if "agent.py ann chat-2\n" in commands:
                assert printed.endswith('Done: {"refunded":300.0}\n')
            if printed.startswith("Paused"):
                assert "ann@example.com" not in (tmp_path / "support/mail.log").read_text()
            # A reader takes a moment between two blocks.
            time.sleep(RECHECK_SECONDS + 0.05)
            if "aiosmtpd" in commands:
                eventually(lambda: listens(ports["8025"]))

    assert "customer_id" not in json.dumps(model.requests[0]["tools"])
    for name in ("profiles/support.yaml", "tools/billing.py", "agent.py"):
        assert (tmp_path / "support" / name).read_text() == (EXAMPLE / name).read_text()


def test_the_code_on_the_page_is_the_examples():
    (excerpt,) = (code for language, code in BLOCKS if language == "python")
    assert excerpt in (EXAMPLE / "tools/billing.py").read_text()
