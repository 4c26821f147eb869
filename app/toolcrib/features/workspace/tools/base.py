"""What the tools that take a `path` have in common."""

from collections.abc import Sequence

from pydantic import BaseModel

from toolcrib.core.profile import Profile, matches_tool
from toolcrib.features.workspace.doctor import check_workspace
from toolcrib.features.workspace.policy import Workspaces
from toolcrib.sandbox.grants import Access
from toolcrib.toolkit.builtin import BuiltinTool, PolicySubject
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.tool import Finding, Settings

# In `doctor`, the first of these that a profile has reports on its workspace.
_TOOLS = ("bash", "write_file", "edit_file", "list_files", "search_files", "read_file")


class FileTool(BuiltinTool[Settings]):
    keeps_data = True
    needs = Access.READ
    """What it does to its `path`."""

    def __init__(self, workspaces: Workspaces) -> None:
        self._workspaces = workspaces

    async def subjects(self, action: str, args: BaseModel, ctx: Context) -> list[PolicySubject]:
        fields = args.model_dump(mode="json")
        path = await self.invoke(self._workspaces.for_rules, ctx, fields["path"], self.needs)
        return [PolicySubject(self.name, action, fields | {"path": path})]

    async def diagnose(self, profiles: Sequence[Profile]) -> list[Finding]:
        earlier = _TOOLS[: _TOOLS.index(self.name)]
        mine = [p for p in profiles if not any(matches_tool(p.allowed_tools, t) for t in earlier)]
        return [found for profile in mine for found in check_workspace(self._workspaces, profile)]
