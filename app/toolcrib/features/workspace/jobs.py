"""Each profile's background jobs. They are folders in the home, so every worker sees them."""

import json
import re
import secrets
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from toolcrib.core import times
from toolcrib.core.errors import ToolError
from toolcrib.core.home import Home
from toolcrib.features.workspace.sandbox.jobfolder import JobFolder

KEPT_ENDED = 20


class Jobs:
    def __init__(self, home: Home) -> None:
        self._root = home.data / ".jobs"

    def create(self, profile: str, command: str, most: int) -> JobFolder:
        with FileLock(self._root / f"{profile}.lock"):
            jobs = self.list(profile)
            if len(running := [job["job_id"] for job in jobs if job["running"]]) >= most:
                fix = f"Stop one with bash_job: {', '.join(running)}."
                raise ToolError("UNAVAILABLE", f"You may run {most} jobs at once. {fix}")
            for old in [job for job in jobs if not job["running"]][KEPT_ENDED:]:
                shutil.rmtree(self._root / profile / old["job_id"], ignore_errors=True)
            job = JobFolder(self._root / profile / f"job_{secrets.token_hex(4)}")
            job.path.mkdir(parents=True, mode=0o700)
            about = {"command": command[:200], "started_at": times.iso(times.now())}
            (job.path / "about.json").write_text(json.dumps(about))
            job.beat()
        return job

    def get(self, profile: str, job_id: str) -> JobFolder:
        path = self._root / profile / job_id
        if not (re.fullmatch(r"job_[0-9a-f]{8}", job_id) and path.is_dir()):
            raise ToolError("NOT_FOUND", f"Job not found: {job_id[:80]}. `list` shows yours.")
        return JobFolder(path)

    def list(self, profile: str) -> list[dict[str, Any]]:
        """Newest first."""
        jobs = []
        for path in (self._root / profile).glob("job_*"):
            with suppress(OSError, ValueError):  # Another worker is making or pruning it.
                jobs.append(_describe(path))
        return sorted(jobs, key=lambda job: job["started_at"], reverse=True)


def _describe(path: Path) -> dict[str, Any]:
    running, exit_code = JobFolder(path).state()
    about = json.loads((path / "about.json").read_text())
    return {"job_id": path.name, "running": running, "exit_code": exit_code, **about}
