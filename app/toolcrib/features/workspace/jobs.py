"""Each owner's background jobs. They are folders in the home, so every worker sees them."""

import json
import re
import secrets
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from toolcrib.core import times
from toolcrib.core.caller import Owner, user_folder
from toolcrib.core.errors import ToolError
from toolcrib.core.home import Home
from toolcrib.sandbox.jobfolder import JobFolder

KEPT_ENDED = 20
STOP_SECONDS = 20


class Jobs:
    def __init__(self, home: Home) -> None:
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
                jobs.append(_describe(path))
        return sorted(jobs, key=lambda job: job["started_at"], reverse=True)

    def of_user(self, user: str) -> Path:
        """The folder of the user's jobs, under all profiles."""
        return self._root / ".users" / user_folder(user)

    def stop_user(self, user: str) -> None:
        """End the user's jobs, whichever worker started them, and wait until they have."""
        jobs = [JobFolder(path) for path in self.of_user(user).glob("*/job_*")]
        for job in jobs:
            job.stop()
        deadline = time.monotonic() + STOP_SECONDS
        while any(job.state()[0] for job in jobs):
            if time.monotonic() > deadline:
                raise ToolError("TIMEOUT", "A job of this user has not yet stopped. Try again.")
            time.sleep(0.05)

    def _folder(self, owner: Owner) -> Path:
        return (self._root if owner.user is None else self.of_user(owner.user)) / owner.profile


def _describe(path: Path) -> dict[str, Any]:
    running, exit_code = JobFolder(path).state()
    about = json.loads((path / "about.json").read_text())
    return {"job_id": path.name, "running": running, "exit_code": exit_code, **about}
