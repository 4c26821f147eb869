"""Each owner's jobs, which are folders in the home that every worker sees, and `bash_job`."""

import asyncio
import codecs
import json
import re
import secrets
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock
from pydantic import BaseModel, Field

from toolcrib.core import times
from toolcrib.core.caller import Owner, user_folder
from toolcrib.core.errors import ToolError
from toolcrib.core.home import Home
from toolcrib.core.jsontext import dumps
from toolcrib.core.limits import PAGE_CHARS, head
from toolcrib.features.workspace.policy import PathText
from toolcrib.features.workspace.walk import Pattern
from toolcrib.sandbox.launch import JobFolder
from toolcrib.sandbox.output import Terminal
from toolcrib.toolkit.builtin import BuiltinTool, PolicySubject
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.tool import Args, action

KEPT_ENDED = 20
STOP_SECONDS = 20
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


class Jobs:
    def __init__(self, home: Home) -> None:
        self.home = home
        self._root = home.data / ".jobs"

    def create(self, owner: Owner, command: str, most: int, tty: bool = False) -> JobFolder:
        with FileLock(f"{self._folder(owner)}.lock"):
            jobs = self.list(owner)
            if len(running := [job["job_id"] for job in jobs if job["running"]]) >= most:
                fix = f"Stop one with bash_job: {', '.join(running)}."
                raise ToolError("UNAVAILABLE", f"You may run {most} jobs at once. {fix}")
            for old in [job for job in jobs if not job["running"]][KEPT_ENDED:]:
                shutil.rmtree(self._folder(owner) / old["job_id"], ignore_errors=True)
            job = JobFolder(self._folder(owner) / f"job_{secrets.token_hex(4)}")
            job.path.mkdir(parents=True, mode=0o700)
            if tty:
                (job.path / "input").mkdir()
            about = {"command": command[:200], "started_at": times.iso(times.now())}
            (job.path / "about.json").write_text(json.dumps(about))
            job.beat()
        return job

    def get(self, owner: Owner, job_id: str) -> JobFolder:
        path = self._folder(owner) / job_id
        if not (re.fullmatch(r"job_[0-9a-f]{8}", job_id) and path.is_dir()):
            raise ToolError("NOT_FOUND", f"Job not found: {job_id[:80]}. `list` shows yours.")
        return JobFolder(path)

    def list(self, owner: Owner) -> list[dict[str, Any]]:
        """Newest first."""
        jobs = []
        for path in self._folder(owner).glob("job_*"):
            with suppress(OSError, ValueError):  # Another worker is making or pruning it.
                about = json.loads((path / "about.json").read_text())
                jobs.append({"job_id": path.name, **JobFolder(path).state(), **about})
        return sorted(jobs, key=lambda job: job["started_at"], reverse=True)

    def of_user(self, user: str) -> Path:
        """The folder of the user's jobs, under all profiles."""
        return self._root / ".users" / user_folder(user)

    async def stop_user(self, user: str) -> None:
        await _stop([JobFolder(path) for path in self.of_user(user).glob("*/job_*")])

    def _folder(self, owner: Owner) -> Path:
        return (self._root if owner.user is None else self.of_user(owner.user)) / owner.profile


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

    def __init__(self, home: Home) -> None:
        self._jobs = Jobs(home)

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
        await _stop([job])
        return {"status": "stopped", "job_id": args.job_id, **job.state()}

    @action("read")
    def list_(self, ctx: Context) -> dict[str, Any]:
        """Your jobs, newest first."""
        jobs = self._jobs.list(ctx.owner)
        return {"status": "ok", "count": len(jobs), "jobs": jobs}

    async def subjects(self, action: str, args: BaseModel, ctx: Context) -> list[PolicySubject]:
        """What is typed into a shell runs, so it is judged as a command too."""
        await self.invoke(self._jobs.home.claim_files, *ctx.owner)
        subjects = await super().subjects(action, args, ctx)
        if isinstance(args, Input):
            command = Run(command=args.text, background=True, tty=True)
            subjects.append(PolicySubject("bash", "", command.model_dump(mode="json")))
        return subjects

    async def _follow(
        self, job: JobFolder, args: Output, pattern: Pattern | None, ctx: Context
    ) -> dict[str, Any]:
        if not args.until:
            if seconds := min(args.wait_seconds, MAX_WAIT_SECONDS):
                await ctx.wait(_new_output(job, args.offset), seconds)
            return dict(await self.invoke(_reply, job, args.offset, None))
        seconds = min(args.wait_seconds or MAX_SECONDS, MAX_SECONDS)
        waiting = asyncio.ensure_future(self._until(job, args.offset, pattern))
        came = await ctx.wait(waiting, seconds)
        end = waiting.result() if came else job.size()
        reply = await self.invoke(_reply, job, args.offset, end)
        return dict(reply) if came else {**reply, "timed_out": True}

    async def _until(self, job: JobFolder, offset: int, pattern: Pattern | None) -> int:
        """Returns once the pattern has matched or the job has ended, with the offset by then."""
        seen = offset
        while True:
            running, size = job.state()["running"], job.size()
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
    if not job.state()["running"]:
        raise ToolError("CONFLICT", "The job has ended. `output` shows how.")
    if len(job.waiting_input()) >= MAX_WAITING_INPUTS:
        raise ToolError("CONFLICT", "The job is not reading its input. Wait, or stop it.")
    # The Enter key sends a carriage return.
    job.send_input(re.sub(r"\r?\n", "\r", text).encode(errors="replace"))


def _reply(job: JobFolder, offset: int, include: int | None) -> dict[str, Any]:
    """A page from this offset. If that ends before `include`, a later one that does not."""
    # The state first: output read after the end is complete.
    state, notes = job.state(), job.notes()
    room = PAGE_CHARS - len(dumps(notes))
    page = _page(job, offset, state["running"], room)
    cut = f"{page.start - offset} older bytes were dropped" if page.start > offset else ""
    back = room // 2
    while include and page.has_more and page.end < include and back:
        page, back = _page(job, max(include - back, offset), state["running"], room), back // 4
        cut = f"{page.start - offset} earlier bytes. Call output with offset={offset} and no until"
    return {
        **state,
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
    if job.has_terminal and 0 < size == len(data) and (screen := _full_screen(job, start + size)):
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
    while job.state()["running"] and job.size() <= offset:
        await asyncio.sleep(POLL_SECONDS)
    await _ended(job, LINGER_SECONDS)


async def _stop(jobs: list[JobFolder]) -> None:
    """End them, whichever worker started them, and wait until they have."""
    for job in jobs:
        job.stop()
    for job in jobs:
        if not await _ended(job, STOP_SECONDS):
            raise ToolError("TIMEOUT", "A job was told to stop, and has not yet. Try again.")


async def _ended(job: JobFolder, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while (running := job.state()["running"]) and time.monotonic() < deadline:
        await asyncio.sleep(POLL_SECONDS)
    return not running
