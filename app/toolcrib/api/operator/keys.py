"""API keys, and connections: logins to mounts, and MCP clients that people have allowed."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query
from pydantic import Field

from toolcrib.api.access import TheOperator, TheService
from toolcrib.api.operator.requests import JsonRoute, Paging
from toolcrib.auth import audit, grants, keys
from toolcrib.auth.keys import NewKey as NewKey
from toolcrib.core.background import import_late
from toolcrib.core.errors import RequestError
from toolcrib.db.paging import Page
from toolcrib.sources.mounts import Mounts

router = APIRouter(route_class=JsonRoute)


class KeyFilter(Paging):
    user: str | None = None
    group: str | None = None


@router.get("/keys")
async def list_keys(service: TheService, only: Annotated[KeyFilter, Query()]) -> Page:
    """Newest first. `last_used_at` may lag by ten seconds."""
    return await service.db.read(keys.page, **dict(only))


@router.post("/keys")
async def create_key(service: TheService, new: NewKey, operator: TheOperator) -> dict[str, Any]:
    """Only its hash is kept, so this reply is the one place where `key` is shown."""
    new.check(service.profiles)
    return await service.db.write(new.create, operator)


@router.delete("/keys/{key_id}")
async def revoke_key(service: TheService, key_id: str, operator: TheOperator) -> dict[str, Any]:
    if not await service.db.write(keys.revoke, key_id, operator):
        raise RequestError(404, "NOT_FOUND", "No key has that id. It may be revoked already.")
    await service.keyring.refresh()
    return {"status": "revoked", "id": key_id}


HEX = "^[0-9a-f]*$"


class ConnectionFilter(KeyFilter):
    cursor: str | None = Field(None, pattern=HEX, description="The `next` of the page before.")


@router.get("/connections")
async def list_connections(service: TheService, only: Annotated[ConnectionFilter, Query()]) -> Page:
    """A `login` is to the mount of that `name`. A `client` holds a grant that its `key` gave."""
    return await service.db.read(grants.connections, service.keyring.operator_digest, **dict(only))


@router.delete("/connections/{connection_id}")
async def end_connection(
    service: TheService, by: TheOperator, connection_id: Annotated[str, Path(pattern=HEX)]
) -> dict[str, str]:
    """A login is also revoked at its server, if that can be done."""
    login = await service.db.read(grants.login, connection_id)
    if login and (mount := service.part(Mounts).mounts.get(login.name)):
        logins = await import_late("toolcrib.sources.login")
        await logins.revoke(service.vault, mount.name, mount.settings, login.user_id, connection_id)
    if not (await service.db.write(grants.end_connection, connection_id) or login):
        raise RequestError(404, "NOT_FOUND", "No connection has that id. It may have ended.")
    await service.db.write(audit.record, by, "connection.ended", connection_id)
    await service.keyring.refresh()
    return {"status": "ended", "id": connection_id}
