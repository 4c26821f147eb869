"""Local models, run on the CPU. Importing this module loads no numeric library."""

import sys
from pathlib import Path
from subprocess import DEVNULL
from typing import Literal

import anyio
from pydantic import BaseModel

from toolcrib.core.errors import ToolcribError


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


async def fetch(source: str, *, download: bool = True) -> Prepared:
    """Prepare a hub name or an absolute folder.

    A child process does it: the memory that it takes is given back, and shutdown can end it.
    """
    command = [sys.executable, "-P", "-m", f"{__name__}.prepare", source]
    done = await anyio.run_process(
        command if download else [*command, "--offline"], stdin=DEVNULL, check=False
    )
    if done.returncode == NotFetched.exit_status:
        raise NotFetched(source)
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        raise ModelError(
            lines[-1] if lines else f"Preparing {source} ended with {done.returncode}."
        )
    return Prepared.model_validate_json(done.stdout)
