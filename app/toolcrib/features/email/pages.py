"""Mail accounts, on the console's settings page."""

from fastapi import Response
from markupsafe import Markup

from toolcrib.console.visit import ConsoleRequest, Pages, TheConsoleRequest
from toolcrib.core.errors import ConfigError, RequestError
from toolcrib.features.email import routes
from toolcrib.features.email.accounts import no_account
from toolcrib.features.email.settings import Account

pages = Pages()
router = pages.router


@pages.panel("settings")
async def accounts(visit: ConsoleRequest) -> Markup:
    try:
        return visit.part("accounts", accounts=routes.editor(visit.service).accounts())
    except ConfigError:
        return Markup()  # the page names the fault


@router.get("/settings/account")
async def account_page(visit: TheConsoleRequest, id: str | None = None) -> Response:
    accounts = {each["id"]: each for each in routes.editor(visit.service).accounts()}
    if id is not None and id not in accounts:
        raise no_account(id)
    return await visit.show("account", account=accounts.get(id, {}), first=not accounts)


@router.post("/settings/account")
async def save_account(visit: TheConsoleRequest) -> Response:
    editor, account_id = routes.editor(visit.service), visit.field("id").strip()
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
async def check_account(visit: TheConsoleRequest) -> Response:
    check = await routes.check_account(visit.service, visit.field("id"))
    return visit.done(check["detail"], check["reachable"])


@router.post("/settings/account/remove")
async def remove_account(visit: TheConsoleRequest) -> Response:
    await routes.remove_account(visit.service, visit.field("id"))
    return visit.done("The account is removed.", to="/settings")
