"""The `bash` tool."""

import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any
from zipfile import ZipFile

from pydantic import BaseModel, Field

from toolcrib.core.errors import ToolError
from toolcrib.core.jsontext import dumps
from toolcrib.core.limits import PAGE_CHARS
from toolcrib.core.profile import Profile
from toolcrib.features.workspace import doctor
from toolcrib.features.workspace.commands import Commands, network_of
from toolcrib.features.workspace.environment import listed_hosts
from toolcrib.features.workspace.policy import PathText
from toolcrib.features.workspace.sandbox.choice import choose
from toolcrib.features.workspace.sandbox.launch import Outcome
from toolcrib.features.workspace.settings import BashSettings
from toolcrib.features.workspace.users import add_to_archive, remove_tree
from toolcrib.toolkit.builtin import BuiltinTool, PolicySubject
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.tool import Args, Finding, action

MAX_SECONDS = 600


class Run(Args):
    command: str
    cwd: PathText = "."
    timeout_seconds: float = Field(60, gt=0, le=MAX_SECONDS)
    background: bool = False
    """For servers and long work: returns a job_id for bash_job, and has no timeout."""
    tty: bool = False
    """Start a job on a terminal, for a program that asks for input."""


class BashTool(BuiltinTool[BashSettings]):
    """Run a command in your workspace. Each call is a new shell with no stdin, and its processes
    end with it. Files stay."""

    name = "bash"
    keeps_data = True
    example = {"command": "echo hello"}

    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self._workspaces, self._jobs = commands.workspaces, commands.jobs
        self._workspaces.settings = lambda: self.settings

    def sandbox_name(self) -> str:
        """`bubblewrap`, `landlock`, `none`, or `unavailable`."""
        try:
            return choose(self.settings.sandbox).name
        except ToolError:
            return "unavailable"

    def describe(self, profile: Profile | None) -> str:
        sandbox, network = self.sandbox_name(), "none"
        if profile and sandbox != "unavailable":
            network = network_of(profile, choose(self.settings.sandbox))
        if sandbox == "none" or network == "all":
            reach = "You have network access."
        elif profile and network == "proxy":
            hosts = ", ".join(listed_hosts(profile))[:400]
            reach = f"Network, through the proxy in $https_proxy, only to: {hosts}."
        elif sandbox == "bubblewrap":
            reach = "No network: a server is reachable only from the command that started it."
        else:
            reach = "No network, not even localhost."
        return f"{super().describe(profile)} Put scratch files in $TMPDIR. {reach}"

    @action("external", timeout=MAX_SECONDS + 15, destructive=True)
    async def run(self, args: Run, ctx: Context) -> dict[str, Any]:
        if "\0" in args.command:
            raise invalid(r"command: bash cannot take a NUL. Make one with printf '\0'.")
        if args.tty and sys.platform == "win32":
            raise ToolError("UNAVAILABLE", "Jobs have no terminal on Windows. Leave tty out.")
        try:
            if args.background or args.tty:
                job_id = await self._commands.start_job(ctx, args.command, args.cwd, args.tty)
                return {"status": "started", "job_id": job_id}
            ended, notes = await self._commands.run(
                ctx, args.command, args.cwd, args.timeout_seconds
            )
        except OSError as error:
            raise ToolError("UNAVAILABLE", f"The command could not be run: {error}.") from None
        # A long one may be saved to a file.
        is_long = ended.stdout.size + ended.stderr.size > PAGE_CHARS // 8
        return await self.invoke(_result, ended, notes) if is_long else _result(ended, notes)

    async def subjects(self, action: str, args: BaseModel, ctx: Context) -> list[PolicySubject]:
        assert isinstance(args, Run)
        fixed = ctx.profile.fixed_arguments(self.name, action)
        if args.tty and not args.background and "background" in fixed:
            raise invalid("tty: a terminal is a background job, which this profile does not allow.")
        fields = args.model_dump(mode="json") | {"background": args.background or args.tty}
        if args.cwd != ".":
            fields["cwd"] = await self.invoke(self._workspaces.for_rules, ctx, args.cwd)
        return [PolicySubject(self.name, action, fields)]

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        async with self._commands.running():
            yield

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
            return await doctor.check_commands(self._commands, profiles)
        finally:
            await self.erase_user(doctor.TRIAL_USER)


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
