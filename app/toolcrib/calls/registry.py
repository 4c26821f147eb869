"""The tools that this service has, and each profile's view of them."""

from collections.abc import Iterable
from typing import Any

from toolcrib.calls import policy
from toolcrib.calls.call import Call
from toolcrib.calls.pipeline import Pipeline
from toolcrib.core.home import Home
from toolcrib.core.jsontext import as_text
from toolcrib.core.profile import Profile
from toolcrib.core.profiles import Profiles
from toolcrib.core.settings import SettingsFile
from toolcrib.db import Database
from toolcrib.features.continuation import ContinuationUpdateTool
from toolcrib.features.directives.sections import Directives
from toolcrib.features.directives.tool import DirectivesTool
from toolcrib.features.echo import EchoTool
from toolcrib.features.email.tool import EmailTool
from toolcrib.features.inbox.tool import CreatorInboxTool
from toolcrib.features.memory.recall import Recall
from toolcrib.features.memory.tool import MemoryTool
from toolcrib.features.runtime_info.tool import RuntimeInfoTool
from toolcrib.features.tasks.tool import TaskInboxTool
from toolcrib.features.web.tool import WebSearchTool
from toolcrib.features.workspace.jobs import Jobs
from toolcrib.features.workspace.policy import Workspaces
from toolcrib.features.workspace.tools.bash import BashTool
from toolcrib.features.workspace.tools.bash_job import BashJobTool
from toolcrib.features.workspace.tools.edit_file import EditFileTool
from toolcrib.features.workspace.tools.list_files import ListFilesTool
from toolcrib.features.workspace.tools.read_file import ReadFileTool
from toolcrib.features.workspace.tools.read_skills import ReadSkillsTool
from toolcrib.features.workspace.tools.search_files import SearchFilesTool
from toolcrib.features.workspace.tools.write_file import WriteFileTool
from toolcrib.sources.mcp.mounts import Mounts
from toolcrib.sources.python import OwnTools
from toolcrib.toolkit.tool import Finding, Tool


def builtin_tools(
    home: Home, db: Database, profiles: Profiles, recall: Recall, no_auth: bool
) -> list[Tool[Any]]:
    """Profiles list their tools in this order."""
    workspaces, jobs = Workspaces(home), Jobs(home)
    bash = BashTool(workspaces, jobs, no_auth=no_auth)
    return [
        EchoTool(),
        TaskInboxTool(db, profiles),
        ContinuationUpdateTool(home),
        MemoryTool(db, recall),
        DirectivesTool(Directives(home), recall),
        RuntimeInfoTool(db, sandbox=bash.sandbox_name),
        CreatorInboxTool(db),
        WebSearchTool(),
        EmailTool(),
        bash,
        BashJobTool(jobs),
        ListFilesTool(workspaces),
        ReadFileTool(workspaces),
        WriteFileTool(workspaces),
        EditFileTool(workspaces),
        SearchFilesTool(workspaces),
        ReadSkillsTool(workspaces),
    ]


class ToolRegistry:
    def __init__(
        self, home: Home, profiles: Profiles, settings: SettingsFile, db: Database
    ) -> None:
        self.tools: dict[str, Tool[Any]] = {}
        self.mounts = Mounts(home.root, settings, profiles, self.tools)
        self.own = OwnTools(home.tools, settings)
        self.pipeline = Pipeline(self.tools, self.mounts, profiles, db)
        self._profiles = profiles
        self._settings = settings
        profiles.check = lambda profile, source: policy.check_names(
            profile, source, self.tools, self.mounts.may_name
        )

    def register(self, tools: Iterable[Tool[Any]]) -> None:
        """On a clash of names, the later tool wins."""
        for tool in tools:
            tool.settings_file = self._settings
            self.tools[tool.name] = tool

    def offered(self, profile: Profile, in_burst: bool = False) -> dict[Tool[Any], list[str]]:
        """The tools that a profile may call now, each with its allowed actions."""
        found = {tool: policy.offered(profile, tool, in_burst) for tool in self.tools.values()}
        return {tool: actions for tool, actions in found.items() if actions}

    def definitions(self, profile: Profile, in_burst: bool = False) -> list[dict[str, Any]]:
        offered = self.offered(profile, in_burst)
        return [tool.definition(actions, profile) for tool, actions in offered.items()]

    async def diagnose(self) -> list[Finding]:
        """How the files in tools/ and the mounted servers are doing."""
        return [*self.own.findings, *await self.mounts.diagnose()]

    async def dispatch(self, profile_id: str, name: str, arguments: Any = None) -> str:
        """Call a tool from Python. The result, or the denial, is a string for the model."""
        reply = await self.pipeline.call(Call(self._profiles.get(profile_id), name, arguments))
        return as_text(reply.result)
