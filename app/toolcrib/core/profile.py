"""A profile: one agent, and what it may do."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    field_validator,
    model_validator,
)
from pydantic_core import to_jsonable_python

from toolcrib.core import placeholders, times
from toolcrib.core.config import StrictModel
from toolcrib.core.errors import ToolError
from toolcrib.core.jsontext import MAX_VALUES
from toolcrib.core.rules import Condition, Recall, condition

YEAR_SECONDS = 365 * 86_400


def _names(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


Names = Annotated[list[str], BeforeValidator(_names)]
Scopes = Annotated[Names, AfterValidator(placeholders.check)]
_BOOL_AS_TEXT = BeforeValidator(lambda v: str(v).lower() if isinstance(v, bool) else v)
EnvValue = Annotated[str, _BOOL_AS_TEXT]


def _fixed_value(value: Any) -> Any:
    if isinstance(value, dict) and list(value.values()) == [None]:
        raise ValueError('YAML reads bare braces as a mapping. Write "{user}", with the quotes')
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _fixed_value(item)
    return placeholders.check(to_jsonable_python(value))


FixedValue = Annotated[Any, BeforeValidator(_fixed_value)]


def matches_tool(patterns: Iterable[str], tool: str, action: str = "") -> bool:
    """Whether a pattern (`tool`, `tool.action`, `github__*`, `*`) covers this call.

    An exclusion, such as `!bash`, wins wherever it stands.
    """
    return _matches_tool(tuple(patterns), tool, action)


@lru_cache(maxsize=16_384)
def _matches_tool(patterns: tuple[str, ...], tool: str, action: str) -> bool:
    def matches(pattern: str) -> bool:
        return fnmatchcase(f"{tool}.{action}" if "." in pattern else tool, pattern)

    excluded = (pattern[1:].strip() for pattern in patterns if pattern.startswith("!"))
    return any(map(matches, patterns)) and not any(map(matches, excluded))


class Rule(StrictModel):
    if_blank = {"by": "", "per": ""}

    tools: Annotated[Names, Field(min_length=1)]
    when: Annotated[str, _BOOL_AS_TEXT] | None = None
    then: Annotated[Literal["ask", "deny"], BeforeValidator(lambda word: str(word).lower())]
    reason: Annotated[str, Field(max_length=2000)] | None = None
    per: Literal["user", "group", "conversation", "profile"] = "user"
    by: Annotated[str, Field(pattern=r"^[\w.-]{1,100}$")] | None = None

    @field_validator("when")
    @classmethod
    def _compiles(cls, text: str | None) -> str | None:
        return text if text is None else condition(text).text

    @field_validator("by")
    @classmethod
    def _user_in_any_case(cls, decider: str | None) -> str | None:
        """`User` would be a role, which the operator has."""
        return "user" if str(decider).lower() == "user" else decider

    @model_validator(mode="after")
    def _only_an_ask_is_decided(self) -> Self:
        if self.by and self.then == "deny":
            raise ValueError("Nobody decides a denial. Remove 'by', or write 'then: ask'")
        return self

    @cached_property
    def condition(self) -> Condition | None:
        return None if self.when is None else condition(self.when)


class Guard(StrictModel):
    except_: Names = Field([], alias="except")


def _on_or_off(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    return {} if TypeAdapter(bool).validate_python(value) else None


class TestedCall(StrictModel):
    tool: str
    arguments: Annotated[dict[str, Any], AfterValidator(to_jsonable_python)] = {}
    user: str | None = None
    group: str | None = None


class ProfileTest(TestedCall):
    """A call and what should be decided about it, for `toolcrib test`."""

    claims: dict[str, Any] = {}
    said: Annotated[list[str], BeforeValidator(lambda v: v if isinstance(v, list) else [v])] = []
    exposed: bool | None = None
    earlier: list[TestedCall] = []
    held: Names = []
    expect: Literal["allow", "ask", "deny"]


class Policy(StrictModel):
    stasis_mode: bool = False
    calls_per_minute: int | None = Field(None, ge=1, le=10**9)
    approval_ttl_seconds: float = Field(86_400, gt=0, le=YEAR_SECONDS)
    approval_wait_seconds: float = Field(0, ge=0, le=600)
    hold_stops_turn: bool = True
    calls_at_once: int | None = Field(None, ge=1, le=10**6)
    max_held_calls: int | None = Field(None, ge=1, le=10**6)
    max_json_values: int | None = Field(None, ge=1000)
    max_stored_mb: float | None = Field(None, gt=0, le=10**9)
    # The older runtime's own, which runtime_info reports.
    max_iterations: int | None = None
    tool_failure_mode: str | None = None


class Scoped(StrictModel):
    if_blank = {"scopes": []}

    enabled: bool = True
    scopes: Scopes = []


class Memory(Scoped):
    if_blank = {"scopes": [], "write": []}

    write: Annotated[Scopes, BeforeValidator(lambda v: [] if v is False else v)] | None = None
    folders: dict[str, str] = {}
    max_items: int = Field(20, ge=1, le=10**6)
    similarity_threshold: float = Field(0.85, ge=0, le=1)


class Directives(Scoped):
    max_sections: int = Field(5, ge=1)

    @field_validator("scopes")
    @classmethod
    def _are_unambiguous(cls, names: list[str]) -> list[str]:
        if any(len(placeholders.PLACEHOLDER.findall(name)) > 1 for name in names):
            raise ValueError("Use one placeholder in a name: with two, ids could spell each other")
        return names


class Tasks(StrictModel):
    if_blank = {"send_to": []}

    send_to: Names | None = None
    lease_seconds: float = Field(0, ge=0, le=YEAR_SECONDS)
    max_attempts: int = Field(5, ge=1, le=10**6)


Network = bool | Literal["public"] | list[str]
"""None, the service's own, or through the proxy: all that the address guard passes, or these."""


