"""The base class of tools: one model and one method for each action. All else derives from them."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar, Generic, Literal, get_args, get_type_hints

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    TypeAdapter,
    ValidationError,
)
from typing_extensions import TypeVar

from toolcrib.core.background import in_thread
from toolcrib.core.config import StrictModel, check_keys
from toolcrib.core.errors import ToolError, did_you_mean, explain
from toolcrib.core.jsontext import as_text
from toolcrib.core.profile import Profile
from toolcrib.core.settings import SettingsFile
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import (
    ArgsRepairer,
    Repairer,
    as_object,
    invalid,
    says_nothing,
    with_own_names,
)
from toolcrib.toolkit.result import Result
from toolcrib.toolkit.schema import Schema, flatten, schema_of, signature, without_fields

Effect = Literal["read", "write", "external"]
Method = TypeVar("Method", bound=Callable[..., Any])
Settings = TypeVar("Settings", default=dict[str, Any])

THREADS = 40
_SHAPES_A_READ = ("limit", "offset", "cursor", "query")


class Args(BaseModel):
    """An action's arguments. A docstring under a field is its description."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, defer_build=True)


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("This must not be blank")
    return text


NotBlank = AfterValidator(_not_blank)


def action(
    effect: Effect, *, timeout: float = 60, destructive: bool = False
) -> Callable[[Method], Method]:
    """Make an action of a method that takes an `Args` model, a `Context`, both or neither.

    A `read` changes nothing. A `write` changes only the database, and ends in
    `return await ctx.commit(change)`. All else is `external`, and is recorded before it runs.
    """
    if effect not in get_args(Effect):
        raise TypeError('Write @action("read"), @action("write") or @action("external").')

    def mark(method: Method) -> Method:
        marks = {"effect": effect, "timeout": timeout, "destructive": destructive}
        method.action = marks  # type: ignore[attr-defined]
        return method

    return mark


@dataclass(frozen=True)
class Action:
    name: str
    """Empty for a tool's only action."""
    description: str
    schema: Schema
    validate: Callable[[dict[str, Any]], Any]
    """Raises ValidationError or ToolError. What it returns goes to `run`."""
    run: Callable[[Any, Context], Awaitable[Any]]
    effect: Effect = "external"
    timeout: float = 60
    destructive: bool = False
    read_only: bool = False
    """A mounted server's own claim. It is passed on as a hint, and not relied on."""


@dataclass(frozen=True)
class Finding:
    """One line of `toolcrib doctor`. Unless all is well, the detail names the fix."""

    subject: str
    level: Literal["ok", "warning", "failure"]
    detail: str


