"""Users in the console: find one, see their data, export or erase it."""

from fastapi import Response

from toolcrib.api.operator import calls, keys
from toolcrib.api.operator.requests import Scratch
from toolcrib.console.request import Pages, TheOperatorsRequest
from toolcrib.ops.users import routes

pages = Pages()
router = pages.router


@router.get("/users")
async def user_list(
    console: TheOperatorsRequest, prefix: str = "", cursor: str | None = None
) -> Response:
    page = await routes.list_users(console.service, prefix or None, 50, cursor)
    return await console.show("users", page=page)


@router.get("/user")
async def user(console: TheOperatorsRequest, user: routes.User) -> Response:
    return await console.show(
        "user",
        user=user,
        calls=(await calls.list_calls(console.service, calls.LogFilter(user=user, limit=15))).items,
        keys=(await keys.list_keys(console.service, keys.KeyFilter(user=user))).items,
    )


@router.get("/user/export")
async def export_user(console: TheOperatorsRequest, user: routes.User, file: Scratch) -> Response:
    return await routes.export_user(console.service, user, file)


@router.post("/user/erase")
async def erase_user(console: TheOperatorsRequest, user: routes.User) -> Response:
    await routes.erase_user(console.service, user)
    return console.done("The user's data, keys and files are erased.", to="/users")
