"""One mounted server: a pool of instances that are started at need."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

from toolcrib.core.background import every
from toolcrib.core.caller import Caller, Owner
from toolcrib.core.errors import NEEDS_LOGIN, RequestError, ToolError
from toolcrib.core.limiter import Limiter
from toolcrib.core.placeholders import fill_for_mount
from toolcrib.core.profile import Profile
from toolcrib.sources.credentials import Access
from toolcrib.sources.mcp.exchange import Message, Requester
from toolcrib.sources.mcp.instance import (
    CHECK_SECONDS,
    MAX_PAGES,
    START_SECONDS,
    WAIT_SECONDS,
    Instance,
    NotSent,
    TokenRefused,
)
from toolcrib.sources.mcp.programs import group_owner
from toolcrib.sources.mcp.results import LISTS
from toolcrib.sources.mcp.tools import Listings, Tools
from toolcrib.sources.mount import (
    LIST_WAIT_SECONDS,
    Mount,
    MountedTool,
    down,
    wait_for,
)
from toolcrib.sources.settings import ServerSettings
from toolcrib.toolkit.context import comes_first, never

if TYPE_CHECKING:
    from toolcrib.sources.mounts import Mounts

log = logging.getLogger(__name__)

T = TypeVar("T")


class Server(Mount):
    """The instance with no owner lists the tools, and serves the callers who share the server."""

    settings: ServerSettings
    is_server = True

    def __init__(self, name: str, prefix: str, settings: ServerSettings, mounts: "Mounts") -> None:
        super().__init__(name, prefix, settings, mounts)
        self.instructions = ""
        self.capabilities: Any = None
        self.changes: Counter[str] = Counter()
        """How often its "prompts" and its "resources" may have changed."""
        self.ways = _ways(settings)
        self.limiter = Limiter()
        self._instances: dict[Owner | None, Instance] = {}
        """The latest of each owner, with the least recently used first."""
        self._alive: set[Instance] = set()
        self._kept: Instance | None = None
        """The shared one, once it has served a call. It then gives way to no user's."""
        self._listings = Listings(self)
        self._recalled = asyncio.Event()
        self._failures, self._retry_at = 0, 0.0
        self._needs_login = self._is_stopped = False
        headers, env = (fill_for_mount(it, None, {}) for it in (settings.headers, settings.env))
        self._nobody = Access(settings, headers, env)

    @property
    def is_up(self) -> bool:
        return self.settings.is_personal or (self.capabilities is not None and not self.fault)

    async def run(self) -> None:
        try:
            self._instance(None, self._nobody)
            if self.settings.is_personal:
                await self._listings.recall()
            self._recalled.set()
            async with every(1, self._sweep):
                await never()
        finally:
            self._is_stopped = True
            for instance in self._alive:
                instance.retire(at_once=True)
            await asyncio.gather(*(each.task for each in self._alive))

    async def wait_for_check(self, seconds: float = WAIT_SECONDS) -> None:
        """If it is down, it is tried again first."""
        if self.settings.is_personal:
            await wait_for(self._recalled, seconds)
        if (shared := self._instances.get(None)) and (shared.has_been_up or self.is_up):
            await shared.wait_for_check(seconds)
        if not (self.is_up or self._is_stopped):
            await self._instance(None, self._nobody).wait_for_check(seconds)

    async def before_call(self, profile: Profile, caller: Caller, *, is_known: bool) -> None:
        if self.settings.is_personal and not is_known:
            await self._list_for(profile, caller)  # only that can say whether there is such a tool
        elif not (self.is_up and self._owner_of(profile, caller)):
            await self.wait_for_check()

    async def before_listing(self, profile: Profile, caller: Caller | None) -> None:
        is_starting = not (self.fault or self.capabilities)
        if is_starting or self._needs_login or self.settings.is_personal:
            await self.wait_for_check(LIST_WAIT_SECONDS)
        if self.settings.is_personal and caller:
            with suppress(ToolError, RequestError, TimeoutError):
                await asyncio.wait_for(self._list_for(profile, caller), LIST_WAIT_SECONDS)

    async def fault_for_users(self) -> str | None:
        given = self.settings
        if not given.command or given.sandbox is not None or given.is_personal or given.shared:
            return None
        trial = self._instance(Owner(".trial"), self._nobody)
        await trial.wait_for_check()
        trial.retire()
        return trial.fault

    # Requests.

    async def request(
        self,
        method: str,
        params: Message,
        profile: Profile,
        caller: Caller,
        client: object = None,
        check: Callable[[], None] = lambda: None,
    ) -> tuple[Message, Instance]:
        """The result, and the instance that can blank it. Raises ToolError or TimeoutError.

        `check` may refuse the request once that instance has listed its tools.
        """
        requester = client if isinstance(client, Requester) else Requester()

        async def send(instance: Instance, access: Access) -> tuple[Message, Instance]:
            check()
            return await instance.request(method, params, caller, requester, access), instance

        work = asyncio.create_task(self._with_instance(profile, caller, send))
        if not await comes_first(work, requester.cancelled, math.inf):
            raise ToolError("CANCELLED", "The client cancelled this call. It may be partly done.")
        return work.result()

    async def list_all(self, method: str, profile: Profile, caller: Caller) -> list[Message]:
        """Every page of a list of resources or prompts, as this caller sees it."""

        async def pages(instance: Instance, access: Access) -> Any:
            items: list[Message] = []
            params: Message = {}
            for _ in range(MAX_PAGES):
                page = await instance.request(method, params, caller, Requester(), access)
                items += page[LISTS[method]]
                if page.get("nextCursor") in (None, "", params.get("cursor")):
                    break
                params = {"cursor": page["nextCursor"]}
            return instance.blank(items)

        access = None
        if not self.settings.is_personal:
            access = Access(self.settings, {}, self.settings.env)
            for name, value in self.settings.headers.items():
                with suppress(ToolError):  # listing needs no user
                    access.headers.update(fill_for_mount({name: value}, caller, {}))
        return list(await self._with_instance(profile, caller, pages, access))

    # The pool.

    def _owner_of(self, profile: Profile, caller: Caller) -> Owner | None:
        """Whose instance serves the call. Named users share one only where a file says so."""
        is_said = "per_user" in profile.model_fields_set
        is_apart = profile.per_user if is_said else caller.user is not None
        if not (self.settings.is_personal or (is_apart and not self.settings.shared)):
            return None
        if caller.user is None and caller.group:  # else two groups would take turns in one HOME
            return Owner(group_owner(profile.id, caller.group))
        return Owner(profile.id, caller.user)

    async def _with_instance(
        self,
        profile: Profile,
        caller: Caller,
        work: Callable[[Instance, Access], Awaitable[T]],
        access: Access | None = None,
    ) -> T:
        """Do this on the caller's instance. An expired session or token is replaced once."""
        credentials, owner = self.mounts.credentials, self._owner_of(profile, caller)
        if owner:
            Owner.of_data(profile, caller)  # raises if a user should be named
        access = access or await credentials.of(self.name, self.settings, caller)
        for _ in range(3):
            instance = self._instance(owner, access if owner else self._nobody)
            instance.caller = caller if owner else None
            instance.calls += 1
            self._make_room()
            try:
                await self._until_up(instance)
                return await work(instance, access)
            except TokenRefused:
                access = await credentials.of(self.name, self.settings, caller, refused=access)
            except NotSent:
                continue
            finally:
                instance.calls -= 1
                instance.used_at = time.monotonic()
                if instance.is_retired:
                    instance.retire()
                self._make_room()
        raise down(self.name)

    async def _until_up(self, instance: Instance) -> None:
        """Wait for it, or raise the error that says why it takes no call."""
        if instance.has_been_up:
            await instance.wait_for_check()
        else:
            await wait_for(instance.checked, self.settings.timeout_seconds + START_SECONDS)
        if instance.is_up:
            if instance.owner is None:
                self._kept = instance
                instance.place.release()
            return
        if instance.needs_login and instance.access.token:
            raise TokenRefused
        if instance.needs_login and (secrets := ", ".join(instance.access.secrets)):
            message = f"'{self.name}' refused this user's secret {secrets}."
            raise ToolError(NEEDS_LOGIN, message, mount=self.name)
        if instance.has_been_up:
            raise NotSent
        if instance.owner is None:
            raise down(self.name)
        why = "The log says more." if instance.fault else "It has max_instances busy. Try again."
        message = f"The MCP server '{self.name}' did not start for this user. {why}"
        raise ToolError("UNAVAILABLE", f"{message} {instance.lacks}".strip())

    def _instance(self, owner: Owner | None, access: Access) -> Instance:
        """The owner's instance, which may have yet to start."""
        if self._is_stopped:
            raise ToolError("UNAVAILABLE", f"The mount '{self.name}' has just changed. Try again.")
        instance = self._instances.pop(owner, None)
        if instance and owner and not instance.is_current(access):
            instance.retire()
        if instance is None or instance.is_retired:
            self._alive.add(instance := Instance(self, owner, access))
            instance.task.add_done_callback(lambda _: self._alive.discard(instance))
        self._instances[owner], instance.access = instance, access
        return instance

    def _make_room(self) -> None:
        """End as many idle instances as there are new ones that wait for a place."""
        self._instances = {k: each for k, each in self._instances.items() if not each.is_retired}
        counted = [each for each in self._instances.values() if each is not self._kept]
        idle = [each for each in counted if not each.calls and (each.owner or self.is_up)]
        idle.sort(key=lambda each: each.owner is not None)
        for instance in idle[: max(len(counted) - self.settings.max_instances, 0)]:
            instance.retire()

    async def _sweep(self) -> None:
        """End the users' instances that are idle or out of date, and start the shared one."""
        settings, now = self.settings, time.monotonic()
        for instance in [each for each in self._alive if each.caller]:
            access: Access | None = instance.access
            if settings.secret_names:
                try:
                    access = await self.mounts.credentials.of(self.name, settings, instance.caller)
                except ToolError:
                    access = None
            is_idle = now - instance.used_at > settings.idle_seconds and not instance.calls
            is_stale = not (access and instance.is_current(access))
            if is_stale and self._instances.get(instance.owner) is instance:
                self._listings.forget(instance.owner)
            if is_idle or is_stale:
                instance.retire()
        self._make_room()
        self._listings.expire(keep=self._instances)
        has_room = len(self._alive) < settings.max_instances
        if has_room and now > self._retry_at and not settings.is_personal:
            self._instance(None, self._nobody)

    def note_down(self, instance: Instance) -> None:
        if instance.caller:
            message = "A user's instance of the MCP server '%s' ended. %s"
            log.error(message, self.name, instance.fault)
        elif instance.owner is None and self.settings.is_personal:
            if not instance.needs_login:
                self.left_out = [f"what only a user can list. With no user: {instance.fault}"]
        elif instance.owner is None:
            if self.fault is None:
                message = "The MCP server '%s' is down, and is tried again. %s"
                log.error(message, self.name, instance.fault)
            self.fault, self._needs_login = instance.fault, instance.needs_login
            was_steady = time.monotonic() - instance.started_at > CHECK_SECONDS
            self._failures = 0 if was_steady else min(self._failures + 1, 10)
            self._retry_at = time.monotonic() + min(2**self._failures / 4, CHECK_SECONDS)

    # Its tools.

    def tools_for(self, profile: Profile, caller: Caller) -> Tools | None:
        """What the caller's own login lists, if that is known."""
        return self._listings.of(self._owner_of(profile, caller))

    async def _list_for(self, profile: Profile, caller: Caller) -> None:
        """Start the user's own instance, which lists its tools."""
        if self.tools_for(profile, caller) is None:
            await self._with_instance(profile, caller, lambda *_: asyncio.sleep(0))

    async def note_up(self, instance: Instance, listed: list[Message]) -> None:
        """Take an instance's list of tools. A user's counts only where listing takes a login."""
        is_personal = self.settings.is_personal
        if instance.owner and not is_personal:
            return
        self.left_out = [f"'{name}', which is not a valid tool." for name in instance.left_out]
        pairs = zip(listed, await asyncio.to_thread(instance.blank, listed), strict=True)
        listing = {given["name"]: blanked | {"name": given["name"]} for given, blanked in pairs}
        await self._listings.take(instance.owner, listing)
        if not (instance.owner or instance.is_up):
            log.info("The MCP server '%s' is up, with %d tools.", self.name, len(listing))
            self.instructions = instance.blank(instance.client.instructions or "")
            self.changes.update(["prompts", "resources"])
        self.capabilities = instance.client.server_capabilities
        self.fault, self._needs_login = None, False
        if is_personal and instance.owner is None:
            instance.retire()

    def as_seen_by(self, tool: MountedTool, profile: Profile, caller: Caller) -> MountedTool | None:
        if not self.settings.is_personal:
            return tool
        return self._listings.as_seen_by(tool, self._owner_of(profile, caller))


def _ways(settings: ServerSettings) -> list[str]:
    """The ways to connect, in order. Some older servers crash on `auto`, so `legacy` follows."""
    plain: list[str] = [*dict.fromkeys([settings.protocol, "legacy"])]
    if settings.command or settings.type:
        return ["sse"] if settings.url and settings.type.lower() == "sse" else plain
    is_sse = urlsplit(settings.url).path.rstrip("/").endswith("/sse")
    return ["sse", *plain] if is_sse else [*plain, "sse"]