class Workspace(StrictModel):
    root: str | None = None
    read: list[str] = []
    write: list[str] = []
    network: Network = False
    env: dict[str, EnvValue] = {}

    @field_validator("root", "read", "write", "env")
    @classmethod
    def _has_no_placeholder(cls, value: Any) -> Any:
        if placeholders.VALUES.keys() & placeholders.PLACEHOLDER.findall(str(value)):
            raise ValueError("No placeholder is filled here. With per_user, each user has a folder")
        return value


class Email(StrictModel):
    if_blank = {"allowed_recipients": []}

    allowed_recipients: Names | None = None


class Mcp(StrictModel):
    resources: Names = []
    prompts: Names = []


class Burst(StrictModel):
    if_blank = {"allowed_tools": []}

    burst_ticks: int | None = None
    max_steps_per_tick: int | None = None
    max_tool_calls_per_tick: int | None = None
    allowed_tools: Names | None = None


class Profile(StrictModel):
    ignored_keys = frozenset({"name", "system_prompt", "voice_id"})
    if_blank = {"per_user": "", "guard": "", "trusted_tools": []}

    id: str
    allowed_tools: Names
    require_approval: Names = []
    rules: list[Rule] = []
    guard: Annotated[Guard | None, BeforeValidator(_on_or_off)] = None
    trusted_tools: Names = ["directives", "runtime_info", "read_skills"]
    arguments: dict[str, dict[str, FixedValue]] = {}
    per_user: bool = False
    deferred_tools: Names = []
    vision: bool = False
    timezone: times.Zone = "UTC"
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
    tests: list[ProfileTest] = []

    @model_validator(mode="after")
    def _default_scopes(self) -> Self:
        for block in (self.memory, self.directives):
            if "scopes" not in block.model_fields_set:
                # Other profiles write to the shared memories, which no user should get unasked.
                is_alone = self.per_user and block is self.memory
                block.scopes = [self.id] if is_alone else ["shared", self.id]
                block.model_fields_set.discard("scopes")
        return self

    @cached_property
    def all_rules(self) -> dict[str, Rule]:
        """The rules, by their places in the file. `require_approval` is one with no condition."""
        rules = {f"rules.{at}": rule for at, rule in enumerate(self.rules)}
        if self.require_approval:
            rules["require_approval"] = Rule(tools=self.require_approval, then="ask")
        return rules

    @cached_property
    def tracked(self) -> set[str]:
        """Which of `exposed`, `vouched` and `seen` its rules use. Only those are recorded."""
        used = (name for rule in self.rules if rule.condition for name in rule.condition.names)
        names = {"exposed", "vouched", "seen"}
        return names if self.guard else names.intersection(used)

    @cached_property
    def recalls(self) -> set[Recall]:
        """What its rules ask about earlier calls. Only that is counted."""
        return {each for rule in self.rules if rule.condition for each in rule.condition.recalls}

    @cached_property
    def asks_user(self) -> bool:
        return any(rule.by == "user" for rule in self.rules)

    def guards(self, tool: str, action: str) -> bool:
        return self.guard is not None and not matches_tool(self.guard.except_, tool, action)

    # These limits are each owner's. Without per_user, all callers are one owner, who needs more.

    @property
    def calls_at_once(self) -> int:
        return self.policy.calls_at_once or (32 if self.per_user else 1024)

    @property
    def max_held_calls(self) -> int:
        return self.policy.max_held_calls or (100 if self.per_user else 10_000)

    @property
    def max_stored_mb(self) -> float | None:
        return self.policy.max_stored_mb or (100 if self.per_user else None)

    @property
    def max_json_values(self) -> int:
        return self.policy.max_json_values or MAX_VALUES

    def fixed_arguments(self, tool: str, action: str = "") -> dict[str, Any]:
        """What `arguments` fixes for this action, unfilled. The most exact pattern wins."""
        patterns = [each for each in self.arguments if matches_tool([each], tool, action)]
        patterns.sort(key=lambda each: ("*" not in each, len(each)))
        return {name: value for each in patterns for name, value in self.arguments[each].items()}

    def require_self(self, named: str | None) -> None:
        """Refuse a `profile` argument that names another: identity comes from key and path."""
        if named not in (None, self.id):
            message = f"You are '{self.id}', and can act only as yourself. Leave 'profile' out."
            raise ToolError("PERMISSION_DENIED", message)
