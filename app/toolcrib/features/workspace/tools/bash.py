"""The `bash` and `bash_job` tools."""

import asyncio
import codecs
import os
import re
import sys
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple
from zipfile import ZipFile

from pydantic import BaseModel, Field

from toolcrib.core.errors import ToolError
from toolcrib.core.jsontext import dumps
from toolcrib.core.limits import PAGE_CHARS, head
from toolcrib.core.profile import Profile
from toolcrib.core.profiles import Profiles
from toolcrib.features.workspace import doctor
from toolcrib.features.workspace.commands import Commands, listed_hosts, network_of
from toolcrib.features.workspace.jobs import STOP_SECONDS, Jobs
from toolcrib.features.workspace.patterns import Pattern
from toolcrib.features.workspace.policy import PathText
from toolcrib.features.workspace.users import add_to_archive, remove_tree
from toolcrib.features.workspace.workspace import BashSettings
from toolcrib.sandbox.base import choose
from toolcrib.sandbox.jobfolder import JobFolder
from toolcrib.sandbox.launch import Outcome
from toolcrib.sandbox.output import Terminal
from toolcrib.toolkit.builtin import BuiltinTool, PolicySubject
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.tool import Args, Finding, action

MAX_SECONDS = 600
MAX_WAIT_SECONDS = 60
POLL_SECONDS = 0.05
# Output comes in bursts, and often just before the end: one reply should hold it all.
LINGER_SECONDS = 0.5
ANSWER_SECONDS = 2
MATCH_SECONDS = 5
MAX_WAITING_INPUTS = 16
# Redraws take up far more than they show, so a page is made from up to this much.
READ_BYTES = 1024 * 1024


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
            return await doctor.check_commands(self._commands, profiles)
        finally:
            await self.erase_user(doctor.TRIAL_USER)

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


class Job(Args):
    job_id: str


class Output(Job):
    offset: int = Field(0, ge=0)
    """The last reply's next_offset, to get only what is new."""
    wait_seconds: float = Field(0, ge=0)
    """Wait up to this long for new output (60 at most), or for `until` (600, the default)."""
    until: str = Field("", max_length=2000)
    """Wait for "exit", or for output that matches this regular expression."""


class Input(Output):
    text: str = Field(min_length=1, max_length=65_536)
    r"""Keys to type: end a line with \n. Ctrl-C is \u0003, and Ctrl-D \u0004."""


