"""The workspace's tools, wired together."""

from typing import Any

from toolcrib.features.workspace.jobs import Jobs
from toolcrib.features.workspace.policy import Workspaces
from toolcrib.features.workspace.tools.bash import BashTool
from toolcrib.features.workspace.tools.bash_job import BashJobTool
from toolcrib.features.workspace.tools.edit_file import EditFileTool
from toolcrib.features.workspace.tools.list_files import ListFilesTool
from toolcrib.features.workspace.tools.read_file import ReadFileTool
from toolcrib.features.workspace.tools.read_skills import ReadSkillsTool
from toolcrib.features.workspace.tools.search_files import SearchFilesTool
from toolcrib.features.workspace.tools.write_file import WriteFileTool
from toolcrib.search.texts import TextSearch
from toolcrib.service import Service
from toolcrib.toolkit.tool import Tool


def workspace_tools(
    service: Service, workspaces: Workspaces, texts: TextSearch
) -> tuple[BashTool, *tuple[Tool[Any], ...]]:
    jobs = Jobs(service.home)
    return (
        BashTool(workspaces, jobs, no_auth=service.no_auth),
        BashJobTool(jobs),
        ListFilesTool(workspaces),
        ReadFileTool(workspaces),
        WriteFileTool(workspaces),
        EditFileTool(workspaces),
        SearchFilesTool(workspaces),
        ReadSkillsTool(workspaces),
    )
