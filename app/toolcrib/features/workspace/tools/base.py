"""What the tools that take a `path` have in common."""

from pydantic import BaseModel

from toolcrib.features.workspace.policy import Workspaces
from toolcrib.toolkit.builtin import Act, BuiltinTool
from toolcrib.toolkit.context import Context


class FileTool(BuiltinTool):
    def __init__(self, workspaces: Workspaces) -> None:
        self._workspaces = workspaces

    async def acts(self, action: str, args: BaseModel, ctx: Context) -> list[Act]:
        fields = args.model_dump(mode="json")
        path = await self.invoke(self._workspaces.for_rules, ctx, fields["path"])
        return [Act(self.name, action, fields | {"path": path})]
