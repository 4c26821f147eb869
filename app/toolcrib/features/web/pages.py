"""How the web is searched, on the console's settings page."""

from typing import Any

from fastapi import Response
from markupsafe import Markup

from toolcrib.api.operator import settings
from toolcrib.console.visit import ConsoleRequest, Pages, TheConsoleRequest
from toolcrib.core.errors import ConfigError
from toolcrib.features.web.tool import MODES, Mode, WebSearchSettings

pages = Pages()
router = pages.router


@pages.panel("settings")
async def web_search(visit: ConsoleRequest) -> Markup:
    try:
        web = visit.service.settings.section(WebSearchSettings, "tool_config", "web_search")
    except ConfigError:
        return Markup()  # the page names the fault
    return visit.part("web_search", web=web, modes=MODES, hosts=web.ignored_hosts)


@router.post("/settings/web")
async def save_web_search(visit: TheConsoleRequest) -> Response:
    given: dict[str, Any] = {
        "modes": {m: {k: visit.field(f"{m}.{k}") for k in Mode.model_fields} for m in MODES},
        "ignored_sites": visit.field("ignored_sites"),
        "require_justification": "require_justification" in visit.form,
    }
    web = WebSearchSettings.model_validate(given).model_dump(include=set(given))
    await settings.patch_settings(visit.service, {"tool_config": {"web_search": web}})
    return visit.done("Saved the web search settings.")
