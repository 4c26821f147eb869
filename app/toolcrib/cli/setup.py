"""The commands that set a home up and check it."""

import asyncio
import json
import logging
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from toolcrib.cli.options import HomeOption
from toolcrib.core import times
from toolcrib.core.errors import ToolcribError
from toolcrib.core.home import Home
from toolcrib.core.settings import SettingsFile
from toolcrib.features.directives.sections import Directives
from toolcrib.search.embeddings import ModelError
from toolcrib.search.models import Models, ModelSettings

COLOURS = {"ok": "green", "warning": "yellow", "failure": "red"}


def init(home: HomeOption) -> None:
    """Write the starter files that are missing, and this release's JSON Schemas."""
    written = home.write_starters()
    for name in written:
        print(f"wrote {home.root / name}")
    if not written:
        print(f"{home.root} has every starter file already.")


def manifest(home: HomeOption) -> None:
    """Write directives/manifest.json from the live files, keeping hand-set fields."""
    count = Directives(home).write_manifest()
    print(f"wrote {home.directives / 'manifest.json'}: {count} directives")


def model(
    home: HomeOption,
    rerank: Annotated[
        bool,
        typer.Option("--rerank", help="Fetch the reranker, even if the settings leave it off."),
    ] = False,
) -> None:
    """Download and prepare the models that the settings name, into the Hugging Face cache."""
    asyncio.run(_prepare(home, rerank))


async def _prepare(home: Home, rerank: bool) -> None:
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


def doctor(
    home: HomeOption,
    test_webhook: Annotated[
        bool, typer.Option("--test-webhook", help="Post a message to the webhook.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Check the profiles, the settings, the database and what each allowed tool needs."""
    from toolcrib.app import create_service
    from toolcrib.ops.doctor import examine

    if not home.profiles.is_dir():
        raise ToolcribError(f"{home.root} has no profiles/. Run 'toolcrib init', or give --home.")
    home.prepare()
    logging.disable()  # what would be logged is among the findings
    findings = asyncio.run(examine(create_service(home), test_webhook))
    if as_json:
        print(json.dumps([asdict(each) for each in findings], indent=2))
    else:
        for each in findings:
            level = typer.style(f"{each.level:8}", fg=COLOURS[each.level])
            line = f"{level} {each.subject}: {each.detail}"
            typer.echo(line.encode(errors="backslashreplace").decode())
    if failed := dict.fromkeys(each.subject for each in findings if each.level == "failure"):
        raise ToolcribError(f"Fix the failures in: {', '.join(failed)}.")


def test(
    home: HomeOption,
    profile: Annotated[str | None, typer.Argument(help="Default: every profile.")] = None,
    replay: Annotated[
        str | None,
        typer.Option(
            metavar="WINDOW",
            help="Instead, list the logged calls, as of the last 7d, that would now be decided "
            "otherwise.",
        ),
    ] = None,
) -> None:
    """Check the profiles and run their tests, with no server, database or network."""
    from toolcrib.app import create_service
    from toolcrib.ops import trials

    try:
        since = None if replay is None else times.now() - times.span(replay)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--replay") from None
    if since is not None:
        if home.lacks_database:
            raise ToolcribError(f"{home.root} has no database, and so no calls to replay.")
        home.prepare()
    logging.disable()  # what would be logged is among the faults
    with TemporaryDirectory() as data:
        scratch = trials.ScratchHome(home.root, Path(data))
        service = create_service(scratch if since is None else home)
        service.settings.needs_variables = False
        if asyncio.run(trials.run(service, scratch, profile, since)):
            raise typer.Exit(1)


def pin(
    home: HomeOption,
    mount: Annotated[str | None, typer.Argument(help="Default: every mount.")] = None,
) -> None:
    """Accept the mounted tools as they are now, and write them to config/tools.lock.json."""
    from toolcrib.app import create_service
    from toolcrib.ops import pinning

    logging.disable()
    home.prepare()
    asyncio.run(pinning.pin(create_service(home), mount))