class BashJobTool(BuiltinTool):
    """Follow the commands that bash started with background or tty."""

    name = "bash_job"
    keeps_data = True
    example = {"action": "list"}

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs

    @action("read", timeout=MAX_SECONDS + 15)
    async def output(self, args: Output, ctx: Context) -> dict[str, Any]:
        """Its stdout and stderr, and whether it still runs."""
        job = self._jobs.get(ctx.owner, args.job_id)
        return await self._follow(job, args, await self.invoke(_pattern, args.until), ctx)

    @action("external", timeout=MAX_SECONDS + 15, destructive=True)
    async def input(self, args: Input, ctx: Context) -> dict[str, Any]:
        """Type into a job that has a tty. Gives the output that follows."""
        job = self._jobs.get(ctx.owner, args.job_id)
        pattern, end = await self.invoke(_pattern, args.until), job.size()
        await self.invoke(_type, job, args.text)
        wait = args.wait_seconds or (0 if args.until else ANSWER_SECONDS)
        following = args.model_copy(update={"offset": args.offset or end, "wait_seconds": wait})
        return await self._follow(job, following, pattern, ctx)

    @action("external", destructive=True)
    async def stop(self, args: Job, ctx: Context) -> dict[str, Any]:
        """End it, and every process that it started."""
        job = self._jobs.get(ctx.owner, args.job_id)
        job.stop()
        if not await _ended(job, STOP_SECONDS):
            raise ToolError("TIMEOUT", "The job was told to stop, and has not yet. Look again.")
        state = {"running": False, "exit_code": job.state()[1]}
        return {"status": "stopped", "job_id": args.job_id, **state}

    @action("read")
    def list_(self, ctx: Context) -> dict[str, Any]:
        """Your jobs, newest first."""
        jobs = self._jobs.list(ctx.owner)
        return {"status": "ok", "count": len(jobs), "jobs": jobs}

    async def subjects(self, action: str, args: BaseModel, ctx: Context) -> list[PolicySubject]:
        """What is typed into a shell runs, so it is judged as a command too."""
        subjects = await super().subjects(action, args, ctx)
        if isinstance(args, Input):
            command = Run(command=args.text, background=True, tty=True)
            subjects.append(PolicySubject("bash", "", command.model_dump(mode="json")))
        return subjects

    async def _follow(
        self, job: JobFolder, args: Output, pattern: Pattern | None, ctx: Context
    ) -> dict[str, Any]:
        if not args.until:
            if args.wait_seconds:
                await ctx.wait(
                    _new_output(job, args.offset), min(args.wait_seconds, MAX_WAIT_SECONDS)
                )
            return dict(await self.invoke(_reply, job, args.offset, None))
        seconds = min(args.wait_seconds or MAX_SECONDS, MAX_SECONDS)
        waiting = asyncio.ensure_future(self._until(job, args.offset, pattern))
        came = await ctx.wait(waiting, seconds)
        reply = await self.invoke(
            _reply, job, args.offset, waiting.result() if came else job.size()
        )
        return dict(reply) if came else {**reply, "timed_out": True}

    async def _until(self, job: JobFolder, offset: int, pattern: Pattern | None) -> int:
        """Returns once the pattern has matched or the job has ended, with the offset by then."""
        seen = offset
        while True:
            running, size = job.state()[0], job.size()
            if pattern and size > seen:
                # From further back, since a match may have begun there.
                start, seen = max(seen - 8192, offset), min(size, seen + PAGE_CHARS // 2)
                if await self.invoke(_matches, job, start, seen, pattern):
                    return seen
            elif running:
                await asyncio.sleep(POLL_SECONDS)
            else:
                return size


def _pattern(until: str) -> Pattern | None:
    return None if until in ("", "exit") else Pattern(f"(?m){until}", 0, field="until")


def _matches(job: JobFolder, start: int, end: int, pattern: Pattern) -> bool:
    text, _ = _rendered(job, job.read(start, end - start)[1].decode(errors="replace"))
    pattern.deadline = time.monotonic() + MATCH_SECONDS
    try:
        return pattern.matches(text)
    except TimeoutError:
        raise invalid("until: It takes too long to match. Use a simpler pattern.") from None


def _type(job: JobFolder, text: str) -> None:
    if not job.has_terminal:
        raise invalid("This job has no terminal. Start it again, with tty: true.")
    if not job.state()[0]:
        raise ToolError("CONFLICT", "The job has ended. `output` shows how.")
    if len(job.waiting_input()) >= MAX_WAITING_INPUTS:
        raise ToolError("CONFLICT", "The job is not reading its input. Wait, or stop it.")
    # The Enter key sends a carriage return.
    job.send_input(re.sub(r"\r?\n", "\r", text).encode(errors="replace"))


def _reply(job: JobFolder, offset: int, include: int | None) -> dict[str, Any]:
    """A page from this offset. If that ends before `include`, a later one that does not."""
    # The state first: output read after the end is complete.
    (running, exit_code), notes = job.state(), job.notes()
    room = PAGE_CHARS - len(dumps(notes))
    page = _page(job, offset, running, room)
    cut = f"{page.start - offset} older bytes were dropped" if page.start > offset else ""
    back = room // 2
    while include and page.has_more and page.end < include and back:
        page, back = _page(job, max(include - back, offset), running, room), back // 4
        cut = f"{page.start - offset} earlier bytes. Call output with offset={offset} and no until"
    return {
        "running": running,
        "exit_code": exit_code,
        "output": f"[truncated: {cut}]\n{page.text}" if cut else page.text,
        "next_offset": page.end,
        **({"truncated": True} if cut or page.has_more else {}),
        **notes,
    }


class _Page(NamedTuple):
    start: int
    text: str
    end: int
    has_more: bool


def _page(job: JobFolder, offset: int, running: bool, room: int) -> _Page:
    start, data = job.read(offset, READ_BYTES + 1)
    size = min(len(data), READ_BYTES)
    if (
        job.has_terminal
        and size
        and (screen := _full_screen(job, start + size))
        and len(data) == size
    ):
        return _Page(start, head(screen, room), start + size, False)
    while True:
        has_more = len(data) > size
        text, used = codecs.utf_8_decode(data[:size], "replace", not (running or has_more))
        shown, held = _rendered(job, text)
        if (length := len(dumps(shown))) <= room:
            return _Page(start, shown, start + used - held * has_more, has_more)
        size = size * room // length * 19 // 20


def _full_screen(job: JobFolder, end: int) -> str | None:
    """The whole screen, while a program such as an editor has it. Its changes alone say little."""
    start = max(end - READ_BYTES, 0)
    _, entered, drawn = job.read(start, end - start)[1].rpartition(b"\x1b[?1049h")
    if not entered or b"\x1b[?1049l" in drawn:
        return None
    return re.sub(r"(?m)(?<=\S) +$", "", _rendered(job, drawn.decode(errors="replace"))[0])


def _rendered(job: JobFolder, text: str) -> tuple[str, int]:
    """What a terminal shows, and the length in bytes of an unfinished control sequence."""
    parts: list[str] = []
    terminal = Terminal(parts.append, tty=job.has_terminal)
    terminal.feed(text)
    terminal.flush()
    return "".join(parts), len(terminal.held.encode())


async def _new_output(job: JobFolder, offset: int) -> None:
    while job.state()[0] and job.size() <= offset:
        await asyncio.sleep(POLL_SECONDS)
    await _ended(job, LINGER_SECONDS)


async def _ended(job: JobFolder, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while (running := job.state()[0]) and time.monotonic() < deadline:
        await asyncio.sleep(POLL_SECONDS)
    return not running
