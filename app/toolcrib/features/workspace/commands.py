"""Runs commands in their sandbox, and stops them on stasis, erasure or a lack of disk space."""

import asyncio
import logging
import os
from asyncio import StreamReader
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from toolcrib.core.background import every, in_thread
from toolcrib.core.caller import Owner
from toolcrib.core.errors import ToolcribError, ToolError
from toolcrib.core.limiter import Limiter
from toolcrib.core.profile import Profile
from toolcrib.features.workspace import saved_results
from toolcrib.features.workspace.jobs import Jobs
from toolcrib.features.workspace.policy import Workspaces
from toolcrib.features.workspace.workspace import MB, BashSettings, Workspace
from toolcrib.net.addresses import AddressGuard
from toolcrib.sandbox.base import PATH, Network, Sandbox, SandboxSpec, choose
from toolcrib.sandbox.environment import environment
from toolcrib.sandbox.grants import Access, Grants, within
from toolcrib.sandbox.jobfolder import JobFolder
from toolcrib.sandbox.launch import Launch, Limits, Outcome
from toolcrib.sandbox.launcher import Launcher
from toolcrib.sandbox.output import Capture
from toolcrib.sandbox.proxy import Proxy
from toolcrib.toolkit.context import Context

log = logging.getLogger(__name__)

# For each owner, in each worker.
STARTING_AT_ONCE = 2
AT_NORMAL_PRIORITY = 4
MAX_REFUSED_HOSTS = 10
WATCH_SECONDS = 1


@dataclass
class Command:
    ctx: Context
    workspace: Workspace
    settings: BashSettings
    launch: Launch
    hosts: list[str]
    """Those that it reaches through the proxy."""
    room: int
    """The bytes that its owner could still store when it started."""
    why_overfull: Callable[[], str | None]
    notes: dict[str, Any] = field(default_factory=dict)
    """More fields for its result."""

    def note(self, text: str) -> None:
        self.notes["note"] = f"{self.notes.get('note', '')} {text}".strip()
        if self.launch.job:
            JobFolder(Path(self.launch.job)).set_notes(self.notes)

    def refused(self, target: str, fix: str) -> None:
        hosts = self.notes.setdefault("refused_hosts", [])
        if target not in hosts and len(hosts) < MAX_REFUSED_HOSTS:
            hosts.append(target)
            log.warning("A command of %s was refused %s. %s", self.ctx.profile.id, target, fix)
            self.note(f"{target} was refused. {fix}")


