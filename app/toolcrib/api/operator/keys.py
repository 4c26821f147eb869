"""API keys, as `toolcrib keys` makes them."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from toolcrib.api.access import TheOperator, TheService
from toolcrib.api.operator.requests import JsonRoute, Paging
from toolcrib.auth import keys
from toolcrib.auth.keys import NewKey as NewKey
from toolcrib.core.errors import RequestError
from toolcrib.db.paging import Page

router = APIRouter(prefix="/keys", route_class=JsonRoute)


class KeyFilter(Paging):
    user: str | None = None
    group: str | None = None


@router.get("")
async def list_keys(service: TheService, only: Annotated[KeyFilter, Query()]) -> Page:
    """Newest first. `last_used_at` may lag by ten seconds."""
    return await service.db.read(keys.page, **dict(only))


@router.post("")
async def create_key(service: TheService, new: NewKey, operator: TheOperator) -> dict[str, Any]:
    """Only its hash is kept, so this reply is the one place where `key` is shown."""
    new.check(service.profiles)
    return await service.db.write(new.create, operator)


@router.delete("/{key_id}")
async def revoke_key(service: TheService, key_id: str, operator: TheOperator) -> dict[str, Any]:
    if not await service.db.write(keys.revoke, key_id, operator):
        raise RequestError(404, "NOT_FOUND", "No key has that id. It may be revoked already.")
    await service.keyring.refresh()
    return {"status": "revoked", "id": key_id}
