"""The `bash` tool, and what `toolcrib doctor` checks of its sandbox."""

import os
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import Any
from zipfile import ZipFile

from pydantic import BaseModel

from toolcrib.core.errors import ToolError
from toolcrib.core.jsontext import dumps
from toolcrib.core.limits import PAGE_CHARS
from toolcrib.core.profile import Profile
from toolcrib.core.profiles import Profiles
from toolcrib.features.workspace.commands import Commands
from toolcrib.features.workspace.file_tools import TRIAL_USER, check_workspace, trial_context
from toolcrib.features.workspace.jobs import MAX_SECONDS, Run
from toolcrib.features.workspace.users import add_to_archive, remove_tree
from toolcrib.sandbox.base import BashSettings, Sandbox, choose
from toolcrib.sandbox.launch import PROXY, Outcome
from toolcrib.sandbox.proxy import parse_entry
from toolcrib.toolkit.builtin import BuiltinTool, PolicySubject
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.tool import Finding, action

_BETWEEN_USERS = (
    "Under Landlock, a user's command can learn the size and times of another's files by name,"
    " and use up the processes that another's needs. Use bubblewrap."
)


class BashTool(BuiltinTool[BashSettings]):
    """Run a command in your workspace. Each call is a new shell with no stdin, and its processes
    end with it. Files stay."""

    name = "bash"
    keeps_data = True
    example = {"command": "echo hello"}

    def __init__(self, commands: Commands, profiles: Profiles) -> None:
        self._commands = commands
        self._profiles = profiles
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

    def reaches_out(self, subject: PolicySubject, profile: Profile) -> bool:
        return bool(profile.workspace.network)

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        await self.invoke(self._workspaces.users.make_all_private, self._sound_profiles())
        async with self._commands.running():
            yield

    async def export_user(self, user: str, archive: ZipFile) -> None:
        jobs = ("jobs", os.path.realpath(self._jobs.of_user(user)))
        for name, folder in [*await self._folders_of(user), jobs]:
            await self.invoke(add_to_archive, archive, name, folder)

    async def erase_user(self, user: str) -> None:
        await self.invoke(self._jobs.stop_user, user)
        await self.invoke(remove_tree, str(self._jobs.of_user(user)))
        for _, folder in await self._folders_of(user):
            await self.invoke(remove_tree, folder)

    async def diagnose(self, profiles: Sequence[Profile]) -> list[Finding]:
        try:
            return await _check_commands(self._commands, profiles)
        finally:
            await self.erase_user(TRIAL_USER)

    async def _folders_of(self, user: str) -> list[tuple[str, str]]:
        return list(
            await self.invoke(list, self._workspaces.users.of(user, self._sound_profiles()))
        )

    def _sound_profiles(self) -> Iterator[Profile]:
        """Lazy, so that the thread which takes them does the reading."""
        yield from (entry.profile for entry in self._profiles.entries().values() if entry.profile)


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


async def _check_commands(commands: Commands, profiles: Sequence[Profile]) -> list[Finding]:
    findings = []
    try:
        sandbox = choose(commands.workspaces.settings().sandbox)
    except ToolError as error:
        findings.append(Finding("sandbox", "failure" if profiles else "warning", str(error)))
    else:
        findings.append(Finding("sandbox", "ok", sandbox.name))
        findings += [Finding("sandbox", "warning", gap) for gap in sandbox.gaps]
        for profile in profiles:
            findings += await _try_out(commands, profile, sandbox)
    for profile in profiles:
        findings += check_workspace(commands.workspaces, profile)
    return findings


async def _try_out(commands: Commands, profile: Profile, sandbox: Sandbox) -> list[Finding]:
    subject, ctx = f"bash for {profile.id}", trial_context(profile)
    try:
        workspace = commands.workspaces.of(ctx)
    except ToolError:
        return []  # `check_workspace` says why.
    has_proxy = sandbox.route(profile.workspace.network) == "proxy"
    command = f": </dev/tcp/{PROXY[0]}/{PROXY[1]} || exit 99" if has_proxy else ":"
    try:
        outcome, _ = await commands.run(ctx, command, ".", 60)
    except (ToolError, OSError) as error:
        return [Finding(subject, "failure", str(error))]
    why = "no listener can be put in the sandbox" if outcome.exit_code == 99 else None
    if outcome.exit_code and not why:
        said = outcome.stderr.text(2000).strip()
        return [Finding(subject, "failure", f"{said}. Check `workspace`.")]
    notes = list(sandbox.withheld(workspace.grants).values())
    notes += _network_notes(profile, sandbox, why or sandbox.why_no_proxy)
    if profile.per_user and sandbox.name == "landlock":
        notes.append(_BETWEEN_USERS)
    return [Finding(subject, "warning", note) for note in notes]


def _network_notes(profile: Profile, sandbox: Sandbox, why_no_proxy: str | None) -> Iterator[str]:
    network = profile.workspace.network
    for entry in network if isinstance(network, list) else []:
        if parse_entry(entry) is None:
            yield f"workspace.network: '{entry}' allows nothing. Write host, host:port or *.domain."
    if network and network is not True and why_no_proxy:
        has = "the whole" if sandbox.name == "none" else "no"
        yield f"Its commands have {has} network: {why_no_proxy}. Use bubblewrap."
    if profile.per_user and network is True:
        yield "With network: true, users reach each other's servers on loopback. Use public."
