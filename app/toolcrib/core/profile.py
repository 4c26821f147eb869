"""A profile: one agent, and what it may do."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, model_validator

from toolcrib.core.errors import ToolError

YEAR_SECONDS = 365 * 86_400
PLACEHOLDER = re.compile(r"\{(user|conversation)\}")


def _names(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


Names = Annotated[list[str], BeforeValidator(_names)]
EnvValue = Annotated[str, BeforeValidator(lambda v: str(v).lower() if isinstance(v, bool) else v)]


def names_call(patterns: Iterable[str], tool: str | tuple[str, ...], action: str = "") -> bool:
    """Whether a pattern (`tool`, `tool.action`, `github__*`, `*`) covers this call.

    An exclusion, such as `!bash`, wins wherever it stands, and on any of the tool's names.
    """
    return _names_call(tuple(patterns), (tool,) if isinstance(tool, str) else tool, action)


@lru_cache(maxsize=16_384)
def _names_call(patterns: tuple[str, ...], names: tuple[str, ...], action: str) -> bool:
    def matches(pattern: str) -> bool:
        suffix = f".{action}" if "." in pattern else ""
        return any(fnmatchcase(name + suffix, pattern) for name in names)

    excluded = (pattern[1:].strip() for pattern in patterns if pattern.startswith("!"))
    return any(map(matches, patterns)) and not any(map(matches, excluded))


class Block(BaseModel):
    """Keys that we do not know are kept: other programs read these files too."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _blank_is_absent(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {
            str(key): value
            for key, value in data.items()
            if value is not None or key not in cls.model_fields
        }


class Policy(Block):
    stasis_mode: bool = False
    calls_per_minute: int | None = Field(None, ge=1, le=10**9)
    approval_ttl_seconds: float = Field(86_400, gt=0, le=YEAR_SECONDS)
    approval_wait_seconds: float = Field(0, ge=0, le=600)
    hold_stops_turn: bool = False


class Scoped(Block):
    enabled: bool = True
    scopes: Names = []

    def reach(self, scope: str | None = None) -> list[str]:
        """The scopes that a call covers: the one that it names, or else all of the profile's."""
        if scope is None:
            return self.scopes
        if scope not in self.scopes:
            yours = ", ".join(self.scopes) or "none"
            raise ToolError("PERMISSION_DENIED", f"No scope '{scope[:80]}' is yours: use {yours}.")
        return [scope]


class Memory(Scoped):
    write: Names | None = None
    folders: dict[str, str] = {}
    max_items: int = Field(20, ge=1, le=10**6)
    similarity_threshold: float = Field(0.85, ge=0, le=1)


class Directives(Scoped):
    max_sections: int = Field(5, ge=1)


class Tasks(Block):
    lease_seconds: float = Field(0, ge=0, le=YEAR_SECONDS)
    max_attempts: int = Field(5, ge=1, le=10**6)


class Workspace(Block):
    root: str | None = None
    read: list[str] = []
    write: list[str] = []
    network: bool | list[str] = False
    env: dict[str, EnvValue] = {}


class Email(Block):
    allowed_recipients: Names | None = None

    @model_validator(mode="before")
    @classmethod
    def _blank_is_absent(cls, data: Any) -> Any:
        """Not here: a list whose entries are all commented out allows nobody."""
        is_blank = isinstance(data, dict) and data.get("allowed_recipients", ...) is None
        return {**data, "allowed_recipients": []} if is_blank else data


class Mcp(Block):
    resources: Names = []
    prompts: Names = []


class Burst(Block):
    burst_ticks: int | None = None
    max_steps_per_tick: int | None = None
    max_tool_calls_per_tick: int | None = None
    allowed_tools: Names | None = None


class Profile(Block):
    id: str
    allowed_tools: Names
    require_approval: Names = []
    arguments: dict[str, dict[str, JsonValue]] = {}
    per_user: bool = False
    deferred_tools: Names = []
    vision: bool = False
    timezone: str = "UTC"
    description: str = ""
    provider: str | None = None
    model: str | None = None
    base_url: str | None = None
    temperature: float | None = None
    window_size: int | None = None
    policy: Policy = Policy()
    memory: Memory = Memory()
    directives: Directives = Directives()
    tasks: Tasks = Tasks()
    workspace: Workspace = Workspace()
    email: Email = Email()
    burst: Burst = Burst()
    mcp: Mcp = Mcp()

    @model_validator(mode="after")
    def _default_scopes(self) -> Self:
        for block in (self.memory, self.directives):
            if "scopes" not in block.model_fields_set:
                vars(block)["scopes"] = ["shared", self.id]  # and it still counts as unset
        return self

    def fixed_arguments(self, tool: str | tuple[str, ...], action: str = "") -> dict[str, Any]:
        """What `arguments` fixes for this action, unfilled. The most exact pattern wins."""
        patterns = [each for each in self.arguments if names_call([each], tool, action)]
        patterns.sort(key=lambda each: ("*" not in each, len(each)))
        return {name: value for each in patterns for name, value in self.arguments[each].items()}

    def require_self(self, named: str | None) -> None:
        """Identity comes from the key and the path, so an argument may only repeat it."""
        if named not in (None, self.id):
            message = f"You are '{self.id}', and can act only as yourself. Leave 'profile' out."
            raise ToolError("PERMISSION_DENIED", message)
