"""Mail accounts, on the console's settings page."""

from fastapi import Response
from markupsafe import Markup

from toolcrib.console.request import ConsoleRequest, Pages, TheOperatorsRequest, invalid
from toolcrib.core.errors import ConfigError, RequestError, did_you_mean
from toolcrib.features.email import routes
from toolcrib.features.email.settings import Account

pages = Pages()
router = pages.router


@pages.panel("settings")
async def accounts(console: ConsoleRequest) -> Markup:
    try:
        return console.part("accounts", accounts=routes.accounts(console.service))
    except ConfigError:
        return Markup()  # the page names the fault


@router.get("/settings/account")
async def account_page(console: TheOperatorsRequest, id: str | None = None) -> Response:
    accounts = {each["id"]: each for each in routes.accounts(console.service)}
    if id is not None and id not in accounts:
        raise routes.no_account(id)
    return await console.show("account", account=accounts.get(id, {}), first=not accounts)


@router.post("/settings/account")
async def save_account(console: TheOperatorsRequest) -> Response:
    accounts, account_id = routes.accounts(console.service), console.field("id").strip()
    stored = next((each for each in accounts if each["id"] == account_id), None)
    if not console.field("new"):
        console.check_unchanged(stored)
    elif stored:
        raise RequestError(409, "CONFLICT", f"There is an account '{account_id}'. Take another id.")
    given = {name: value for name, value in console.form.items() if name in Account.model_fields}
    # Through the model, so that the file gets numbers and booleans rather than a form's text.
    account = Account.model_validate({**given, "id": account_id})
    known = [*console.service.profiles.entries(), *(stored or {}).get("readers", [])]
    for name in account.readers:
        if name not in known:
            raise invalid("readers", f"There is no profile '{name}'.{did_you_mean(name, known)}")
    typed = account.model_dump(exclude_unset=True)
    if console.field("password") or console.field("forget_password"):
        typed["password"] = console.field("password")
    await routes.put_account(console.service, account_id, typed, console.operator)
    return console.done(f"Saved the account '{account_id}'.", to="/settings")


@router.post("/settings/account/test")
async def check_account(console: TheOperatorsRequest) -> Response:
    check = await routes.check_account(console.service, console.field("id"))
    return console.done(check["detail"], check["reachable"])


@router.post("/settings/account/remove")
async def remove_account(console: TheOperatorsRequest) -> Response:
    await routes.remove_account(console.service, console.field("id"), console.operator)
    return console.done("The account is removed.", to="/settings")
