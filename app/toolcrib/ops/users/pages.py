"""Users in the console: find one, see their data, export or erase it."""

from urllib.parse import quote

from fastapi import Response

from toolcrib.api.operator import calls, keys
from toolcrib.api.operator.requests import Scratch
from toolcrib.auth import users, vault
from toolcrib.console import store
from toolcrib.console.request import Pages, TheOperatorsRequest
from toolcrib.ops.users import routes

pages = Pages()
router = pages.router


@router.get("/users")
async def user_list(
    console: TheOperatorsRequest, query: str = "", group: str = "", cursor: str | None = None
) -> Response:
    await console.service.pipeline.log.caught_up()
    page = await console.service.db.read(
        users.page, cursor, 50, part=query.strip(), group=group or None
    )
    return await console.show("users", page=page)


@router.get("/user")
async def user(console: TheOperatorsRequest, user: routes.User) -> Response:
    return await console.show(
        "user",
        user=user,
        groups=await console.service.db.read(users.groups_of, user),
        calls=(await calls.list_calls(console.service, calls.LogFilter(user=user, limit=15))).items,
        secrets=await console.service.db.read(vault.names_of, user),
        connections=await keys.list_connections(console.service, keys.ConnectionFilter(user=user)),
        conversations=await console.service.db.read(store.conversations, user, 50),
        keys=(await keys.list_keys(console.service, keys.KeyFilter(user=user))).items,
    )


@router.get("/connections")
async def connection_list(console: TheOperatorsRequest) -> Response:
    page = await keys.list_connections(console.service, console.filter(keys.ConnectionFilter, 100))
    return await console.show("connections", connections=page)


@router.post("/connections/end")
async def end_connection(console: TheOperatorsRequest) -> Response:
    await keys.end_connection(console.service, console.operator, console.field("id"))
    return console.done("The connection has ended.")


@router.get("/user/export")
async def export_user(console: TheOperatorsRequest, user: routes.User, file: Scratch) -> Response:
    export = await routes.export_user(console.service, user, file, console.operator)
    name = quote(f"{user}.zip", safe="", errors="replace")
    export.headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{name}"
    return export


@router.post("/user/erase")
async def erase_user(console: TheOperatorsRequest, user: routes.User) -> Response:
    erased = await routes.erase_user(console.service, user, console.operator)
    if erased["shared"] or erased["copies"]:
        return await console.show("user_erased", user=user, erased=erased)
    return console.done("The user's data, keys and files are erased.", to="/users")
