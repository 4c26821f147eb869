"""The operator's routes and console pages for mail accounts. Passwords never come out."""

from typing import Annotated

from fastapi import APIRouter, Body, Query, Response
from markupsafe import Markup

from toolcrib.api.access import TheOperator, TheService
from toolcrib.api.operator import settings
from toolcrib.api.operator.requests import JsonRoute, Paging
from toolcrib.console.request import ConsoleRequest, Pages, TheOperatorsRequest
from toolcrib.core.errors import ConfigError, RequestError, did_you_mean
from toolcrib.core.settings_editor import Data, invalid, mask, merge, under, unmask, valid
from toolcrib.db.paging import Page, slice_of
from toolcrib.features.email.settings import Account, EmailSettings
from toolcrib.features.email.tool import EmailTool
from toolcrib.service import Service

router = APIRouter(route_class=JsonRoute)

_EMAIL = ("tool_config", "email")
_EXAMPLE = {"email": "agent@example.com", "smtp_server": "smtp.example.com", "password": "..."}


@router.get("/email/accounts")
async def list_accounts(service: TheService, only: Annotated[Paging, Query()]) -> Page:
    return slice_of(accounts(service, only.profile), only.cursor, only.limit)


@router.put("/email/accounts/{account_id:path}")
async def put_account(
    service: TheService,
    account_id: str,
    account: Annotated[Data, Body(examples=[_EXAMPLE])],
    operator: TheOperator,
) -> Data:
    """Adds or replaces it. It keeps its `password` and `oauth` unless given; `null` removes one."""
    if str(account.get("id", account_id)) != account_id:
        raise invalid("id: it differs from the id in the path. Leave it out.")

    def put(data: Data) -> None:
        listed = _stored(data)
        if (stored := _find(listed, account_id)) is None:
            listed.append(stored := {})
        kept = {k: v for k, v in stored.items() if k in ("password", "oauth") or k.startswith("x-")}
        given = unmask(account, stored, filled=True)
        whole = {"id": account_id, **kept, **given, "has_password": None}
        stored.clear()
        stored.update({k: v for k, v in whole.items() if v not in (None, "")})
        checked = valid(Account, stored, "", fill=True)
        for role in ("is_default", "is_user_email"):
            for other in listed:
                if other is not stored and getattr(checked, role):
                    other.pop(role, None)

    await settings.save(service, operator, put)
    return _find(accounts(service), account_id) or {}


@router.delete("/email/accounts/{account_id:path}")
async def remove_account(service: TheService, account_id: str, operator: TheOperator) -> Data:
    def remove(data: Data) -> None:
        if (stored := _find(listed := _stored(data), account_id)) is None:
            raise _no_account(account_id)
        listed.remove(stored)

    await settings.save(service, operator, remove)
    return {"status": "removed", "id": account_id}


@router.post("/email/accounts/{account_id:path}/test")
async def check_account(service: TheService, account_id: str) -> Data:
    """Connects and logs in, and sends nothing."""
    for account in _settings(service).accounts:
        if account.id == account_id and account.has_server:
            return await service.part(EmailTool).check(account)
    raise _no_account(account_id)


def accounts(service: Service, profile: str | None = None) -> list[Data]:
    """The accounts with their secrets hidden: all, or those that a profile may use."""
    every = _settings(service).accounts
    return [mask(a.model_dump()) for a in every if profile is None or a.is_open_to(profile)]


def _settings(service: Service) -> EmailSettings:
    return service.settings.document(now=True).section(EmailSettings, *_EMAIL)


def _no_account(account_id: str) -> RequestError:
    return RequestError(404, "NOT_FOUND", f"There is no email account '{account_id[:80]}'.")


def _stored(data: Data) -> list[Data]:
    """The list of accounts in the settings file's data, to be changed in place."""
    merge(data, {"tool_config": {"email": {}}})
    email = under(data, _EMAIL)
    listed: list[Data] = valid(list[Data], email.get("accounts") or [], "In the accounts, ")
    email["accounts"] = listed
    return listed


def _find(listed: list[Data], account_id: str | None) -> Data | None:
    return next((each for each in listed if str(each.get("id")) == account_id), None)


# The console.

pages = Pages()


@pages.panel("settings")
async def accounts_panel(console: ConsoleRequest) -> Markup:
    try:
        return console.part("accounts", accounts=accounts(console.service))
    except ConfigError:
        return Markup()  # the page names the fault


@pages.router.get("/settings/account")
async def account_page(console: TheOperatorsRequest, id: str | None = None) -> Response:
    listed = accounts(console.service)
    if id is not None and not _find(listed, id):
        raise _no_account(id)
    return await console.show("account", account=_find(listed, id) or {}, first=not listed)


@pages.router.post("/settings/account")
async def save_account(console: TheOperatorsRequest) -> Response:
    stored = _find(accounts(console.service), account_id := console.field("id").strip())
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
            raise invalid(f"readers: There is no profile '{name}'.{did_you_mean(name, known)}")
    typed = account.model_dump(exclude_unset=True)
    if console.field("password") or console.field("forget_password"):
        typed["password"] = console.field("password")
    await put_account(console.service, account_id, typed, console.operator)
    return console.done(f"Saved the account '{account_id}'.", to="/settings")


@pages.router.post("/settings/account/test")
async def check_account_form(console: TheOperatorsRequest) -> Response:
    check = await check_account(console.service, console.field("id"))
    return console.done(check["detail"], check["reachable"])


@pages.router.post("/settings/account/remove")
async def remove_account_form(console: TheOperatorsRequest) -> Response:
    await remove_account(console.service, console.field("id"), console.operator)
    return console.done("The account is removed.", to="/settings")