class Commands:
    """`profile` gives a profile as it stands now, and `guard` the address guard."""

    def __init__(
        self,
        workspaces: Workspaces,
        profile: Callable[[str], Profile],
        guard: Callable[[], AddressGuard],
        *,
        no_auth: bool = False,
    ) -> None:
        self.workspaces = workspaces
        self.jobs = Jobs(workspaces.home)
        self._profile = profile
        # Without keys, a way to a private address could be a way to approve one's own calls.
        self._guard = AddressGuard if no_auth else guard
        self._no_auth = no_auth
        self._launcher = Launcher()
        self._starts = Limiter()
        self._running: Counter[Owner] = Counter()
        self._background: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with every(1, self._tend_disk):
                yield
        finally:
            for task in self._background:
                task.cancel()
            await asyncio.gather(*self._background, return_exceptions=True)
            self._launcher.close()

    async def run(
        self, ctx: Context, text: str, cwd: str, timeout: float
    ) -> tuple[Outcome, dict[str, Any]]:
        """How the command ended, and more fields for its result."""
        async with self._starts.slot(ctx.owner, STARTING_AT_ONCE) as slot:
            command = await in_thread(partial(self._prepare, ctx, text, cwd, tty=False))
            command.launch = command.launch._replace(timeout=timeout)
            return await self._run(command, slot.release), command.notes

    async def start_job(self, ctx: Context, text: str, cwd: str, tty: bool) -> str:
        async with self._starts.slot(ctx.owner, STARTING_AT_ONCE):
            command = await in_thread(partial(self._prepare, ctx, text, cwd, tty=tty))
            most = command.settings.max_jobs
            job = await in_thread(partial(self.jobs.create, ctx.owner, text, most, tty))
            command.launch = command.launch._replace(job=str(job.path))
            started = asyncio.Event()

            async def run() -> None:
                with suppress(OSError):  # The job's own files say what became of it.
                    await self._run(command, started.set)

            self._background.add(task := asyncio.create_task(run()))
            task.add_done_callback(self._background.discard)
            task.add_done_callback(lambda _: started.set())
            await started.wait()
        return job.path.name

    @asynccontextmanager
    async def reading(self, text: str, cwd: str, grants: Grants) -> AsyncIterator[StreamReader]:
        """The stdout of a command of the service's own, confined to an agent's grants."""
        settings = self.workspaces.settings()
        sandbox = await in_thread(partial(choose, settings.sandbox))
        for folder, inside in sandbox.withheld(grants).items():
            if within(cwd, folder):
                raise ToolError("UNAVAILABLE", why_withheld(folder, inside))
        spec = SandboxSpec(grants, [], cwd, None, {"PATH": PATH}, {})
        confinement = await in_thread(partial(sandbox.confine, spec))
        limits = Limits(settings.max_processes, settings.max_memory_mb * MB, 0)
        launch = Launch(text, cwd, confinement, limits, Capture(), Capture())
        async with self._launcher.connect(launch) as program:
            yield program.stdout

    def _prepare(self, ctx: Context, text: str, cwd: str, *, tty: bool) -> Command:
        profile, settings = ctx.profile, self.workspaces.settings()
        if profile.workspace.network is True and self._no_auth:
            raise ToolError(
                "PERMISSION_DENIED",
                "With --no-auth, a command with a network could approve its own calls. Serve with"
                f" keys, or set workspace.network to false in profiles/{profile.id}.yaml.",
            )
        sandbox, space = choose(settings.sandbox), self.workspaces.of(ctx)
        if inside := sandbox.withheld(space.grants).get(space.root):
            raise ToolError("UNAVAILABLE", why_withheld(space.root, inside))
        folder = space.resolve(cwd, Access.READ, "Directory")
        if not os.path.isdir(folder):
            raise ToolError("NOT_FOUND", f"Directory not found: {cwd}")
        network = network_of(profile, sandbox)
        hosts = listed_hosts(profile) if network == "proxy" else []
        own = {"USER": profile.id} | profile.workspace.env
        if any("\0" in name + value or "=" in name or not name for name, value in own.items()):
            fix = f"Fix workspace.env in profiles/{profile.id}.yaml"
            raise ToolError("UNAVAILABLE", f"{fix}: no name holds '=', and nothing a NUL.")
        env = environment(sandbox.name, space.home, space.tmp, hosts, tty, own)
        where = space.grants, space.links, folder, space.tmp, env, space.aliases
        spec = SandboxSpec(*where, network, settings.unix_sockets, tty, profile.per_user)
        largest = settings.max_file_mb * MB
        room = self.workspaces.storage.room(space, settings, wanted=MB)
        limits = Limits(
            settings.max_processes, settings.max_memory_mb * MB, min(max(room, 0), largest)
        )
        streams = (Capture(spill=saved_results.spill(ctx, space, room // 2)) for _ in range(2))
        launch = Launch(text, folder, sandbox.confine(spec), limits, next(streams), next(streams))
        check = self.workspaces.storage.watch(space, settings, room)
        return Command(ctx, space, settings, launch._replace(tty=tty), hosts, room, check)

    async def _run(self, command: Command, on_start: Callable[[], object]) -> Outcome:
        profile, owner = command.ctx.profile, command.ctx.owner
        launch = command.launch._replace(lowest_priority=self._running[owner] >= AT_NORMAL_PRIORITY)
        listed_in = f"workspace.network in profiles/{profile.id}.yaml"
        proxy = Proxy(command.hosts, listed_in, self._guard, command.refused)
        stop = asyncio.create_task(self._watch(command))
        self._running[owner] += 1
        try:
            outcome = await self._launcher.run(
                launch, stop, proxy if proxy.hosts else None, on_start
            )
        finally:
            was_stopped = not stop.cancel()
            self._running -= Counter([owner])
        if self.workspaces.storage.is_disk_full():
            await self._tend_disk()  # So that this call's end can be recorded.
        if outcome.exit_code and not was_stopped:
            await in_thread(partial(self._explain_failure, command))
        return outcome

    async def _watch(self, command: Command) -> None:
        """Returns when the command must stop."""
        while True:
            await asyncio.sleep(WATCH_SECONDS / (4 if command.room < 4096 * MB else 1))
            with suppress(ToolcribError):  # A typo in the profile must not end a build.
                if self._profile(command.ctx.profile.id).policy.stasis_mode:
                    return command.note("It was stopped: you are in stasis.")
            if not os.path.isdir(command.workspace.root):
                return command.note("It was stopped: its workspace was removed.")
            if why := await in_thread(command.why_overfull):
                return command.note(f"It was stopped. {why}")

    async def _tend_disk(self) -> None:
        """Hold the ballast while the disk has room, and free it once the disk is full."""
        storage = self.workspaces.storage
        if storage.is_disk_full():
            # By then every worker has stopped its commands, which would take this room too.
            await asyncio.sleep(1.5 * WATCH_SECONDS)
            storage.drop_ballast()
        else:
            await asyncio.to_thread(storage.hold_ballast)

    def _explain_failure(self, command: Command) -> None:
        storage, where = self.workspaces.storage, (command.workspace, command.settings)
        if storage.room(*where, wanted=MB) < MB:
            command.note(storage.why_full(*where))


def listed_hosts(profile: Profile) -> list[str]:
    network = profile.workspace.network
    return network if isinstance(network, list) else []


def network_of(profile: Profile, sandbox: Sandbox) -> Network:
    if profile.workspace.network is True:
        return "all"
    return "proxy" if listed_hosts(profile) and not sandbox.why_no_proxy() else "none"


def why_withheld(folder: str, inside: str) -> str:
    return (
        f"Landlock cannot protect {inside} inside {folder}, so bash does not get {folder}."
        " Move one out of the other, or use bubblewrap."
    )
