import json
import os
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from anyio.from_thread import start_blocking_portal

from tests.harness import need
from toolcrib.core.caller import Caller
from toolcrib.core.errors import ToolError
from toolcrib.core.home import Home
from toolcrib.core.profile import Profile
from toolcrib.core.settings import SettingsFile
from toolcrib.documents.reader import Reader
from toolcrib.features.workspace import bash, file_tools, jobs, search, skills
from toolcrib.features.workspace.policy import Workspaces
from toolcrib.net.addresses import AddressGuard
from toolcrib.sandbox.base import choose
from toolcrib.sandbox.launcher import Launcher
from toolcrib.search.models import Models
from toolcrib.search.texts import TextSearch
from toolcrib.toolkit.context import Context

SECRET = "not-for-agents"
NO_MODEL = {"memory": {"embedding_model": None}}
PRIVATE = [
    "data/operator.key",
    "data/toolcrib.db",
    "config/settings.example.json",
    "profiles/coder-2.yaml",
    "tools/mine.py",
    "workspaces/coder-2/notes.txt",
    ".env",
]


class Agent:
    """The workspace tools as one profile calls them: `agent.bash(command="ls")`."""

    def __init__(self, folder, portal):
        self.portal = portal
        self.outer = folder
        self.home = Home(folder / "srv" / "home")
        self.root = self.home.workspaces / "coder"
        self.root.mkdir(parents=True)
        for name in PRIVATE:
            put(self.home.root / name, SECRET)
        self.reader, self.guard = Reader(), AddressGuard()
        self.workspaces = Workspaces(self.home)
        self.tools = self.new_worker(self.workspaces)
        self.settings = {}
        self.configure()
        self.grant()

    def new_worker(self, workspaces=None, no_auth=False):
        """The tools by name, as another process would have them."""
        profiles = SimpleNamespace(get=lambda _: self.profile, entries=lambda: {"": self})
        service = SimpleNamespace(profiles=profiles, no_auth=no_auth)
        texts = TextSearch(Models(self.home, SettingsFile(self.home.settings)))
        workspaces = workspaces or Workspaces(self.home)
        tools = [
            bash.BashTool(service, workspaces, lambda: self.guard),
            jobs.BashJobTool(self.home),
            file_tools.ListFilesTool(workspaces),
            file_tools.ReadFileTool(workspaces, self.reader),
            file_tools.WriteFileTool(workspaces),
            file_tools.EditFileTool(workspaces),
            search.SearchFilesTool(workspaces, self.reader),
            skills.ReadSkillsTool(workspaces, texts),
        ]
        return {tool.name: tool for tool in tools}

    def grant(self, profile="coder", user=None, **workspace):
        """With a user, the profile is per_user."""
        workspace = json.loads(json.dumps(workspace, default=str))
        self.profile = Profile(
            id=profile, allowed_tools=["*"], workspace=workspace, per_user=bool(user)
        )
        self.caller = Caller(profile, user)

    @property
    def ctx(self):
        return Context(self.profile, caller=self.caller)

    def configure(self, **settings):
        self.settings |= settings
        put(self.home.settings, json.dumps({"tool_config": {"bash": self.settings, **NO_MODEL}}))
        self.tools["bash"].settings_file = SettingsFile(self.home.settings)

    def diagnose(self, tool):
        return self.portal.call(self.tools[tool].diagnose, [self.profile])

    def __getattr__(self, name):
        def call(**arguments):
            given = json.dumps(arguments, default=str)
            text = self.portal.call(self.tools[name].execute, given, self.ctx)
            assert len(text) <= 64_000
            is_text = name == "read_file" or "file" in arguments
            return text if is_text and not text.startswith('{"error"') else json.loads(text)

        return call


@pytest.fixture(scope="session")
def launcher():
    """One fork server for all tests."""
    yield (launcher := Launcher())
    launcher.close()


@pytest.fixture
def agent(tmp_path, launcher):
    with start_blocking_portal() as portal:
        agent = Agent(tmp_path.resolve(), portal)
        agent.workspaces.launcher = SimpleNamespace(
            run=launcher.run, connect=launcher.connect, close=lambda: None
        )
        with portal.wrap_async_context_manager(agent.tools["bash"].lifespan()):
            yield agent
        agent.reader.close()


@pytest.fixture(params=["bubblewrap", "landlock"])
def sandbox(request, agent):
    """The sandbox's name. `agent` runs its commands there."""
    need_sandbox(request.param)
    agent.configure(sandbox=request.param)
    return request.param


@pytest.fixture
def any_sandbox():
    """For what the service or the keeper does, which is the same under both."""
    need_sandbox("auto")


def need_sandbox(name):
    try:
        choose(name)
    except ToolError as error:
        need(False, f"a sandbox. {error}")


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def running(marker):
    """The command lines on this machine that hold the marker."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found += [line] if marker.encode() in (line := path.read_bytes()) else []
    return found


@pytest.fixture
def nap():
    """A long sleep that `running` tells from every other."""
    return f"120.{os.getpid()}{time.monotonic_ns()}"
