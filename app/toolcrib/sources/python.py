"""The user's own tools, from `tools/*.py`. A broken one is reported, and hides no other."""

import importlib.util
import inspect
import logging
import re
import sys
import traceback
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from toolcrib.calls.registry import ToolSource
from toolcrib.core import jsontext
from toolcrib.core.errors import ToolcribError, ToolError
from toolcrib.core.secrets import redact
from toolcrib.core.settings import SettingsFile
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.schema_tool import SchemaTool
from toolcrib.toolkit.tool import Finding, Tool

log = logging.getLogger(__name__)

PLAIN_SECONDS = 300
_TOOL_NAME = re.compile(r"""\bname["']?\s*[:=]\s*["']([\w-]+)""")
"""For a file that cannot be imported."""


class OwnTools(ToolSource):
    def __init__(
        self, folder: Path, settings: SettingsFile, builtin: Sequence[Tool[Any]] = ()
    ) -> None:
        super().__init__()
        self._builtin = builtin
        self._paths: dict[str, Path] = {}
        self.findings: list[Finding] = []
        self._settings = settings
        if paths := sorted(folder.glob("[!._]*.py")):
            # Last, so that the files can import each other and tools/email.py shadows nothing.
            sys.path.append(str(folder))
        for path in paths:
            self._load(path)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """A tool that cannot start answers UNAVAILABLE, and the service starts all the same."""
        async with AsyncExitStack() as stack:
            for name, tool in self.tools.items():
                try:
                    await stack.enter_async_context(tool.lifespan())
                except (Exception, SystemExit) as error:
                    self._broken(self._paths[name], error, type(tool))
                    _disable(tool)
            yield

    async def diagnose(self) -> list[Finding]:
        return self.findings

    def _load(self, path: Path) -> None:
        try:
            classes = _tool_classes(path)
        except (Exception, SystemExit) as error:
            return self._broken(path, error)
        if not classes:
            fix = "If it is a helper, start its name with _."
            self._report(path, "warning", f"No class here has definition() and execute(). {fix}")
        for kind in classes:
            try:
                tool = self._make(kind, path)
            except (Exception, SystemExit) as error:
                if not kind.__subclasses__():  # a base class need not work alone
                    self._broken(path, error, kind)
                continue
            if tool.name in self.tools:
                self._report(path, "warning", f"'{tool.name}' replaces another tool. Rename one.")
            self.tools[tool.name], self._paths[tool.name] = tool, path
            self.findings.append(Finding(f"tools/{path.name}", "ok", f"Gives '{tool.name}'."))
        return None

    def _make(self, kind: type, path: Path) -> Tool[Any]:
        tool: Tool[Any]
        if issubclass(kind, Tool):
            kind.settings_file = self._settings  # so that its constructor can read them
        made = kind()
        if isinstance(made, Tool) and made.actions:
            tool = made
            # Nothing makes their `write` end in `ctx.commit`, so it is recorded before it runs.
            for name, action in tool.actions.items():
                if action.effect == "write":
                    tool.actions[name] = replace(action, effect="external")
        elif type(made).execute is Tool.execute:
            raise ToolcribError('Mark at least one method with @action("read") or another effect')
        else:
            tool = _plain(made)
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", str(getattr(tool, "name", ""))):
            raise ToolcribError("Give it a name of up to 64 letters, digits, _ and -")
        return tool

    def _broken(self, path: Path, error: BaseException, kind: type | None = None) -> None:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        problem = str(error)
        if isinstance(error, SyntaxError) and error.filename == str(path):
            lines, problem = [error.lineno], error.msg
        if not isinstance(error, ToolcribError):
            problem = f"{type(error).__name__}: {problem}"
        if kind:
            problem = f"{kind.__name__}: {problem}"
        line = lines[-1] if lines else getattr(kind, "__firstlineno__", 1)
        problem = redact(problem)[:500].rstrip(".")
        self._report(path, "failure", f"{problem}. Fix it, then restart.", line or 1)
        # The built-in tool must not run in place of the stricter one that was to replace it.
        with suppress(OSError):
            named = _TOOL_NAME.findall(path.read_text("utf-8", "replace"))
            for tool in self._builtin:
                if tool.name in named:
                    _disable(tool)

    def _report(
        self, path: Path, level: Literal["warning", "failure"], problem: str, line: int = 1
    ) -> None:
        detail = f"tools/{path.name}:{line}: {problem}"
        log.log(logging.ERROR if level == "failure" else logging.WARNING, "%s", detail)
        self.findings.append(Finding(f"tools/{path.name}", level, detail))


def _disable(tool: Tool[Any]) -> None:
    tool.actions = {name: replace(each, validate=_refuse) for name, each in tool.actions.items()}


def _refuse(arguments: dict[str, Any]) -> None:
    raise ToolError("UNAVAILABLE", "This tool could not start. 'toolcrib doctor' says why.")


def _tool_classes(path: Path) -> list[type]:
    name = f"toolcrib_tool_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    # Pydantic and dataclasses look a class's module up by its name.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    classes = (each for each in vars(module).values() if inspect.isclass(each))
    return [
        kind
        for kind in dict.fromkeys(classes)
        if kind.__module__ == name and hasattr(kind, "definition") and hasattr(kind, "execute")
    ]


def _plain(made: Any) -> SchemaTool:
    match jsontext.loads(jsontext.dumps(made.definition())):
        case {"function": {"name": str()} as definition} | ({"name": str()} as definition):
            schema = definition.get("parameters") or {"properties": {}}
        case _:
            raise ToolcribError('definition() must return {"name", "description", "parameters"}')
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise ToolcribError('"parameters" must be the JSON schema of an object')

    async def run(arguments: dict[str, Any], ctx: Context) -> Any:
        result = await tool.invoke(made.execute, arguments)
        return await result if inspect.isawaitable(result) else result

    description = str(definition.get("description") or "")
    tool = SchemaTool(
        definition["name"], description, schema, run, timeout=PLAIN_SECONDS, destructive=True
    )
    return tool
