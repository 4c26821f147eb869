"""Fetching the search models ahead of time, for an image or a machine that will be offline."""

import asyncio
from typing import Annotated

import typer

from toolcrib.cli.options import HomeOption
from toolcrib.core.home import Home
from toolcrib.core.settings import SettingsFile


def model(
    rerank: Annotated[
        bool,
        typer.Option("--rerank", help="Fetch the reranker, even if the settings leave it off."),
    ] = False,
    folder: HomeOption = None,
) -> None:
    """Download and prepare the models that the settings name, into the Hugging Face cache."""
    asyncio.run(_prepare(Home.find(folder), rerank))


async def _prepare(home: Home, rerank: bool) -> None:
    from toolcrib.search.embeddings import ModelError
    from toolcrib.search.models import Models, ModelSettings

    file = SettingsFile(home.settings)
    settings = file.section(ModelSettings, "tool_config", "memory")
    if not settings.embedding_model:
        print("No embedding_model is set, so search is by keyword.")
        return
    models = Models(home, file)
    reranker = settings.rerank_model if rerank or settings.rerank else None
    for loader, name in (models.encoder, settings.embedding_model), (models.reranker, reranker):
        if name:
            print(f"preparing {name}", flush=True)
            try:
                loaded = await loader.load(models.source(name))
            except ModelError as error:
                raise ModelError(loader.advice(error)) from None
            print(f"ready: {loaded.prepared.graph}")
