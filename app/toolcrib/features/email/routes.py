"""The operator's routes for mail accounts. Passwords go in and never come out."""

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query

from toolcrib.api.access import TheService
from toolcrib.api.operator.requests import JsonRoute, Paging
from toolcrib.core.settings_editor import Data
from toolcrib.db import paging as browse
from toolcrib.features.email import smtp
from toolcrib.features.email.accounts import AccountEditor, no_account
from toolcrib.service import Service

router = APIRouter(route_class=JsonRoute)

ACCOUNT = {"email": "agent@example.com", "smtp_server": "smtp.example.com", "password": "..."}


def editor(service: Service) -> AccountEditor:
    return AccountEditor(service.settings, service.sections())


@router.get("/email/accounts")
async def list_accounts(service: TheService, only: Annotated[Paging, Query()]) -> browse.Page:
    return browse.slice_of(editor(service).accounts(only.profile), only.cursor, only.limit)


@router.put("/email/accounts/{account_id:path}")
async def put_account(
    service: TheService, account_id: str, account: Annotated[Data, Body(examples=[ACCOUNT])]
) -> Data:
    """Adds or replaces it. Without `password` it keeps the one it has; `null` removes that."""
    await editor(service).put_account(account_id, account)
    return next((each for each in editor(service).accounts() if each["id"] == account_id), {})


@router.delete("/email/accounts/{account_id:path}")
async def remove_account(service: TheService, account_id: str) -> Data:
    await editor(service).remove_account(account_id)
    return {"status": "removed", "id": account_id}


@router.post("/email/accounts/{account_id:path}/test")
async def check_account(service: TheService, account_id: str) -> dict[str, Any]:
    """Connects and logs in, and sends nothing."""
    email = editor(service).email()
    for account in email.accounts:
        if account.id == account_id and account.smtp_server:
            return asdict(await smtp.check(account, email.timeout))
    raise no_account(account_id)
