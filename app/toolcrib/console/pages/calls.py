"""The call log, a conversation's timeline, and the files that calls returned."""

from urllib.parse import quote

from fastapi import Response

from toolcrib.api.operator import calls
from toolcrib.console.render import PICTURES, base_of
from toolcrib.console.request import Pages, TheApproversRequest, TheOperatorsRequest, redirect
from toolcrib.core.errors import RequestError

pages = Pages()
router = pages.router


@router.get("/calls")
async def call_list(console: TheOperatorsRequest) -> Response:
    page = await calls.list_calls(console.service, console.filter(calls.LogFilter, 50))
    return await console.show("calls", page=page, tools=sorted(console.service.registry.tools))


@router.get("/conversation")
async def conversation(console: TheOperatorsRequest, profile: str, conversation: str) -> Response:
    only = console.filter(calls.LogFilter, 100, order="oldest")
    page = await calls.list_calls(console.service, only)
    # With no user named, the filter also finds users' conversations of the same id.
    page.items = [call for call in page.items if call["user"] == only.user]
    return await console.show("conversation", page=page)


@router.get("/calls/{call_id}")
async def call(console: TheApproversRequest, call_id: str) -> Response:
    if not console.is_operator:  # a webhook's notice links here
        return redirect(console.request, f"{base_of(console.request)}/approvals/{quote(call_id)}")
    found = await calls.get_logged_call(console.service, call_id)
    return await console.show("call", call=found, section="calls")


@router.get("/calls/{call_id}/files/{position}")
async def call_file(console: TheOperatorsRequest, call_id: str, position: int) -> Response:
    """A picture is shown. Any other file is a download, and none can run as a page."""
    entry = await console.service.pipeline.find(call_id)
    files = await console.service.pipeline.files_of(entry) if entry else []
    if position not in range(len(files)):
        raise RequestError(404, "NOT_FOUND", "The log has no such file.")
    file = files[position]
    is_picture = file.media_type in PICTURES
    how = "inline" if is_picture else "attachment"
    name = quote(file.name, safe="", errors="replace")
    headers = {
        "Content-Disposition": f"{how}; filename*=UTF-8''{name}",
        "Content-Security-Policy": "sandbox",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    media_type = file.media_type if is_picture else "application/octet-stream"
    return Response(file.data, headers=headers, media_type=media_type)
