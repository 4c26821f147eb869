"""Where tools come from. Built-in, own and mounted tools all reach the registry this way."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, ClassVar

from toolcrib.calls.call import Call
from toolcrib.core.profile import Profile
from toolcrib.toolkit.tool import Finding, Tool

Offered = dict[Tool[Any], list[str]]
"""Tools, each with the names of its allowed actions."""


class ToolSource:
    """A fixed set of tools. A source whose tools change overrides more."""

    sections: ClassVar[Mapping[tuple[str, ...], Any]] = {}
    """The models of its parts of the settings, by the keys that lead to each."""

    def __init__(self, tools: Iterable[Tool[Any]] = ()) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self.changed: Callable[[], None] = lambda: None
        """Call this after changing `tools`. The registry sets it."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for tool in self.tools.values():
                await stack.enter_async_context(tool.lifespan())
            yield

    def may_name(self, pattern: str) -> bool:
        """Whether a name in a profile could match a tool that is not known yet."""
        return False

    def check_names(self, profile: Profile, tool: Tool[Any]) -> None:
        """Raise ToolError if the profile may have meant to restrict this tool, and does not."""

    def stand_in(self, name: str) -> Tool[Any] | None:
        """A tool that answers for this name while the source's own are not known."""
        return None

    def listed(self, profile: Profile, offered: Offered) -> Offered:
        """Change which of the tools that a profile may call are in its list."""
        return offered

    async def unwrap(self, call: Call, repairs: list[str]) -> Call:
        """The call that this one stands for, as `tools.call` stands for the one inside it."""
        return call

    async def before_call(self, profile: Profile, name: str) -> None:
        """Wait a moment for whatever gives the tool of this name to come up."""

    async def before_listing(self, profile: Profile) -> None:
        """Wait a moment for the tools that this profile would list."""

    async def diagnose(self) -> list[Finding]:
        return []
