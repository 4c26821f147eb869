"""What the service asks of its own tools, beyond what it asks of any tool.

These are not methods of `Tool`, where they would clash with the actions of users' tools.
"""

from typing import Any, NamedTuple
from zipfile import ZipFile

from pydantic import BaseModel

from toolcrib.toolkit import filler
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.tool import Settings, Tool


class Act(NamedTuple):
    """A call as the allowlist and the rules see it."""

    tool: str
    action: str
    args: dict[str, Any]


class BuiltinTool(Tool[Settings]):
    _is_filler = staticmethod(filler.for_builtin)

    async def acts(self, action: str, args: BaseModel, ctx: Context) -> list[Act]:
        """The call under each of its names, its own first, with paths and addresses resolved."""
        return [Act(self.name, action, args.model_dump(mode="json"))]

    async def preview(self, args: BaseModel, ctx: Context) -> dict[str, Any] | None:
        """What the call would do now, for its approver. If that changes, it is held again."""
        return None

    async def export_user(self, user: str, archive: ZipFile) -> None:
        """Add the user's files. Rows with their `user_id` are exported without this."""

    async def erase_user(self, user: str) -> dict[str, int] | None:
        """Remove the user's files, jobs and index entries. Their rows are deleted afterwards.

        A tool that deletes rows by itself returns their count for each table.
        """
        return None
