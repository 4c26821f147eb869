"""API keys, as `toolcrib keys` makes them."""

from typing import Annotated, Any, Self

from fastapi import APIRouter, Query
from pydantic import Field, model_validator

from toolcrib.api.access import TheService
from toolcrib.api.operator.requests import Body, JsonRoute, Paging
from toolcrib.auth import keys
from toolcrib.core.errors import RequestError
from toolcrib.db import paging as browse
from toolcrib.toolkit.tool import NotBlank

router = APIRouter(prefix="/keys", route_class=JsonRoute)


class NewKey(Body):
    profile: str | None = None
    operator: Annotated[str, Field(max_length=100), NotBlank] | None = None
    metrics: bool = False

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(map(bool, (self.profile, self.operator, self.metrics))) != 1:
            raise ValueError('Give one of: "profile": ID, "operator": NAME, "metrics": true')
        return self


@router.get("")
async def list_keys(service: TheService, only: Annotated[Paging, Query()]) -> browse.Page:
    rows = await service.db.read(keys.every)
    if only.profile:
        rows = [row for row in rows if (row.kind, row.name) == ("profile", only.profile)]
    return browse.slice_of([keys.view(row) for row in rows], only.cursor, only.limit)


@router.post("")
async def create_key(service: TheService, new: NewKey) -> dict[str, Any]:
    """Only its hash is kept, so this reply is the one place where `key` is shown."""
    if new.profile:
        service.profiles.get(new.profile)
    kind: keys.Kind = "profile" if new.profile else "operator" if new.operator else "metrics"
    return await service.db.write(keys.create, kind, new.profile or new.operator or "metrics")


@router.delete("/{key_id}")
async def revoke_key(service: TheService, key_id: str) -> dict[str, Any]:
    if not await service.db.write(keys.revoke, key_id):
        raise RequestError(404, "NOT_FOUND", "No key has that id. GET /operator/keys lists them.")
    await service.keyring.refresh()
    return {"status": "revoked", "id": key_id}