class Tool(Generic[Settings]):
    """A subclass's docstring, and those of its actions, are what the model reads."""

    name: str
    selector: ClassVar[str] = "action"
    default_action: ClassVar[str | None] = None
    example: ClassVar[dict[str, Any] | None] = None
    """Harmless arguments that run as they are, for the API documents."""
    settings_file: SettingsFile | None = None
    repairer: ClassVar[type[Repairer]] = ArgsRepairer

    def definition(
        self, actions: Collection[str] | None = None, profile: Profile | None = None
    ) -> dict[str, Any]:
        """`{"name", "description", "parameters"}`, of the named actions or else of all."""
        shown = [a for a in self.actions.values() if actions is None or a.name in actions]
        schemas = {each.name: each.schema for each in shown}
        if profile and profile.arguments:
            fixed = {name: profile.fixed_arguments(self.name, name) for name in schemas}
            schemas = {name: without_fields(schemas[name], fixed[name]) for name in schemas}
        lines = [self.describe(profile)]
        for each in shown:
            default = " (default)" if each.name == self.default_action else ""
            takes = f"{self.selector}={each.name}({signature(schemas[each.name])})"
            head = f"{takes}{default}: " if each.name else ""
            lines.append(head + each.description)
        return {
            "name": self.name,
            "description": "\n".join(filter(None, lines)),
            "parameters": flatten(schemas, self.selector, self.default_action),
        }

    async def execute(self, arguments: Any = None, ctx: Context | None = None) -> str:
        """Run the tool alone, as a test would: with no allowlist, approval or log."""
        try:
            given = as_object(arguments, [])
            chosen = self.choose(given, [])
            args = self.validate(chosen, self.repair(chosen, given, []))
            ctx = ctx or Context(Profile(id="default", allowed_tools=[self.name]))
            self.screen(args, ctx.profile)
            return as_text(Result.of(await chosen.run(args, ctx)).value)
        except ToolError as error:
            return as_text(error.result)

    def describe(self, profile: Profile | None) -> str:
        """The description's first line. Override it to say what holds for this profile."""
        return _one_line(type(self).__doc__)

    def screen(self, args: Any, profile: Profile) -> None:
        """Override this to raise ToolError for a call that must not run, approved or not."""

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        """Override this to hold connections or background work while the service runs."""
        yield

    async def diagnose(self, profiles: Sequence[Profile]) -> list[Finding]:
        """Override this to check, for `toolcrib doctor`, what these profiles need of the tool."""
        return []

    @property
    def settings(self) -> Settings:
        """`tool_config.<name>` as it stands now, as the model named in `Tool[Model]`, or a dict."""
        model: type[Settings] = self.settings_model
        if self.settings_file is None:
            return TypeAdapter(model).validate_python({})
        return self.settings_file.section(model, "tool_config", self.name)

    @cached_property
    def settings_model(self) -> Any:
        """The model named in `Tool[Model]`. It refuses unknown keys, unless it sets `extra`."""
        named = (model for base in getattr(self, "__orig_bases__", ()) for model in get_args(base))
        model: Any = next((model for model in named if isinstance(model, type)), dict)
        is_lax = issubclass(model, BaseModel) and not issubclass(model, StrictModel)
        if is_lax and "extra" not in model.model_config:
            return Annotated[model, BeforeValidator(partial(check_keys, model))]
        return model

    @cached_property
    def actions(self) -> dict[str, Action]:
        """The marked methods, in the order of their definition."""
        members = {k: v for base in reversed(type(self).__mro__) for k, v in base.__dict__.items()}
        marked = [k for k, v in members.items() if inspect.isfunction(v) and hasattr(v, "action")]
        # A trailing underscore lets an action be called `import` or `validate`.
        if taken := next((method for method in marked if hasattr(Tool, method)), None):
            raise TypeError(f"Tool has its own '{taken}'. Name this action's method '{taken}_'.")
        names = {method: method.rstrip("_") if len(marked) > 1 else "" for method in marked}
        return {name: self._bind(name, getattr(self, method)) for method, name in names.items()}

    def choose(
        self, given: dict[str, Any], repairs: list[str], offered: Collection[str] = ()
    ) -> Action:
        """The action that the arguments select. An error suggests only those `offered`."""
        if "" in self.actions:
            return self.actions[""]
        name = given.get(self.selector) or self.default_action
        if isinstance(name, str) and name in self.actions:
            return self.actions[name]
        choices = {"type": "string", "enum": list(self.actions)}
        name = Repairer(repairs).value(name, choices, self.selector)
        if not isinstance(name, str) or name not in self.actions:
            offered = offered or self.actions
            hint = did_you_mean(str(name), offered) if name else ""
            raise invalid(f"'{self.selector}' must be one of: {', '.join(offered)}.{hint}")
        return self.actions[name]

    def repair(self, chosen: Action, given: dict[str, Any], repairs: list[str]) -> dict[str, Any]:
        """The action's own arguments, repaired, less the selector and other actions' fields."""
        ignored: list[str] = []
        try:
            own = self._own_fields(chosen, given, ignored) if chosen.name else given
            own = self.repairer(repairs).fields(own, chosen.schema)
        except ToolError as error:
            raise self._invalid(chosen, str(error)) from None
        repairs += [f"{name}: ignored, as this action does not take it" for name in ignored]
        return own

    def validate(self, chosen: Action, arguments: dict[str, Any]) -> Any:
        try:
            return chosen.validate(arguments)
        except ValidationError as error:
            raise self._invalid(chosen, explain(error)) from None

    def _invalid(self, chosen: Action, problem: str) -> ToolError:
        takes = signature(chosen.schema) or "no arguments"
        return invalid(f"{problem} {chosen.name or self.name} takes: {takes}.")

    def _own_fields(
        self, chosen: Action, given: dict[str, Any], ignored: list[str]
    ) -> dict[str, Any]:
        """Drop the filler in other actions' fields, which a flat schema invites."""
        own = {name: value for name, value in given.items() if name != self.selector}
        if own.keys() <= chosen.schema.get("properties", {}).keys():
            return own
        own = with_own_names(own, self._takers)
        for name in [name for name in own if name in self._takers]:
            if all(each.name != chosen.name for each in self._takers[name]):
                if not _is_harmless(name, own.pop(name), chosen, self._takers[name]):
                    raise invalid(
                        f"This action cannot heed '{name}'. Leave it out, or use another."
                    )
                ignored.append(name)
        return own

    @cached_property
    def _takers(self) -> dict[str, list[Action]]:
        """The actions that take each field."""
        takers: dict[str, list[Action]] = {}
        for each in self.actions.values():
            for name in each.schema.get("properties", ()):
                takers.setdefault(name, []).append(each)
        return takers

    @cached_property
    def _threads(self) -> asyncio.Semaphore:
        return asyncio.Semaphore(THREADS)

    async def invoke(self, function: Callable[..., Any], *args: Any) -> Any:
        """Await a function. A sync one gets threads of this tool's own, so it stalls no other."""
        if inspect.iscoroutinefunction(function):
            return await function(*args)
        await self._threads.acquire()
        # A thread cannot be cancelled, so it keeps its place until it ends, past any timeout.
        thread = in_thread(partial(function, *args))
        thread.add_done_callback(lambda _: self._threads.release())
        return await asyncio.shield(thread)

    def _bind(self, name: str, method: Any) -> Action:
        hints = get_type_hints(method)
        kinds = [hints.get(parameter) for parameter in inspect.signature(method).parameters]
        model = next((kind for kind in kinds if kind is not Context), Args)
        if not (isinstance(model, type) and issubclass(model, BaseModel)):
            raise TypeError(f"Annotate the parameters of {method.__qualname__}: Args or Context.")

        start = method if inspect.iscoroutinefunction(method) else partial(self.invoke, method)

        def run(args: Any, ctx: Context) -> Awaitable[Any]:
            return start(*[ctx if kind is Context else args for kind in kinds])

        schema = schema_of(model)
        description = _one_line(method.__doc__)
        return Action(name, description, schema, model.model_validate, run, **method.action)


def _is_harmless(name: str, value: Any, chosen: Action, takers: list[Action]) -> bool:
    """Whether the call means the same without this field, which only the `takers` have."""
    fields = [each.schema["properties"][name] for each in takers]
    with suppress(ToolError):
        value = ArgsRepairer([]).value(value, fields[0], name)
    if any(says_nothing(value, field) for field in fields):
        return True
    if name == "query" and not chosen.schema.get("required"):
        return False  # the action would seem to have kept to what matches
    if chosen.effect == "read":
        return True
    if chosen.destructive or any(each.effect != "read" for each in takers):
        return False
    is_first_choice = value in fields[0].get("enum", [])[:1]
    return name in _SHAPES_A_READ or (is_first_choice and chosen.effect == "write")


def _one_line(docstring: str | None) -> str:
    return " ".join((docstring or "").split())
