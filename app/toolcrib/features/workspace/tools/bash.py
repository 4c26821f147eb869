"""The `bash` tool."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any
from zipfile import ZipFile

from pydantic import BaseModel, Field

from toolcrib.core.caller import Caller, Owner
from toolcrib.core.errors import ToolError
from toolcrib.core.jsontext import dumps
from toolcrib.core.limits import PAGE_CHARS
from toolcrib.core.profile import Profile
from toolcrib.features.workspace.jobs import Jobs
from toolcrib.features.workspace.policy import Workspace, Workspaces
from toolcrib.features.workspace.sandbox.base import PATH, Cell, Sandbox
from toolcrib.features.workspace.sandbox.choice import SandboxName, choose
from toolcrib.features.workspace.sandbox.launch import Launch, Limits, Outcome
from toolcrib.features.workspace.sandbox.launcher import Launcher
from toolcrib.features.workspace.users import add_to_archive, remove_tree
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.tool import Args, Finding, action

MAX_SECONDS = 600
MB = 1024 * 1024
# Whom `doctor` tries a per_user profile as. No real user's id is so long.
_TRIAL_USER = "doctor" * 40
# Nobody is there to page, edit or type a password.
UNATTENDED = {
    "LANG": "C.UTF-8",
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "EDITOR": "true",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONUNBUFFERED": "1",
}


class BashSettings(BaseModel):
    sandbox: SandboxName = "auto"
    unix_sockets: bool = False
    max_jobs: int = Field(8, ge=1)
    max_processes: int = Field(1024, ge=1, le=10**7)
    max_memory_mb: int = Field(8192, ge=16, le=10**9)
    max_file_mb: int = Field(4096, ge=1, le=10**9)


class Run(Args):
    command: str
    timeout_seconds: float = Field(60, gt=0, le=MAX_SECONDS)
    background: bool = False
    """For servers and long work: returns a job_id for bash_job, and has no timeout."""


class BashTool(BuiltinTool[BashSettings]):
    """Run a command in your workspace. Each call is a new shell with no stdin, and its processes
    end with it. Files stay."""

    name = "bash"
    example = {"command": "echo hello"}

    def __init__(self, workspaces: Workspaces, jobs: Jobs, *, no_auth: bool = False) -> None:
        self._workspaces = workspaces
        self._jobs = jobs
        self._no_auth = no_auth
        self._launcher = Launcher()
        self._background: set[asyncio.Task[None]] = set()

    def sandbox_name(self) -> str:
        """`bubblewrap`, `landlock`, `none`, or `unavailable`."""
        try:
            return choose(self.settings.sandbox).name
        except ToolError:
            return "unavailable"

    def describe(self, profile: Profile | None) -> str:
        sandbox = self.sandbox_name()
        if sandbox == "none" or (profile and profile.workspace.network is True):
            network = "You have network access."
        elif sandbox == "bubblewrap":
            network = "No network: a server is reachable only from the command that started it."
        else:
            network = "No network, not even localhost."
        return f"{super().describe(profile)} Put scratch files in $TMPDIR. {network}"

    @action("external", timeout=MAX_SECONDS + 15, destructive=True)
    async def run(self, args: Run, ctx: Context) -> dict[str, Any]:
        if "\0" in args.command:
            raise invalid(r"command: bash cannot take a NUL. Make one with printf '\0'.")
        launch = self._prepare(args.command, ctx)
        try:
            if args.background:
                return await self._start_job(launch, ctx.owner)
            return _result(await self._launcher.run(launch._replace(timeout=args.timeout_seconds)))
        except OSError as error:
            raise ToolError("UNAVAILABLE", f"The command could not be run: {error}.") from None

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            for task in self._background:
                task.cancel()
            await asyncio.gather(*self._background, return_exceptions=True)
            self._launcher.close()

    async def export_user(self, user: str, archive: ZipFile) -> None:
        jobs = ("jobs", os.path.realpath(self._jobs.of_user(user)))
        for name, folder in [*self._workspaces.users.of(user), jobs]:
            await self.invoke(add_to_archive, archive, name, folder)

    async def erase_user(self, user: str) -> None:
        await self.invoke(self._jobs.stop_user, user)
        await self.invoke(remove_tree, str(self._jobs.of_user(user)))
        for _, folder in self._workspaces.users.of(user):
            await self.invoke(remove_tree, folder)

    async def diagnose(self, profiles: Sequence[Profile]) -> list[Finding]:
        try:
            sandbox = choose(self.settings.sandbox)
        except ToolError as error:
            return [Finding("sandbox", "failure" if profiles else "warning", str(error))]
        findings = [Finding("sandbox", "ok", sandbox.name)]
        findings += [Finding("sandbox", "warning", gap) for gap in sandbox.gaps()]
        for profile in profiles:
            findings += await self._try_out(profile, sandbox)
        return findings

    async def _try_out(self, profile: Profile, sandbox: Sandbox) -> list[Finding]:
        subject = f"bash for {profile.id}"
        ctx = Context(profile, caller=Caller(profile.id, _TRIAL_USER))
        try:
            result = await self.run(Run(command=":"), ctx)
            workspace = self._workspaces.of(ctx)
        except ToolError as error:
            return [Finding(subject, "failure", str(error))]
        finally:
            await self.erase_user(_TRIAL_USER)
        if result["exit_code"]:
            return [Finding(subject, "failure", f"{result['stderr'].strip()}. Check `workspace`.")]
        notes = [f"{why}, so it is not granted. Name another folder." for why in workspace.refused]
        notes += [_withheld(*each) for each in sandbox.withheld(workspace.grants).items()]
        return [Finding(subject, "warning", note) for note in notes]

    def _prepare(self, command: str, ctx: Context) -> Launch:
        profile = ctx.profile
        if profile.workspace.network and self._no_auth:
            raise ToolError(
                "PERMISSION_DENIED",
                "With --no-auth, a command with a network could approve its own calls. Serve with"
                f" keys, or set workspace.network to false in profiles/{profile.id}.yaml.",
            )
        settings = self.settings
        sandbox = choose(settings.sandbox)
        space = self._workspaces.of(ctx)
        if inside := sandbox.withheld(space.grants).get(space.root):
            raise ToolError("UNAVAILABLE", _withheld(space.root, inside))
        env = _environment(profile, space)
        sockets = profile.workspace.network is True, settings.unix_sockets
        cell = Cell(space.grants, space.links, space.root, space.tmp, env, *sockets)
        limits = Limits(
            settings.max_processes, settings.max_memory_mb * MB, settings.max_file_mb * MB
        )
        return Launch(command, space.root, sandbox.confine(cell), limits)

    async def _start_job(self, launch: Launch, owner: Owner) -> dict[str, Any]:
        most = self.settings.max_jobs
        job = await asyncio.to_thread(self._jobs.create, owner, launch.command, most)

        async def run() -> None:
            with suppress(OSError):  # The job's own files say what became of it.
                await self._launcher.run(launch._replace(job=str(job.path)))

        task = asyncio.create_task(run())
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return {"status": "started", "job_id": job.path.name}


def _environment(profile: Profile, workspace: Workspace) -> dict[str, str]:
    # Other systems have no standard place for programs, and no sandbox to limit them to it.
    path = PATH if sys.platform == "linux" else os.environ.get("PATH", PATH)
    env = {"PATH": path, "HOME": workspace.home, "TMPDIR": workspace.tmp, "USER": profile.id}
    env |= UNATTENDED | profile.workspace.env
    if any("\0" in name + value or "=" in name or not name for name, value in env.items()):
        fix = f"Mend workspace.env in profiles/{profile.id}.yaml"
        raise ToolError("UNAVAILABLE", f"{fix}: no name holds '=', and nothing a NUL.")
    return env | {"PATH": env["PATH"].replace("${PATH}", path).replace("$PATH", path)}


def _withheld(folder: str, inside: str) -> str:
    return (
        f"Landlock cannot protect {inside} inside {folder}, so bash does not get {folder}."
        " Move one out of the other, or use bubblewrap."
    )


def _result(outcome: Outcome) -> dict[str, Any]:
    out, err = outcome.stdout, outcome.stderr
    room = PAGE_CHARS
    while True:
        # Each stream gets half, and what the other leaves of its half.
        out_room, err_room = (room - min(other.size, room // 2) for other in (err, out))
        streams = {"stdout": out.text(out_room), "stderr": err.text(err_room)}
        if len(dumps(streams)) <= PAGE_CHARS + 500:
            break
        room = room * 3 // 4
    flags = {"timed_out": outcome.timed_out, "truncated": out.size + err.size > room}
    return {**streams, "exit_code": outcome.exit_code, **{k: v for k, v in flags.items() if v}}
