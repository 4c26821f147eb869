"""Local models, run on the CPU. Importing this module loads no numeric library."""

import asyncio
import os
import sys
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Literal

from pydantic import BaseModel

from toolcrib.core.errors import ToolcribError

# onnxruntime reports to Microsoft unless it finds this when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


class ModelError(ToolcribError):
    """A model cannot be fetched or run."""


class NotFetched(ModelError):
    """It is not in the cache, and was not to be downloaded."""

    exit_status = 3


class Prepared(BaseModel):
    """Where a model's files are, and how it wants to be used."""

    identity: str
    """The name that its vectors carry. A folder's changes when its weights do."""
    graph: Path
    tokenizer: Path
    max_tokens: int
    pooling: Literal["mean", "first"]
    query_prefix: str
    passage_prefix: str
    checksum: str | None = None
    """Of the graph and the tokenizer, as they were prepared."""


async def fetch(source: str, *, download: bool = True) -> Prepared:
    """Prepare a hub name or an absolute folder.

    A child process does it: the memory that it takes is given back, and shutdown can end it.
    """
    command = [sys.executable, "-P", "-m", f"{__name__}.prepare", source]
    # Not asyncio's subprocess: the event loop that psycopg needs on Windows has none.
    child = Popen(
        command if download else [*command, "--offline"], stdin=DEVNULL, stdout=PIPE, stderr=PIPE
    )
    try:
        output, errors = await asyncio.to_thread(child.communicate)
    finally:
        child.kill()
    if child.returncode == NotFetched.exit_status:
        raise NotFetched(source)
    if child.returncode:
        last = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise ModelError(last or f"Preparing {source} ended with status {child.returncode}.")
    return Prepared.model_validate_json(output)
