"""How the web is searched, on the console's settings page."""

from typing import Any

from fastapi import Response
from markupsafe import Markup

from toolcrib.api.operator import settings
from toolcrib.console.request import ConsoleRequest, Pages, TheOperatorsRequest
from toolcrib.core.errors import ConfigError
from toolcrib.features.web.settings import MODES, Mode, WebSearchSettings

pages = Pages()
router = pages.router


@pages.panel("settings")
async def web_search(console: ConsoleRequest) -> Markup:
    try:
        return console.part("web_search", web=_stored(console), modes=MODES)
    except ConfigError:
        return Markup()  # the page names the fault


@router.post("/settings/web")
async def save_web_search(console: TheOperatorsRequest) -> Response:
    console.check_unchanged(_stored(console).model_dump())
    given: dict[str, Any] = {
        "modes": {m: {k: console.field(f"{m}.{k}") for k in Mode.model_fields} for m in MODES},
        "ignored_sites": console.field("ignored_sites"),
        "require_justification": "require_justification" in console.form,
    }
    web = WebSearchSettings.model_validate(given).model_dump(include=set(given))
    await settings.patch_settings(
        console.service, {"tool_config": {"web_search": web}}, console.operator
    )
    return console.done("Saved the web search settings.")


def _stored(console: ConsoleRequest) -> WebSearchSettings:
    """From the file, and not this worker's cache: another may just have saved the form."""
    document = console.service.settings.document(now=True)
    return document.section(WebSearchSettings, "tool_config", "web_search")
