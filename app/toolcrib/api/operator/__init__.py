"""The operator's routes. The console's pages call these same functions."""

from fastapi import APIRouter, Depends

from toolcrib.api.access import BEARER, operator_of
from toolcrib.api.operator import calls, keys, settings
from toolcrib.api.replies import FAILURES
from toolcrib.features.inbox import routes as inbox
from toolcrib.features.memory import routes as memories
from toolcrib.features.tasks import routes as tasks
from toolcrib.ops.legacy import routes as files

router = APIRouter(
    prefix="/operator",
    tags=["Operator"],
    responses=FAILURES,
    dependencies=[BEARER, Depends(operator_of)],
)
for routes in (inbox, calls, tasks, memories, keys, settings, files):
    router.include_router(routes.router)
