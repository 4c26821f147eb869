"""An MCP server whose tools answer with the arguments that they got."""

import json

import anyio
from mcp import stdio_server, types
from mcp.server import Server

TOOLS = {
    "refund": {"customer_id": "string", "amount": "number"},
    "invoices": {"customer_id": "string"},
    "delete_customer": {"customer_id": "integer"},
}


async def list_tools(ctx, params):
    def tool(name, fields):
        properties = {field: {"type": kind} for field, kind in fields.items()}
        schema = {"type": "object", "properties": properties, "required": list(fields)}
        return types.Tool(name=name, input_schema=schema)

    return types.ListToolsResult(tools=[tool(*each) for each in TOOLS.items()])


async def call_tool(ctx, params):
    text = json.dumps(params.arguments)
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)])


async def main():
    server = Server("billing", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())


anyio.run(main)
