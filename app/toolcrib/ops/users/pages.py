"""Users in the console: find one, see their data, export or erase it."""

from fastapi import Response

from toolcrib.api.operator import calls, keys
from toolcrib.api.operator.requests import Scratch
from toolcrib.console.visit import Pages, TheConsoleRequest
from toolcrib.ops.users import routes

pages = Pages()
router = pages.router


@router.get("/users")
async def user_list(
    visit: TheConsoleRequest, prefix: str = "", cursor: str | None = None
) -> Response:
    page = await routes.list_users(visit.service, prefix or None, 50, cursor)
    return await visit.show("users", page=page)


@router.get("/user")
async def user(visit: TheConsoleRequest, user: routes.User) -> Response:
    return await visit.show(
        "user",
        user=user,
        calls=(await calls.list_calls(visit.service, calls.LogFilter(user=user, limit=15))).items,
        keys=(await keys.list_keys(visit.service, keys.KeyFilter(user=user))).items,
    )


@router.get("/user/export")
async def export_user(visit: TheConsoleRequest, user: routes.User, file: Scratch) -> Response:
    return await routes.export_user(visit.service, user, file)


@router.post("/user/erase")
async def erase_user(visit: TheConsoleRequest, user: routes.User) -> Response:
    await routes.erase_user(visit.service, user)
    return visit.done("The user's data, keys and files are erased.", to="/users")
