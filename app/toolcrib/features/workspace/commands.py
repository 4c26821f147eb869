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
from typing import Any

from toolcrib.core.background import every, in_thread
from toolcrib.core.caller import Owner
from toolcrib.core.errors import ToolcribError, ToolError
from toolcrib.core.limiter import Limiter
from toolcrib.core.profile import Profile
from toolcrib.features.workspace import saved_results
from toolcrib.features.workspace.jobs import Jobs
from toolcrib.features.workspace.policy import Workspaces
from toolcrib.features.workspace.storage import Quota, hold_ballast, is_disk_full
from toolcrib.net.addresses import AddressGuard
from toolcrib.sandbox.base import (
    MB,
    SandboxSpec,
    prepare,
)
from toolcrib.sandbox.grants import Access, Grants
from toolcrib.sandbox.launch import Launch, Outcome
from toolcrib.sandbox.launcher import Launcher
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
    root: str
    launch: Launch
    quota: Quota
    room: int
    """The bytes that its owner could still store when it started."""
    notes: dict[str, Any] = field(default_factory=dict)
    """More fields for its result."""

    def note(self, text: str) -> None:
        self.notes["note"] = f"{self.notes.get('note', '')} {text}".strip()
        if self.launch.job:
            self.launch.job.set_notes(self.notes)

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
            most = self.workspaces.settings().max_jobs
            job = await in_thread(partial(self.jobs.create, ctx.owner, text, most, tty))
            command.launch = command.launch._replace(job=job)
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
        spec = SandboxSpec(grants, cwd)
        launch = await in_thread(partial(prepare, text, spec, self.workspaces.settings()))
        async with self._launcher.connect(launch._replace(file_bytes=0)) as program:
            yield program.stdout

    def _prepare(self, ctx: Context, text: str, cwd: str, *, tty: bool) -> Command:
        profile, settings = ctx.profile, self.workspaces.settings()
        network = profile.workspace.network
        if network is True and self._no_auth:
            raise ToolError(
                "PERMISSION_DENIED",
                "With --no-auth, a command with a network could approve its own calls. Serve with"
                f" keys, or set workspace.network to false in profiles/{profile.id}.yaml.",
            )
        space = self.workspaces.of(ctx)
        folder = space.resolve(cwd, Access.READ, "Directory")
        if not os.path.isdir(folder):
            raise ToolError("NOT_FOUND", f"Directory not found: {cwd}")
        env = {"USER": profile.id} | profile.workspace.env
        if any("\0" in name + value or "=" in name or not name for name, value in env.items()):
            fix = f"Fix workspace.env in profiles/{profile.id}.yaml"
            raise ToolError("UNAVAILABLE", f"{fix}: no name holds '=', and nothing a NUL.")
        spec = SandboxSpec(
            space.grants,
            folder,
            home=space.home,
            tmp=space.tmp,
            network=network,
            env=env,
            links=space.links,
            aliases=space.aliases,
            tty=tty,
            per_user=profile.per_user,
            private_hosts=self._guard().allow_private_hosts if network == "public" else (),
        )
        launch, quota = prepare(text, spec, settings), self.workspaces.quota(space)
        room = quota.room(wanted=MB)
        quota.grows_past_limit()  # Growth counts from here.
        stdout, stderr = (saved_results.spill(ctx, space, room // 2) for _ in range(2))
        largest = min(max(room, 0), launch.file_bytes)
        launch = launch._replace(file_bytes=largest, spills=(stdout, stderr))
        return Command(ctx, space.root, launch, quota, room)

    async def _run(self, command: Command, on_start: Callable[[], object]) -> Outcome:
        profile, owner = command.ctx.profile, command.ctx.owner
        launch = command.launch._replace(lowest_priority=self._running[owner] >= AT_NORMAL_PRIORITY)
        listed_in = f"workspace.network in profiles/{profile.id}.yaml"
        proxy = Proxy(profile.workspace.network, listed_in, self._guard, command.refused)
        stop = asyncio.create_task(self._watch(command))
        self._running[owner] += 1
        try:
            outcome = await self._launcher.run(launch, stop, proxy, on_start)
        finally:
            was_stopped = not stop.cancel()
            self._running -= Counter([owner])
        if is_disk_full(self.workspaces.home):
            await self._tend_disk()  # So that this call's end can be recorded.
        has_failed = outcome.exit_code and not was_stopped
        if has_failed and await in_thread(partial(command.quota.room, MB)) < MB:
            command.note(await in_thread(command.quota.why_full))
        return outcome

    async def _watch(self, command: Command) -> None:
        """Returns when the command must stop."""
        while True:
            await asyncio.sleep(WATCH_SECONDS / (4 if command.room < 4096 * MB else 1))
            with suppress(ToolcribError):  # A typo in the profile must not end a build.
                if self._profile(command.ctx.profile.id).policy.stasis_mode:
                    return command.note("It was stopped: you are in stasis.")
            if not os.path.isdir(command.root):
                return command.note("It was stopped: its workspace was removed.")
            # On a full disk no file can grow, so every command that could write must stop.
            if command.room > 0 and is_disk_full(self.workspaces.home):
                return command.note("It was stopped. The disk is full.")
            if await in_thread(command.quota.grows_past_limit):
                return command.note(f"It was stopped. {await in_thread(command.quota.why_full)}")

    async def _tend_disk(self) -> None:
        """Hold the ballast while the disk has room, and free it once the disk is full."""
        ballast = self.workspaces.home.data / ".ballast"
        if is_disk_full(self.workspaces.home):
            # By then every worker has stopped its commands, which would take this room too.
            await asyncio.sleep(1.5 * WATCH_SECONDS)
            ballast.unlink(missing_ok=True)
        else:
            await asyncio.to_thread(hold_ballast, ballast)
