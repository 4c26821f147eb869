"""The operator's routes. The console's pages call these same functions."""

from fastapi import APIRouter, Depends

from toolcrib.api.access import BEARER, operator_of
from toolcrib.api.operator import calls, files, inbox, keys, memories, settings, tasks
from toolcrib.api.replies import FAILURES

router = APIRouter(
    prefix="/operator",
    tags=["Operator"],
    responses=FAILURES,
    dependencies=[BEARER, Depends(operator_of)],
)
for routes in (inbox, calls, tasks, memories, keys, settings, files):
    router.include_router(routes.router)
