"""The servers that the settings name, in any of the blocks that desktop clients write."""

from collections.abc import Iterator
from typing import Any

from toolcrib.core.errors import ConfigError
from toolcrib.core.settings import Document
from toolcrib.sources.mcp.settings import ServerSettings
from toolcrib.sources.mount_source import read_block
from toolcrib.sources.mounts import mount_name
from toolcrib.toolkit.tool import Finding

BLOCKS = ("servers", "mcpServers", "mcp_servers")
"""Of two entries with one name, that of the later block counts."""
_UNREAD_KEYS = {
    "envFile": 'Put the values in "env"',
    "environment": 'Name it "env"',
    **dict.fromkeys(
        ("disabledTools", "excludeTools", "includeTools"), "Use the profiles' allowed_tools"
    ),
}


def read_entries(document: Document) -> dict[str, ServerSettings | ConfigError]:
    entries: dict[str, ServerSettings | ConfigError] = {}
    for key in BLOCKS:
        block = document.data.get(key)
        # VS Code's key is a word that other programs may use for other things.
        block = _servers_in(block) if key == "servers" else block
        entries |= read_block(document, ServerSettings, key, block)
    return entries


def unread_parts(document: Document) -> Iterator[Finding]:
    """Warnings of what was pasted from another client, and has no effect here."""
    for key, block in document.data.items():
        if key in BLOCKS:
            for name, entry in _servers_in(block).items():
                for unread in sorted(_UNREAD_KEYS.keys() & entry.keys()):
                    detail = f'"{unread}" is not read. {_UNREAD_KEYS[unread]}.'
                    yield Finding(f"MCP server {mount_name(name)}", "warning", detail)
        elif key not in ("tool_config", "apis", "notify", "auth") and _holds_servers(block):
            detail = f'The servers under "{key}" are not mounted. Move them to "mcp_servers".'
            yield Finding("MCP servers", "warning", detail)


def _holds_servers(block: Any) -> bool:
    inner = isinstance(block, dict) and any(map(_holds_servers, block.values()))
    return inner or bool(_servers_in({"": block}))


def _servers_in(block: Any) -> dict[str, dict[str, Any]]:
    addresses = {"command", "url", "serverUrl", "httpUrl"}
    entries = block.items() if isinstance(block, dict) else ()
    return {name: each for name, each in entries if isinstance(each, dict) and addresses & {*each}}
