"""docs/tutorial.md, run in one shell as it is written, and the program of docs/loop.md.

The install step is left out, the port is a free one, and the model follows a script.
"""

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
from tests.harness import ROOT, need
from toolcrib.core.files import RECHECK_SECONDS

pytestmark = pytest.mark.slow


def blocks_of(page):
    """Each code block's language and text."""
    text = (ROOT / "docs" / page).read_text("utf-8")
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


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


def test_each_step_prints_what_the_page_says(tmp_path):
    need(shutil.which("curl"), "curl")
    (_, install), *blocks = blocks_of("tutorial.md")
    assert "pip install ." in install
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    env = {
        "HOME": str(tmp_path),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
    }
    with terminal(env) as type_in:
        for (language, commands), (after, shown) in pairwise(blocks):
            if language == "sh":
                printed = type_in(commands.replace("8000", port))
                expected = re.escape(shown if after == "text" else "").replace(r"\.\.\.", ".*")
                assert re.fullmatch(expected, printed), f"{commands}\nprinted:\n{printed}"
                time.sleep(RECHECK_SECONDS + 0.05)  # a reader takes a moment between two blocks


def test_the_loop_runs_a_models_calls(plain_site):
    need_library("openai")
    agent = plain_site.agent(allowed_tools=["echo"], per_user=True, guard=True)
    (_, code), *_ = blocks_of("loop.md")
    url = f"{plain_site.url}/profiles/{agent.id}"
    code = code.replace("http://127.0.0.1:8000/profiles/support", url)
    key = plain_site.new_key(profile=agent.id)["Authorization"].split()[1]
    with ScriptedModel(
        lambda results: [("echo", {"message": "hello"})], lambda results: f"It said {results[0]}"
    ) as model:
        env = {**plain_site.env, **model.env, "TOOLCRIB_KEY": key, "no_proxy": "*"}
        command = [sys.executable, "-c", code, "Zoë", "chat-1", "Try it."]
        assert subprocess.check_output(command, env=env, text=True) == "It said hello\n"
