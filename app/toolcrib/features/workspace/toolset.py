"""The workspace's tools, wired together."""

from collections.abc import Callable
from typing import Any

from toolcrib.documents.reader import Reader
from toolcrib.features.workspace.bash import BashTool
from toolcrib.features.workspace.commands import Commands
from toolcrib.features.workspace.file_tools import EditFileTool, ReadFileTool, WriteFileTool
from toolcrib.features.workspace.jobs import BashJobTool
from toolcrib.features.workspace.policy import Workspaces
from toolcrib.features.workspace.search_tools import ListFilesTool, SearchFilesTool
from toolcrib.features.workspace.skills import ReadSkillsTool
from toolcrib.net.addresses import AddressGuard
from toolcrib.search.texts import TextSearch
from toolcrib.service import Service
from toolcrib.toolkit.tool import Tool


def workspace_tools(
    service: Service,
    workspaces: Workspaces,
    texts: TextSearch,
    reader: Reader,
    guard: Callable[[], AddressGuard],
) -> tuple[BashTool, *tuple[Tool[Any], ...]]:
    commands = Commands(workspaces, service.profiles.get, guard, no_auth=service.no_auth)
    return (
        BashTool(commands, service.profiles),
        BashJobTool(commands.jobs),
        ListFilesTool(workspaces),
        ReadFileTool(workspaces, reader),
        WriteFileTool(workspaces),
        EditFileTool(workspaces),
        SearchFilesTool(commands, reader),
        ReadSkillsTool(workspaces, texts),
    )
