"""Logins to mounts, and the MCP clients that people have connected."""

from typing import Annotated

from fastapi import APIRouter, Path, Query

from toolcrib.api.access import TheOperator, TheService
from toolcrib.api.operator.requests import JsonRoute
from toolcrib.auth import audit, grants
from toolcrib.core.errors import RequestError
from toolcrib.db.paging import Page
from toolcrib.sources.mcp.sdk import import_with_sdk
from toolcrib.sources.mounts import Mounts

router = APIRouter(prefix="/connections", route_class=JsonRoute)
HEX = "^[0-9a-f]*$"
Cursor = Annotated[str | None, Query(pattern=HEX, description="The `next` of the page before.")]


@router.get("")
async def list_connections(
    service: TheService,
    user: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Cursor = None,
) -> Page:
    """A `login` is to the mount of that `name`. A `client` holds a grant that its `key` gave."""
    operator = service.keyring.operator_digest
    return await service.db.read(grants.connections, operator, user, cursor, limit)


@router.delete("/{connection_id}")
async def end_connection(
    service: TheService, by: TheOperator, connection_id: Annotated[str, Path(pattern=HEX)]
) -> dict[str, str]:
    """A login is also revoked at its server, if that can be done."""
    login = await service.db.read(grants.login, connection_id)
    if login and (mount := service.part(Mounts).mounts.get(login.name)):
        logins = await import_with_sdk("toolcrib.sources.login")
        await logins.revoke(service.vault, mount.name, mount.settings, login.user_id, connection_id)
    if not (await service.db.write(grants.end_connection, connection_id) or login):
        raise RequestError(404, "NOT_FOUND", "No connection has that id. It may have ended.")
    await service.db.write(audit.record, by, "connection.ended", connection_id)
    await service.keyring.refresh()
    return {"status": "ended", "id": connection_id}
