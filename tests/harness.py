"""A real Toolcrib process on loopback, and agents that call it as a user's program would."""

import copy
import json
import os
import re
import secrets
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import httpx
import pytest
import yaml

from toolcrib.core.files import RECHECK_SECONDS
from toolcrib.core.home import Home
from toolcrib.db import Database

ROOT = Path(__file__).parents[1]
LEGACY_HOME = ROOT / "tests/samples/legacy-home"
TOOLCRIB = [sys.executable, "-m", "toolcrib"]


def need(present, what):
    """Skip for a user who lacks an outside program. CI must have them all."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
    return present


def eventually(condition, seconds=30):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


def in_parallel(function, count):
    with ThreadPoolExecutor(min(count, 64)) as pool:
        return list(pool.map(function, range(count)))


class Site:
    """A home folder and its database, with a server on them once `start` is called."""

    def __init__(self, root, database_url=None, settings=None, env=None):
        self.home = Home(root)
        self.home.profiles.mkdir(parents=True, exist_ok=True)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("TOOLCRIB_")}
        self.env.pop("SEARXNG_URL", None)
        self.env |= {"TOOLCRIB_DATABASE_URL": database_url} if database_url else {}
        self.env |= env or {}
        self.database_url = database_url or f"sqlite:///{self.home.database}"
        self.process = self.http = None
        self.output = self.home.root.parent / f"{self.home.root.name}-{secrets.token_hex(3)}.log"
        if settings is not None or not self.home.settings.exists():
            self.write_settings(settings or {}, wait=False)

    def write_settings(self, settings, wait=True):
        """With no model or SearXNG, unless the settings name one: tests call nothing unasked."""
        tools = settings.get("tool_config", {})
        memory = {"embedding_model": None, **tools.get("memory", {})}
        web = {"searxng_url": "", **tools.get("web_search", {})}
        tools = {**tools, "memory": memory, "web_search": web}
        text = json.dumps({**settings, "tool_config": tools}, indent=2)
        self.write("config/settings.json", text, wait)

    def write(self, name, content, wait=True):
        """Save a file in the home, and wait until every worker would see it."""
        path = self.home.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}")
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.replace(path)
        if wait and self.process:
            time.sleep(RECHECK_SECONDS + 0.05)

    def agent(self, id=None, **profile):
        """A new profile, by default with every tool."""
        agent = Agent(self, id or f"agent-{secrets.token_hex(4)}")
        agent.change(wait=False, **{"allowed_tools": ["*"], **profile})
        return agent

    def run(self, *args, check=True):
        """Run a command on this home."""
        command = [*TOOLCRIB, *map(str, args), "--home", str(self.home.root)]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=120)
        assert "Traceback" not in done.stderr, done.stderr
        assert not check or done.returncode == 0, done.stderr
        return done

    @contextmanager
    def database(self):
        """A write transaction, for a test that must look inside or turn the clock."""
        database = Database(self.database_url)
        try:
            with database.transaction() as db:
                yield db
        finally:
            database.engine.dispose()

    def start(self, *args, port=0, **popen):
        command = [*TOOLCRIB, "serve", "--port", str(port), "--home", self.home.root, *args]
        with self.output.open("w") as output:
            self.process = subprocess.Popen(
                list(map(str, command)),
                env=self.env,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **popen,
            )

        def address():
            assert self.process.poll() is None, self.log()
            return re.search(r"(http://\S+)/docs", self.log())

        self.url = eventually(address, 120)[1]
        self.key = (
            self.env.get("TOOLCRIB_OPERATOR_KEY") or self.home.operator_key.read_text().strip()
        )
        self.http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {self.key}"},
            timeout=120,
            trust_env=False,
            limits=httpx.Limits(max_connections=None, keepalive_expiry=2),
        )
        assert self.http.get("/healthz").status_code == 200
        return self

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.terminate()
            try:
                self.process.wait(30)
            finally:
                self.kill()
        if self.http:
            self.http.close()

    def kill(self):
        """A crash: SIGKILL for the server and its workers."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def log(self):
        return self.output.read_text(errors="replace")

    def get(self, path, **params):
        response = self.http.get(path, params=params)
        assert response.status_code == 200, response.text
        return response.json()

    def new_key(self, **body):
        """The Authorization header of a new key, such as `new_key(approver="Ann")`."""
        response = self.http.post("/operator/keys", json=body)
        assert response.status_code == 200, response.text
        return {"Authorization": f"Bearer {response.json()['key']}"}


class Agent:
    def __init__(self, site, id):
        self.site = site
        self.id = id
        self.profile = {}
        self.headers = {}

    def as_user(self, user, conversation=None, own_key=False):
        """This agent, calling for a user: by the header, or with a new key of that user's."""
        agent = copy.copy(self)
        named = {"Toolcrib-User": None if own_key else user, "Toolcrib-Conversation": conversation}
        agent.headers = {name: quote(value) for name, value in named.items() if value is not None}
        if own_key:
            agent.headers |= self.site.new_key(profile=self.id, user=user)
        return agent

    def request(self, method, path, headers=None, **options):
        """The HTTP response of one of this profile's routes."""
        url, headers = f"/profiles/{self.id}/{path}", {**self.headers, **(headers or {})}
        return self.site.http.request(method, url, headers=headers, **options)

    def change(self, wait=True, **profile):
        self.profile |= profile
        self.site.write(f"profiles/{self.id}.yaml", yaml.safe_dump(self.profile), wait)

    def post(self, tool, body, headers=None, **options):
        """The HTTP response. A body of text or bytes is sent as it is."""
        content = body if isinstance(body, str | bytes) else json.dumps(body)
        return self.request("POST", f"tools/{tool}", headers, content=content, **options)

    def call(self, tool, /, key=None, **arguments):
        """The reply. `memory.add` stands for `memory` with that action."""
        tool, _, action = tool.partition(".")
        selector = "mode" if tool == "continuation_update" else "action"
        body = {selector: action, **arguments} if action else arguments
        response = self.post(tool, body, {"Idempotency-Key": key} if key else None)
        assert response.status_code == 200, response.text
        return response.json()

    def ok(self, tool, /, **arguments):
        reply = self.call(tool, **arguments)
        assert reply["ok"] is True, reply
        return reply["result"]

    def fails(self, tool, /, **arguments):
        reply = self.call(tool, **arguments)
        assert reply["ok"] is False, reply
        return reply["result"]

    def turn(self, calls, key=None, tool="task_inbox"):
        """The HTTP response to one turn, which calls one tool with each of these arguments."""
        named = ({"name": tool, "arguments": json.dumps(arguments)} for arguments in calls)
        body = [{"id": "call_0", "type": "function", "function": each} for each in named]
        headers = {"Idempotency-Key": key} if key else None
        return self.request("POST", "tool_calls", headers, json=body)

    def tools(self, headers=None):
        """The definitions, by name."""
        listed = self.request("GET", "tools", headers).json()
        return {each["function"]["name"]: each["function"] for each in listed}

    def state(self, call_id, wait=0):
        response = self.request("GET", f"calls/{call_id}", params={"wait": wait})
        assert response.status_code == 200, response.text
        return response.json()
