"""Email accounts, and how the web is searched."""

from contextlib import suppress
from typing import Any

from fastapi import Response

from toolcrib.api.operator import settings
from toolcrib.console.pages.home import settings_faults
from toolcrib.console.visit import TheVisit, page_router
from toolcrib.core.errors import ConfigError, RequestError
from toolcrib.features.email import routes as mail
from toolcrib.features.email.accounts import no_account
from toolcrib.features.email.settings import Account
from toolcrib.features.web.tool import MODES, Mode, WebSearchSettings

router = page_router()


@router.get("/settings")
async def settings_page(visit: TheVisit) -> Response:
    service, accounts, web = visit.service, None, None
    # A broken part is left out, and the page names its fault.
    with suppress(ConfigError):
        accounts = mail.editor(service).accounts()
    with suppress(ConfigError):
        web = service.settings.section(WebSearchSettings, "tool_config", "web_search")
    faults = settings_faults(service)
    return await visit.show("settings", accounts=accounts, web=web, modes=MODES, faults=faults)


@router.get("/settings/account")
async def account_page(visit: TheVisit, id: str | None = None) -> Response:
    accounts = {each["id"]: each for each in mail.editor(visit.service).accounts()}
    if id is not None and id not in accounts:
        raise no_account(id)
    return await visit.show("account", account=accounts.get(id, {}), first=not accounts)


@router.post("/settings/account")
async def save_account(visit: TheVisit) -> Response:
    editor, account_id = mail.editor(visit.service), visit.field("id").strip()
    if visit.field("new") and any(each["id"] == account_id for each in editor.accounts()):
        raise RequestError(409, "CONFLICT", f"There is an account '{account_id}'. Take another id.")
    given = {name: value for name, value in visit.form.items() if name in Account.model_fields}
    # Through the model, so that the file gets numbers and booleans rather than a form's text.
    account = Account.model_validate({**given, "id": account_id})
    typed = account.model_dump(exclude_unset=True)
    if visit.field("password") or visit.field("forget_password"):
        typed["password"] = visit.field("password")
    await editor.put_account(account_id, typed)
    return visit.done(f"Saved the account '{account_id}'.", to="/settings")


@router.post("/settings/account/test")
async def check_account(visit: TheVisit) -> Response:
    check = await mail.check_account(visit.service, visit.field("id"))
    return visit.done(check["detail"], check["reachable"])


@router.post("/settings/account/remove")
async def remove_account(visit: TheVisit) -> Response:
    await mail.remove_account(visit.service, visit.field("id"))
    return visit.done("The account is removed.", to="/settings")


@router.post("/settings/web")
async def save_web_search(visit: TheVisit) -> Response:
    given: dict[str, Any] = {
        "modes": {m: {k: visit.field(f"{m}.{k}") for k in Mode.model_fields} for m in MODES},
        "ignored_sites": visit.field("ignored_sites"),
        "require_justification": "require_justification" in visit.form,
    }
    web = WebSearchSettings.model_validate(given).model_dump(include=set(given))
    await settings.patch_settings(visit.service, {"tool_config": {"web_search": web}})
    return visit.done("Saved the web search settings.")
