"""The `bash` tool: it runs commands in their sandbox, and stops those that must not go on."""

import asyncio
import logging
import os
import sys
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from zipfile import ZipFile

from pydantic import BaseModel

from toolcrib.core.background import every, in_thread
from toolcrib.core.caller import Caller, Owner
from toolcrib.core.errors import ToolcribError, ToolError
from toolcrib.core.jsontext import dumps
from toolcrib.core.limiter import Limiter
from toolcrib.core.limits import PAGE_CHARS
from toolcrib.core.profile import Profile
from toolcrib.features.workspace import saved_results
from toolcrib.features.workspace.jobs import MAX_SECONDS, Jobs, Run
from toolcrib.features.workspace.policy import TRIAL_USER, Workspaces
from toolcrib.features.workspace.storage import WATCH_SECONDS, Quota, is_disk_full, tend_ballast
from toolcrib.features.workspace.users import add_to_archive, remove_tree
from toolcrib.net.addresses import AddressGuard
from toolcrib.sandbox.base import MB, BashSettings, Sandbox, choose, prepare
from toolcrib.sandbox.grants import Access
from toolcrib.sandbox.launch import PROXY, Launch, Outcome
from toolcrib.sandbox.proxy import Proxy, parse_entry
from toolcrib.service import Service
from toolcrib.toolkit.builtin import BuiltinTool, PolicySubject
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.tool import Finding, action

# For each owner, in each worker.
STARTING_AT_ONCE = 2
AT_NORMAL_PRIORITY = 4
MAX_REFUSED_HOSTS = 10
_BETWEEN_USERS = (
    "Under Landlock, a user's command can learn the size and times of another's files by name,"
    " and use up the processes that another's needs. Use bubblewrap."
)

log = logging.getLogger(__name__)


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


