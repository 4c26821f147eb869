"""The models that the settings name. Nobody waits for one: it is None until it has loaded."""

import asyncio
import logging
import os.path
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pydantic import Field

from toolcrib.core.config import StrictModel
from toolcrib.core.errors import ConfigError
from toolcrib.core.home import Home
from toolcrib.core.settings import SettingsFile
from toolcrib.search.embeddings import ModelError, NotFetched, Prepared, fetch
from toolcrib.toolkit.tool import Finding

if TYPE_CHECKING:
    from toolcrib.search.embeddings.models import Encoder, Reranker

M = TypeVar("M")
log = logging.getLogger(__name__)

RETRY_SECONDS = 10, 600
"""After a failure: the first pause, which doubles, and the longest."""


class ModelSettings(StrictModel):
    """`tool_config.memory`."""

    if_blank = {"embedding_model": None}

    embedding_model: str | None = Field("intfloat/e5-small-v2", max_length=1000)
    """A Hugging Face name, a folder relative to the home, or `null` for keywords alone."""
    rerank: bool = False
    """Reorder the best 30 with a cross-encoder: more accurate, and several times slower."""
    rerank_model: str = Field("cross-encoder/ms-marco-MiniLM-L6-v2", min_length=1, max_length=1000)
    """The cross-encoder's name or folder. The default reads English only."""
    index_mb: float = Field(256, ge=0, le=10**6)
    """How much memory each worker may use for the indexes of scopes."""
    refuse_secrets: bool = True
    """Refuse a note that holds what looks like a key or a password."""


class Loader(Generic[M]):
    """Holds the model that one setting names, and follows that setting."""

    def __init__(
        self, setting: str, wanted: Callable[[], str | None], load: Callable[[Prepared], M]
    ) -> None:
        self.setting = setting
        self.wanted = wanted
        self._load = load
        self._source: str | None = None
        self._model: M | None = None
        self._task: asyncio.Task[None] | None = None
        self.failed = False

    def get(self) -> M | None:
        """The model if it is ready. The first call starts to fetch it."""
        if (source := self.wanted()) != self._source:
            if self._task:
                self._task.cancel()
            self._source, self._model, self.failed = source, None, False
            self._task = asyncio.create_task(self._keep_trying(source)) if source else None
        return self._model

    async def load(self, source: str, *, download: bool = True) -> M:
        prepared = await fetch(source, download=download)
        try:
            return await asyncio.to_thread(self._load, prepared)
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise ModelError(f"Cannot run {source}: {str(error)[:300]}") from error

    async def diagnose(self, source: str) -> Finding:
        try:
            await self.load(source, download=False)
        except NotFetched:
            detail = f"{source} is fetched at first need. To do that now, run: toolcrib model"
            return Finding(self.setting, "warning", detail)
        except ModelError as error:
            return Finding(self.setting, "failure", self.advice(error))
        return Finding(self.setting, "ok", f"{source} loads and runs.")

    def advice(self, error: ModelError) -> str:
        where = f"tool_config.memory.{self.setting} in config/settings.json"
        return f"{str(error).rstrip('.')}. Check the network, and {where}."

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _keep_trying(self, source: str) -> None:
        pause, longest = RETRY_SECONDS
        while self._model is None:
            try:
                self._model, self.failed = await self.load(source), False
                log.info("%s is ready.", source)
            except ModelError as error:
                self.failed = True
                log.warning("%s Search goes on without it.", self.advice(error))
                await asyncio.sleep(pause)
                pause = min(2 * pause, longest)


class Models:
    def __init__(self, home: Home, settings: SettingsFile) -> None:
        self._home = home
        self._file = settings
        self._settings = ModelSettings(embedding_model=None)
        self.encoder = Loader("embedding_model", self._encoder_source, _encoder)
        self.reranker = Loader("rerank_model", self._reranker_source, _reranker)
        self._threads = ThreadPoolExecutor(min(os.cpu_count() or 1, 4) + 1, "toolcrib-model")

    def run(self, work: Callable[..., M], *args: Any) -> asyncio.Future[M]:
        """Run a model or a search on a few threads of their own, so that no other tool waits."""
        return asyncio.get_running_loop().run_in_executor(self._threads, work, *args)

    def settings(self) -> ModelSettings:
        """The settings, or the last good ones while the file is broken."""
        with suppress(ConfigError):
            self._settings = self._file.section(ModelSettings, "tool_config", "memory")
        return self._settings

    def source(self, name: str) -> str:
        """A hub name as it is; a folder as an absolute path."""
        folder = self._home.root / os.path.expanduser(name)  # noqa: PTH111 (never raises)
        return str(folder) if name[0] in "/.~" or os.path.isdir(folder) else name  # noqa: PTH112

    def why_by_keyword(self) -> str:
        """A note for the agent. The operator finds the cause in the log, or with `doctor`."""
        if not self.encoder.wanted():
            return "Matched by keyword only: no embedding model is set."
        state = "cannot be loaded" if self.encoder.failed else "is still loading"
        return f"Matched by keyword only: the embedding model {state}."

    async def diagnose(self) -> list[Finding]:
        if not self.encoder.wanted():
            return [Finding("embedding_model", "ok", "None is set, so search is by keyword.")]
        loaders = (self.encoder, self.reranker)
        return [await each.diagnose(source) for each in loaders if (source := each.wanted())]

    async def close(self) -> None:
        await self.encoder.close()
        await self.reranker.close()
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _encoder_source(self) -> str | None:
        name = self.settings().embedding_model
        return self.source(name) if name else None

    def _reranker_source(self) -> str | None:
        settings = self.settings()
        wanted = settings.rerank and settings.embedding_model
        return self.source(settings.rerank_model) if wanted else None


# onnxruntime and tokenizers are imported late, so that a home with no model never loads them.


def _encoder(prepared: Prepared) -> "Encoder":
    from toolcrib.search.embeddings.models import Encoder

    return Encoder(prepared)


def _reranker(prepared: Prepared) -> "Reranker":
    from toolcrib.search.embeddings.models import Reranker

    return Reranker(prepared)
