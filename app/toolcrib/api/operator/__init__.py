"""The operator's routes."""

from fastapi import APIRouter, Depends

from toolcrib.api.access import BEARER, operator_of
from toolcrib.api.operator import calls
from toolcrib.api.replies import FAILURES

router = APIRouter(
    prefix="/operator",
    tags=["Operator"],
    responses=FAILURES,
    dependencies=[BEARER, Depends(operator_of)],
)
router.include_router(calls.router)
