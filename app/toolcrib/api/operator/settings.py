"""The settings file, and the email accounts in it. Secrets go in and never come out."""

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query

from toolcrib.api.access import TheService
from toolcrib.api.operator.requests import JsonRoute, Paging
from toolcrib.core.settings_editor import Data, Sections, SettingsEditor, no_account
from toolcrib.db import paging as browse
from toolcrib.features.email import smtp
from toolcrib.ops.doctor import SECTIONS
from toolcrib.service import Service
from toolcrib.sources.mcp.settings import ServerSettings

router = APIRouter(route_class=JsonRoute)

PATCH = {"retention": {"calls_days": 30}}
ACCOUNT = {"email": "agent@example.com", "smtp_server": "smtp.example.com", "password": "..."}


def sections(service: Service) -> Sections:
    tools = service.registry.tools
    return {
        **{(name,): model for name, model in SECTIONS.items()},
        **{(name,): dict[str, ServerSettings] for name in ("mcp_servers", "mcpServers")},
        ("tool_config",): Data,
        **{("tool_config", name): tool.settings_model for name, tool in tools.items()},
    }


def editor(service: Service) -> SettingsEditor:
    return SettingsEditor(service.settings, sections(service))


@router.get("/settings")
async def get_settings(service: TheService) -> Data:
    """The file as it is, with `[redacted]` for each secret."""
    return editor(service).shown()


@router.patch("/settings")
async def patch_settings(
    service: TheService, patch: Annotated[Data, Body(examples=[PATCH])]
) -> Data:
    """A JSON Merge Patch: `null` removes a key. A secret sent back as it was shown is kept."""
    await editor(service).patch(patch)
    return editor(service).shown()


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