class BashTool(BuiltinTool[BashSettings]):
    """Run a command in your workspace. Each call is a new shell with no stdin, and its processes
    end with it. Files stay."""

    name = "bash"
    keeps_data = True
    example = {"command": "echo hello"}

    def __init__(
        self, service: Service, workspaces: Workspaces, guard: Callable[[], AddressGuard]
    ) -> None:
        self._service = service
        self._workspaces = workspaces
        workspaces.settings = lambda: self.settings
        self._jobs = Jobs(workspaces.home)
        # Without keys, a way to a private address could be a way to approve one's own calls.
        self._guard = AddressGuard if service.no_auth else guard
        self._starts = Limiter()
        self._running: Counter[Owner] = Counter()
        self._background: set[asyncio.Task[None]] = set()

    def sandbox_name(self) -> str:
        """`bubblewrap`, `landlock`, `none`, or `unavailable`."""
        try:
            return choose(self.settings.sandbox).name
        except ToolError:
            return "unavailable"

    def describe(self, profile: Profile | None) -> str:
        sandbox, network = self.sandbox_name(), "none"
        if profile and sandbox != "unavailable":
            network = choose(self.settings.sandbox).route(profile.workspace.network)
        if sandbox == "none" or network == "all":
            reach = "You have network access."
        elif profile and network == "proxy":
            listed = profile.workspace.network
            hosts = ", ".join(listed)[:400] if isinstance(listed, list) else "public hosts"
            reach = f"Network, through the proxy in $https_proxy, only to: {hosts}."
        elif sandbox == "bubblewrap":
            reach = "No network: a server is reachable only from the command that started it."
        else:
            reach = "No network, not even localhost."
        return f"{super().describe(profile)} Put scratch files in $TMPDIR. {reach}"

    async def subjects(self, action: str, args: BaseModel, ctx: Context) -> list[PolicySubject]:
        assert isinstance(args, Run)
        fixed = ctx.profile.fixed_arguments(self.name, action)
        if args.tty and not args.background and "background" in fixed:
            raise invalid("tty: a terminal is a background job, which this profile does not allow.")
        fields = args.model_dump(mode="json") | {"background": args.background or args.tty}
        if args.cwd != ".":
            fields["cwd"] = await self.invoke(self._workspaces.for_rules, ctx, args.cwd)
        return [PolicySubject(self.name, action, fields)]

    def reaches_out(self, subject: PolicySubject, profile: Profile) -> bool:
        return bool(profile.workspace.network) or profile.users_share_folders

    @action("external", timeout=MAX_SECONDS + 15, destructive=True)
    async def run(self, args: Run, ctx: Context) -> dict[str, Any]:
        try:
            async with self._starts.slot(ctx.owner, STARTING_AT_ONCE) as slot:
                command = await in_thread(partial(self._prepare, args, ctx))
                if job := command.launch.job:
                    await self._start_job(command)
                    return {"status": "started", "job_id": job.path.name}
                ended = await self._run(command, slot.release)
        except OSError as error:
            raise ToolError("UNAVAILABLE", f"The command could not be run: {error}.") from None
        if ended.stdout.size + ended.stderr.size > PAGE_CHARS // 8:  # It may be saved to a file.
            return dict(await self.invoke(_result, ended, command.notes))
        return _result(ended, command.notes)

    def _prepare(self, args: Run, ctx: Context) -> Command:
        profile, network = ctx.profile, ctx.profile.workspace.network
        if "\0" in args.command:
            raise invalid(r"command: bash cannot take a NUL. Make one with printf '\0'.")
        if args.tty and sys.platform == "win32":
            raise ToolError("UNAVAILABLE", "Jobs have no terminal on Windows. Leave tty out.")
        if network is True and self._service.no_auth:
            raise ToolError(
                "PERMISSION_DENIED",
                "With --no-auth, a command with a network could approve its own calls. Serve with"
                f" keys, or set workspace.network to false in profiles/{profile.id}.yaml.",
            )
        space = self._workspaces.of(ctx)
        if not os.path.isdir(cwd := space.resolve(args.cwd, Access.READ, "Directory")):
            raise ToolError("NOT_FOUND", f"Directory not found: {args.cwd}")
        spec = replace(
            space,
            cwd=cwd,
            network=network,
            env={"USER": profile.id} | profile.workspace.env,
            tty=args.tty,
            per_user=profile.per_user,
            private_hosts=self._guard().allow_private_hosts if network == "public" else (),
        )
        launch, quota = prepare(args.command, spec, self.settings), self._workspaces.quota(space)
        room = quota.room(wanted=MB)
        quota.grows_past_limit()  # Growth counts from here.
        launch = launch._replace(file_bytes=min(max(room, 0), launch.file_bytes))
        if args.background or args.tty:
            job = self._jobs.create(ctx.owner, args.command, self.settings.max_jobs, args.tty)
            launch = launch._replace(job=job)
        else:
            stdout, stderr = (saved_results.spill(ctx, space, room // 2) for _ in range(2))
            launch = launch._replace(timeout=args.timeout_seconds, spills=(stdout, stderr))
        return Command(ctx, space.root, launch, quota, room)

    async def _start_job(self, command: Command) -> None:
        started = asyncio.Event()

        async def run() -> None:
            with suppress(OSError):  # The job's own files say what became of it.
                await self._run(command, started.set)

        self._background.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._background.discard)
        task.add_done_callback(lambda _: started.set())
        await started.wait()

    async def _run(self, command: Command, on_start: Callable[[], object]) -> Outcome:
        profile, owner = command.ctx.profile, command.ctx.owner
        launch = command.launch._replace(lowest_priority=self._running[owner] >= AT_NORMAL_PRIORITY)
        listed_in = f"workspace.network in profiles/{profile.id}.yaml"
        proxy = Proxy(profile.workspace.network, listed_in, self._guard, command.refused)
        stop = asyncio.create_task(self._watch(command))
        self._running[owner] += 1
        try:
            outcome = await self._workspaces.launcher.run(launch, stop, proxy, on_start)
        finally:
            was_stopped = not stop.cancel()
            self._running -= Counter([owner])
        if is_disk_full(self._workspaces.home):
            await tend_ballast(self._workspaces.home)  # So that this call's end can be recorded.
        has_failed = outcome.exit_code and not was_stopped
        if has_failed and await in_thread(partial(command.quota.room, MB)) < MB:
            command.note(await in_thread(command.quota.why_full))
        return outcome

    async def _watch(self, command: Command) -> None:
        """Returns when the command must stop."""
        while True:
            await asyncio.sleep(WATCH_SECONDS / (4 if command.room < 4096 * MB else 1))
            with suppress(ToolcribError):  # A typo in the profile must not end a build.
                if self._service.profiles.get(command.ctx.profile.id).policy.stasis_mode:
                    return command.note("It was stopped: you are in stasis.")
            if not os.path.isdir(command.root):
                return command.note("It was stopped: its workspace was removed.")
            # On a full disk no file can grow, so every command that could write must stop.
            if command.room > 0 and is_disk_full(self._workspaces.home):
                return command.note("It was stopped. The disk is full.")
            if await in_thread(command.quota.grows_past_limit):
                return command.note(f"It was stopped. {await in_thread(command.quota.why_full)}")

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        await self.invoke(self._workspaces.users.make_all_private, self._service.profiles)
        try:
            async with every(1, partial(tend_ballast, self._workspaces.home)):
                yield
        finally:
            for task in self._background:
                task.cancel()
            await asyncio.gather(*self._background, return_exceptions=True)
            self._workspaces.launcher.close()

    async def export_user(self, user: str, archive: ZipFile) -> None:
        for name, folder in await self.invoke(self._folders_of, user):
            await self.invoke(add_to_archive, archive, name, folder)

    async def erase_user(self, user: str) -> None:
        await self._jobs.stop_user(user)
        for _, folder in await self.invoke(self._folders_of, user):
            await self.invoke(remove_tree, folder)

    def _folders_of(self, user: str) -> list[tuple[str, str]]:
        jobs = "jobs", os.path.realpath(self._jobs.of_user(user))
        return [*self._workspaces.users.of(user, self._service.profiles), jobs]

    async def diagnose(self, profiles: Sequence[Profile]) -> list[Finding]:
        faults = [found for profile in profiles for found in self._workspaces.diagnose(profile)]
        try:
            sandbox = choose(self.settings.sandbox)
        except ToolError as error:
            return [Finding("sandbox", "failure", str(error)), *faults]
        findings = [Finding("sandbox", "ok", sandbox.name)]
        findings += [Finding("sandbox", "warning", gap) for gap in sandbox.gaps]
        try:
            for profile in profiles:
                with suppress(ToolError):  # It has no workspace, and `faults` says why.
                    findings += await self._try_out(profile, sandbox)
        finally:
            await self.erase_user(TRIAL_USER)
        return findings + faults

    async def _try_out(self, profile: Profile, sandbox: Sandbox) -> list[Finding]:
        subject, network = f"bash for {profile.id}", profile.workspace.network
        ctx = Context(profile, caller=Caller(profile.id, TRIAL_USER))
        notes = list(sandbox.withheld(self._workspaces.of(ctx).grants).values())
        probe = f": </dev/tcp/{PROXY[0]}/{PROXY[1]}" if sandbox.route(network) == "proxy" else ":"
        try:
            if (result := await self.run(Run(command=probe), ctx))["exit_code"]:
                return [Finding(subject, "failure", f"A trial failed: {result['stderr'].strip()}")]
        except ToolError as error:
            return [Finding(subject, "failure", str(error))]
        for entry in network if isinstance(network, list) else []:
            if parse_entry(entry) is None:
                notes.append(f"'{entry}' allows nothing. Write host, host:port or *.domain.")
        if network and network is not True and sandbox.why_no_proxy:
            has = "the whole" if sandbox.name == "none" else "no"
            notes.append(f"Its commands have {has} network: {sandbox.why_no_proxy}.")
        if profile.per_user and network is True:
            notes.append("With network: true, users reach each other's servers. Use public.")
        if profile.per_user and sandbox.name == "landlock":
            notes.append(_BETWEEN_USERS)
        return [Finding(subject, "warning", note) for note in notes]


def _result(outcome: Outcome, notes: dict[str, Any]) -> dict[str, Any]:
    out, err = outcome.stdout, outcome.stderr
    room = whole = PAGE_CHARS - len(dumps(notes))
    while True:
        # Each stream gets half, and what the other leaves of its half.
        out_room, err_room = (room - min(other.size, room // 2) for other in (err, out))
        streams = {"stdout": out.text(out_room), "stderr": err.text(err_room)}
        if len(dumps(streams)) <= whole + 500:
            break
        room = room * 3 // 4
    flags = {"timed_out": outcome.timed_out, "truncated": out.size + err.size > room}
    raised = {name: True for name, is_set in flags.items() if is_set}
    return {**streams, "exit_code": outcome.exit_code, **raised, **notes}
