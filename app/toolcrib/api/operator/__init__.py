"""The operator's routes. The console's pages call these same functions."""

from collections.abc import Iterable

from fastapi import APIRouter, Depends

from toolcrib.api.access import BEARER, guard_operator_route
from toolcrib.api.operator import calls, keys, settings
from toolcrib.api.operator.requests import check_query
from toolcrib.api.replies import FAILURES


def operator_router(features: Iterable[APIRouter]) -> APIRouter:
    router = APIRouter(
        prefix="/operator",
        tags=["Operator"],
        responses=FAILURES,
        dependencies=[BEARER, Depends(guard_operator_route), Depends(check_query)],
    )
    for routes in (calls.router, keys.router, settings.router, *features):
        router.include_router(routes)
    return router
