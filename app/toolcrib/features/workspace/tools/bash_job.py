"""The `bash_job` tool."""

import asyncio
import codecs
import time
from typing import Any

from pydantic import Field

from toolcrib.core.errors import ToolError
from toolcrib.core.jsontext import dumps
from toolcrib.core.limits import PAGE_CHARS
from toolcrib.features.workspace.jobs import Jobs
from toolcrib.features.workspace.sandbox.jobfolder import JobFolder
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.tool import Args, action

MAX_WAIT_SECONDS = 60
POLL_SECONDS = 0.05
# Output comes in bursts, and often just before the end: one reply should hold it all.
LINGER_SECONDS = 0.5


class Job(Args):
    job_id: str


class Output(Job):
    offset: int = Field(0, ge=0)
    """The last reply's next_offset, to get only what is new."""
    wait_seconds: float = Field(0, ge=0)
    """Wait up to this long (60 at most) for new output, or for the end."""


class BashJobTool(BuiltinTool):
    """Follow the commands that bash started with background: true."""

    name = "bash_job"
    example = {"action": "list"}

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs

    @action("read", timeout=MAX_WAIT_SECONDS + 10)
    async def output(self, args: Output, ctx: Context) -> dict[str, Any]:
        """Its stdout and stderr, and whether it still runs."""
        job = self._jobs.get(ctx.owner, args.job_id)
        if args.wait_seconds:
            await ctx.wait(_news(job, args.offset), min(args.wait_seconds, MAX_WAIT_SECONDS))
        # The state first: output read after the end is complete.
        running, exit_code = job.state()
        start, data = job.read(args.offset, PAGE_CHARS + 1)
        size = PAGE_CHARS
        while True:
            more = len(data) > size
            text, used = codecs.utf_8_decode(data[:size], "replace", not (running or more))
            if len(dumps(text)) <= PAGE_CHARS:
                break
            size = size * 3 // 4
        if start > args.offset:
            text = f"[truncated: {start - args.offset} older bytes were dropped]\n{text}"
        return {
            "running": running,
            "exit_code": exit_code,
            "output": text,
            "next_offset": start + used,
            **({"truncated": True} if more or start > args.offset else {}),
        }

    @action("external", destructive=True)
    async def stop(self, args: Job, ctx: Context) -> dict[str, Any]:
        """End it, and every process that it started."""
        job = self._jobs.get(ctx.owner, args.job_id)
        job.stop()
        if not await _ended(job, 20):
            raise ToolError("TIMEOUT", "The job was told to stop, and has not yet. Look again.")
        state = {"running": False, "exit_code": job.state()[1]}
        return {"status": "stopped", "job_id": args.job_id, **state}

    @action("read")
    def list_(self, ctx: Context) -> dict[str, Any]:
        """Your jobs, newest first."""
        jobs = self._jobs.list(ctx.owner)
        return {"status": "ok", "count": len(jobs), "jobs": jobs}


async def _news(job: JobFolder, offset: int) -> None:
    while job.state()[0] and not job.read(offset, 1)[1]:
        await asyncio.sleep(POLL_SECONDS)
    await _ended(job, LINGER_SECONDS)


async def _ended(job: JobFolder, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while (running := job.state()[0]) and time.monotonic() < deadline:
        await asyncio.sleep(POLL_SECONDS)
    return not running
