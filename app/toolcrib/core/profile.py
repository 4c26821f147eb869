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
    """The calls that it judges, named as in `allowed_tools`."""
    when: Annotated[str, _BOOL_AS_TEXT] | None = None
    """A condition in CEL. Without one, the rule always applies."""
    then: Annotated[Literal["ask", "deny"], BeforeValidator(lambda word: str(word).lower())]
    """`ask` holds the call for approval. `deny` refuses it, and wins over `ask`."""
    reason: Annotated[str, Field(max_length=2000)] | None = None
    """Told to the model, and shown to the approver."""
    per: Literal["user", "group", "conversation", "profile"] = "user"
    """Whose earlier calls `total` and `count` cover."""
    by: Annotated[str, Field(pattern=r"^[\w.-]{1,100}$")] | None = None
    """Who decides an `ask`: `user`, or a role. Otherwise any approver does."""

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
    """Tools that the guard leaves alone."""


def _on_or_off(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    return {} if TypeAdapter(bool).validate_python(value) else None


class TestedCall(StrictModel):
    tool: str
    """`tool` or `tool.action`."""
    arguments: Annotated[dict[str, Any], AfterValidator(to_jsonable_python)] = {}
    """As the model would send them."""
    user: str | None = None
    """Whom the call is for."""
    group: str | None = None
    """That user's group."""


class ProfileTest(TestedCall):
    """A call and what should be decided about it, for `toolcrib test`."""

    claims: dict[str, Any] = {}
    """The claims of the caller's JWT."""
    said: Annotated[list[str], BeforeValidator(lambda v: v if isinstance(v, list) else [v])] = []
    """What the user wrote, which vouches for the values in it."""
    exposed: bool | None = None
    """Whether the conversation has read untrusted text. Otherwise `earlier` decides."""
    earlier: list[TestedCall] = []
    """Calls that count as having run."""
    held: Names = []
    """Tools of which a call waits for approval."""
    expect: Literal["allow", "ask", "deny"]
    """The decision. A `deny` passes only by a rule or the allowlist."""


class Policy(StrictModel):
    stasis_mode: bool = False
    """Pauses the agent: every tool but `runtime_info` answers `STASIS`. Tasks still arrive."""
    calls_per_minute: int | None = Field(None, ge=1, le=10**9)
    """Each owner's rate limit, across all workers."""
    approval_ttl_seconds: float = Field(86_400, gt=0, le=YEAR_SECONDS)
    """How long a held call waits for a decision."""
    approval_wait_seconds: float = Field(0, ge=0, le=600)
    """How long a held call's request stays open for a decision."""
    hold_stops_turn: bool = True
    """After a held, edited or failed outside call, a turn's later changes answer `SKIPPED`."""
    calls_at_once: int | None = Field(None, ge=1, le=10**6)
    """Each owner's running calls in a worker. Unset: 32 with `per_user`, else 1,024."""
    max_held_calls: int | None = Field(None, ge=1, le=10**6)
    """Each owner's calls that wait for approval. Unset: 100 with `per_user`, else 10,000."""
    max_json_values: int | None = Field(None, ge=1000)
    """The JSON values in one request. Unset: 200,000."""
    max_stored_mb: float | None = Field(None, gt=0, le=10**9)
    """Each owner's notes, tasks, messages and results' files. Unset: 100 with `per_user`."""
    max_iterations: int | None = None
    """For your loop: `runtime_info` reports it."""
    tool_failure_mode: str | None = None
    """For your loop: `runtime_info` reports it."""


class Scoped(StrictModel):
    if_blank = {"scopes": []}

    enabled: bool = True
    """`false` takes the tool away."""
    scopes: Scopes = []
    """What the agent reads. Unset: its id and, except for `per_user` memory, `shared`."""


def _folders(folders: dict[str, str]) -> dict[str, str]:
    for scope, folder in folders.items():
        names = placeholders.PLACEHOLDER.findall(f"{scope} {folder}")
        is_per_group = "{group}" in scope and folder.rstrip("/").endswith("/{group}")
        if names != (["group", "group"] if is_per_group else []):
            raise ValueError(
                'Only {group} works here, and only as in "org/{group}": "docs/{group}"'
            )
    return folders


class Memory(Scoped):
    if_blank = {"scopes": [], "write": []}

    write: Annotated[Scopes, BeforeValidator(lambda v: [] if v is False else v)] | None = None
    """The scopes that it may change. Unset: all, or with `per_user` the user's own."""
    folders: Annotated[dict[str, str], AfterValidator(_folders)] = {}
    """Read-only scopes that follow folders of documents, as `"org/{group}": "docs/{group}"`."""
    max_items: int = Field(20, ge=1, le=10**6)
    """How many memories a recall returns, unless the call says."""
    similarity_threshold: float = Field(0.85, ge=0, le=1)
    """How alike two notes are when they count as near twins: 1 is the same text."""


class Directives(Scoped):
    max_sections: int = Field(5, ge=1)
    """How many sections a search returns."""

    @field_validator("scopes")
    @classmethod
    def _are_unambiguous(cls, names: list[str]) -> list[str]:
        if any(len(placeholders.PLACEHOLDER.findall(name)) > 1 for name in names):
            raise ValueError("Use one placeholder in a name: with two, ids could spell each other")
        return names


class Tasks(StrictModel):
    if_blank = {"send_to": []}

    send_to: Names | None = None
    """The other profiles that it may give tasks to. Unset: any, or none with `per_user`."""
    lease_seconds: float = Field(0, ge=0, le=YEAR_SECONDS)
    """When a task with no `ack` returns to the queue. With 0, only a retry returns it."""
    max_attempts: int = Field(5, ge=1, le=10**6)
    """How often a task is handed out before it fails."""


Network = bool | Literal["public"] | list[str]
"""None, the service's own, or through the proxy: all that the address guard passes, or these."""


class Workspace(StrictModel):
    root: str | None = None
    """Where commands and relative paths start. Unset: `workspaces/<id>`."""
    read: list[str] = []
    """More folders or files to read."""
    write: list[str] = []
    """More folders to read and change, shared by all users."""
    network: Network = False
    """What commands reach: a list of hosts, `public`, or `true` for the service's own network."""
    env: dict[str, EnvValue] = {}
    """Variables for commands. In `PATH`, `$PATH` stands for the standard one."""

    _have_no_placeholder = field_validator("*")(placeholders.refuse)


class Email(StrictModel):
    if_blank = {"allowed_recipients": []}

    allowed_recipients: Annotated[Names, AfterValidator(placeholders.refuse)] | None = None
    """Addresses, or patterns such as `*@example.com`. Unset: anyone."""


class Mcp(StrictModel):
    resources: Names = []
    """The mounted servers whose resources an MCP client gets."""
    prompts: Names = []
    """The mounted servers whose prompts an MCP client gets."""


class Burst(StrictModel):
    if_blank = {"allowed_tools": []}

    burst_ticks: int | None = None
    """For your loop: `runtime_info` reports it in a burst."""
    max_steps_per_tick: int | None = None
    """For your loop: `runtime_info` reports it in a burst."""
    max_tool_calls_per_tick: int | None = None
    """For your loop: `runtime_info` reports it in a burst."""
    allowed_tools: Names | None = None
    """Narrows the allowlist for requests with the header `Burst-Tick`."""


class Profile(StrictModel):
    ignored_keys = frozenset({"name", "system_prompt", "voice_id"})
    if_blank = {"per_user": "", "guard": "", "trusted_tools": []}

    id: str
    """The stem of the profile's file, whatever the file says."""
    allowed_tools: Names
    """Each is `tool`, `tool.action` or a pattern. An exclusion, such as `!bash`, always wins."""
    require_approval: Names = []
    """Tools whose every call is held for approval."""
    rules: list[Rule] = []
    """Hold or deny a call by its arguments, and by the calls before it."""
    guard: Annotated[Guard | None, BeforeValidator(_on_or_off)] = None
    """`true` holds the calls that injected instructions may have caused."""
    trusted_tools: Names = ["directives", "runtime_info", "read_skills"]
    """Their results vouch for values, and do not expose a conversation."""
    arguments: dict[str, dict[str, FixedValue]] = {}
    """Values that the model cannot set, by tool or pattern. They may hold placeholders."""
    per_user: bool = False
    """`true` keeps users' data apart, and `false` shares it. Say which, if calls name users."""
    deferred_tools: Names = []
    """Tools that stay out of the list, and that the model searches for."""
    vision: bool = False
    """Whether the model is sent images."""
    timezone: times.Zone = "UTC"
    """An IANA name, for times that have no offset."""
    description: str = ""
    """Shown in lists of profiles."""
    provider: str | None = None
    """For your loop: `runtime_info` reports it."""
    model: str | None = None
    """For your loop: `runtime_info` reports it."""
    base_url: str | None = None
    """For your loop: `runtime_info` reports it."""
    temperature: float | None = None
    """For your loop: `runtime_info` reports it."""
    window_size: int | None = None
    """For your loop: `runtime_info` reports it."""
    policy: Policy = Policy()
    """Limits, and how long approvals wait."""
    memory: Memory = Memory()
    """What the tool `memory` reads and changes."""
    directives: Directives = Directives()
    """What the tool `directives` reads."""
    tasks: Tasks = Tasks()
    """The agent's queue of tasks."""
    workspace: Workspace = Workspace()
    """What the shell and the file tools reach."""
    email: Email = Email()
    """Whom the agent may mail."""
    burst: Burst = Burst()
    """For stretches in which nobody watches the agent."""
    mcp: Mcp = Mcp()
    """What MCP clients get besides tools."""
    tests: list[ProfileTest] = []
    """Calls with their expected decisions, for `toolcrib test`."""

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

    @property
    def users_share_folders(self) -> bool:
        return self.per_user and bool(self.workspace.write)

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
