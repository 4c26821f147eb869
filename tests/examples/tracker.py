"""An issue tracker's MCP server, on the official SDK. Every request needs a person's token."""

import json
import socket
import threading

import uvicorn
from mcp import types
from mcp.server import Server
from starlette.responses import Response


def _tool(name, description, *fields, **more):
    schema = {"type": "object", "properties": {field: {"type": "string"} for field in fields}}
    schema["required"] = list(fields)
    return {"name": name, "description": description, "inputSchema": schema, **more}


class Tracker:
    """Ann's token is `token-of-ann`. `calls` has who called which tool, and on what."""

    def __init__(self):
        read_only = {"annotations": {"readOnlyHint": True}}
        self.tools = [
            _tool("list_issues", "A project's open issues.", "project", **read_only),
            _tool("close_issue", "Close an issue.", "issue"),
            _tool("delete_issue", "Delete an issue for good.", "issue"),
            _tool("delete_project", "Delete a project and its issues.", "project"),
        ]
        self.calls = []
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/mcp"
        server = Server("tracker", on_list_tools=self._list, on_call_tool=self._call)
        self._mcp = server.streamable_http_app(stateless_http=True, json_response=True)
        config = uvicorn.Config(self._app, interface="asgi3", log_config=None, ws="none")
        self._server = uvicorn.Server(config)

    def __enter__(self):
        self._thread = threading.Thread(target=self._server.run, args=[[self._socket]])
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._server.should_exit = True
        self._thread.join()

    async def _app(self, scope, receive, send):
        given = dict(scope.get("headers", ())).get(b"authorization", b"")
        is_known = scope["type"] == "lifespan" or given.startswith(b"Bearer token-of-")
        await (self._mcp if is_known else Response(status_code=401))(scope, receive, send)

    async def _list(self, ctx, params):
        return types.ListToolsResult(tools=[types.Tool.model_validate(it) for it in self.tools])

    async def _call(self, ctx, params):
        person = ctx.request.headers["authorization"].removeprefix("Bearer token-of-")
        [target] = params.arguments.values()
        self.calls.append((person, params.name, target))
        is_list = params.name == "list_issues"
        result = [f"{target}-{n}" for n in range(1, 50)] if is_list else {"by": person}
        return types.CallToolResult(content=[types.TextContent(text=json.dumps(result))])
