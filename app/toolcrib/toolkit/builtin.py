"""What the service asks of its own tools, beyond what it asks of any tool.

These are not methods of `Tool`, where they would clash with the actions of users' tools.
"""

from collections.abc import Collection
from typing import Any, NamedTuple
from zipfile import ZipFile

from pydantic import BaseModel

from toolcrib.core.caller import Owner
from toolcrib.core.profile import Profile
from toolcrib.db import Connection
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import BuiltinRepairer
from toolcrib.toolkit.tool import Action, Settings, Tool


class PolicySubject(NamedTuple):
    """A call as the allowlist and the rules see it."""

    tool: str
    action: str
    args: Any
    unknown: Collection[str] = ()
    """Arguments that are not known beforehand, such as an upload's content."""
    rules_only: bool = False
    """True if that tool's rules hold for the call, but the profile need not have that tool."""
    vouched: Collection[str] = ()
    """Values that count as vouched for this call alone."""


class BuiltinTool(Tool[Settings]):
    keeps_data = False
    """Whether one call can read what another left, so that its profile must say whose that is."""
    is_local = False
    """Whether it only looks up the profile's own texts, so that a link in a query goes nowhere."""
    adds_data: Collection[str] = ()
    """The actions that are refused once their owner has stored `policy.max_stored_mb`."""
    from_outside: Collection[str] = ()
    """The actions whose results come from elsewhere, and not from what the agent can write."""
    untrusted: Collection[str] = ()
    """The actions whose results anyone can write, and which `trusted_tools` does not cover."""
    only_relays = False
    """Whether all in its result comes from calls of its own, each of which may expose."""
    follows_links: Collection[str] = ()
    """The reads that the guard lets follow a link that was only seen."""
    needs_allowlist = True
    """False if another key of the profile gives the tool, as `deferred_tools` gives `tools`."""
    repairer = BuiltinRepairer

    async def subjects(self, action: str, args: BaseModel, ctx: Context) -> list[PolicySubject]:
        """The call under each of its names, its own first, with paths and addresses resolved."""
        return [PolicySubject(self.name, action, args.model_dump(mode="json"))]

    def reaches_out(self, subject: PolicySubject, profile: Profile) -> bool:
        """Whether this goes beyond the agent's own things, so that the guard judges it."""
        return not (self.keeps_data or self.is_local)

    async def preview(self, args: BaseModel, ctx: Context) -> dict[str, Any] | None:
        """What the call would do now, for its approver. If that changes, it is held again."""
        return None

    def stored_bytes(self, db: Connection, owner: Owner) -> int:
        """What this owner has in the tool's tables, for `policy.max_stored_mb`."""
        return 0

    def needs_room(self, action: str, args: BaseModel) -> bool:
        """Whether this call's arguments count towards `policy.max_stored_mb`."""
        return action in self.adds_data

    def prune_ended(self, db: Connection, before: int, limit: int) -> int:
        """Delete up to `limit` things that ended before this instant, and return how many."""
        return 0

    async def export_user(self, user: str, archive: ZipFile) -> None:
        """Add the user's files. Rows with their `user_id` are exported without this."""

    async def erase_user(self, user: str) -> dict[str, int] | None:
        """Remove the user's files, jobs and index entries. Their rows are deleted afterwards.

        A tool that deletes rows by itself returns their count for each table.
        """
        return None


class RequestTool(BuiltinTool):
    """A tool that a route makes for one request, such as an upload.

    Its work needs that request to be open, so its call cannot wait for approval.
    """

    def __init__(self, name: str, action: Action) -> None:
        self.name = name
        self.actions = {"": action}
