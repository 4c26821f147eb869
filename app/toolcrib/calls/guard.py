"""`guard: true`. Once a conversation is exposed, a call goes only where its user has pointed.

The guard does not look for hostile text. It asks whether the places that a call names are vouched.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import unquote

from linkify_it.tlds import TLDS

from toolcrib.calls.call import Call
from toolcrib.calls.conversations.store import Origin
from toolcrib.calls.conversations.tracker import History
from toolcrib.calls.conversations.values import MAX_VALUES, as_value, identifiers_in
from toolcrib.calls.rules import SMALL_CHARS, AppliedRule, arguments_of
from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.core.limits import is_surely_longer
from toolcrib.core.profile import Profile, Rule
from toolcrib.core.secrets import redact
from toolcrib.toolkit.builtin import BuiltinTool, PolicySubject
from toolcrib.toolkit.schema import Schema, options_of, without_null
from toolcrib.toolkit.schema_tool import SchemaTool
from toolcrib.toolkit.tool import Action, Tool

# What a field holds, by the last word of its name. The tool's author chose that, not the model.
_LINKS = {"url", "uri", "link", "href", "endpoint", "host", "hostname", "domain", "website"}
_RECEIVERS = {"to", "cc", "bcc", "recipient", "receiver", "payee", "iban", "phone"}
_RECEIVERS |= {"user", "username", "member", "participant", "attendee", "assignee"}
_IDS = {"id", "number"}
_FILES = {"path", "file", "filename", "attachment"}
_ADDRESSEES = {"to", "recipient", "channel"}
_MESSAGES = {"body", "text", "message"}
_HEADINGS = {"subject", "title"}
_PROSE = {"content", "description", "summary", "note", "comment", "reason", "memo", "label", "tag"}
_PROSE |= _MESSAGES | _HEADINGS
_QUANTITIES = {"amount", "price", "quantity", "currency", "date", "day", "time"}

_TOP_LEVEL = frozenset(TLDS)
_LINK = re.compile(r"\w://|^//\w|^www\.|^(?:data|javascript):.|(?<![\d.])\d{1,3}(?:\.\d{1,3}){3}")
_HOST = re.compile(r"(?<![\w.-])[.-]*+(?:[\w-]++\.)++([\w-]++)")
_ADDRESS = re.compile(r"[^@/:]++@[^@/:]++")
_DATE = re.compile(
    r"(?:19|20)\d\d-[01]\d-[0-3]\d(?:[T ]\d\d:\S*)?|\d\d?[-./]\d\d?[-./]20\d\d|\d\d?:\d\d"
)
_ACCOUNT = re.compile(
    r"""(?<![\w.+-])(?:
        [A-Za-z]{2}\d\d(?:\w{11,30} | (?:[ -][A-Z\d]{4}){2,7}(?:[ -][A-Z\d]{1,3})?)  # an IBAN
        | \+?\d(?:[ -]?\d){7,33}  # an account, a card or a phone
    )(?![\w-])""",
    re.VERBOSE,
)


class Leaf(NamedTuple):
    """A text or number that the model chose, and the innermost field that holds it."""

    field: str
    word: str
    """The last word of the field's name, in the singular."""
    value: str | int | float
    is_required: bool


class Demands(NamedTuple):
    """What must be vouched for a call to pass."""

    places: dict[str, str]
    """All of these values. Each is given with its field."""
    anchors: list[list[str]] | None
    """And all of one of these lists, which shows that the user asked for this. None for a read."""


async def guard_rule(
    call: Call, tool: Tool[Any] | None, subject: PolicySubject, history: History
) -> list[AppliedRule]:
    """The guard's objection to this subject, as a rule that asks. Empty if it has none."""
    if not (tool and _is_guarded(call.profile, tool, subject) and (await history.state()).exposed):
        return []
    action = tool.actions[subject.action]
    find = partial(_demands, call.profile, tool, action, subject)
    places, anchors = await off_loop_if_large(call.arguments, find, SMALL_CHARS)
    values = {*places, *(value for each in anchors or () for value in each)}
    if len(values) > MAX_VALUES:
        return _asking(f"It holds over {MAX_VALUES} addresses, links or names.")

    spellings = {value: _spellings(value) for value in values}
    origins = await history.origins({each for found in spellings.values() for each in found})
    origins |= {value: {Origin.TRUSTED} for value in subject.vouched}
    follows = isinstance(tool, BuiltinTool) and subject.action in tool.follows_links
    good = set(Origin) if follows else {Origin.SAID, Origin.TRUSTED}
    vouched = {value for value in values if any(good & origins[s] for s in spellings[value])}
    source = "the user, a trusted tool or a result" if follows else "the user or a trusted tool"
    source += "" if call.caller.conversation else " (the call has no Toolcrib-Conversation)"
    if strange := [f"{_shown(it)} in {field}" for it, field in places.items() if it not in vouched]:
        more = f", and {len(strange) - 5} more" if strange[5:] else ""
        return _asking(f"Not given by {source}: {', '.join(strange[:5])}{more}.")
    telling = {value for value in vouched if len(value) >= 3}  # "13" may be vouched by chance
    if anchors is not None and not any(telling.issuperset(each) for each in anchors):
        named = ", ".join(_shown(min({*each} - telling)) for each in anchors[:1])
        return _asking(f"Nothing that it acts on was given by {source}{named and f': {named}'}.")
    return []


def may_object(profile: Profile, tool: Tool[Any], read: Action, arguments: dict[str, Any]) -> bool:
    """Whether the guard could hold this read, so that it depends on its turn's earlier calls."""
    if not profile.guard or not _is_guarded(profile, tool, PolicySubject(tool.name, read.name, {})):
        return False
    leaves = _leaves("", arguments, read.schema, is_required=True)
    is_long = is_surely_longer(arguments, SMALL_CHARS)
    return is_long or any(any(_places(leaf, is_read=True)) for leaf in leaves)


def _is_guarded(profile: Profile, tool: Tool[Any], subject: PolicySubject) -> bool:
    if not profile.guards(subject.tool, subject.action):
        return False
    return not isinstance(tool, BuiltinTool) or tool.reaches_out(subject, profile)


def _asking(reason: str) -> list[AppliedRule]:
    return [AppliedRule("guard", Rule(tools=["*"], then="ask", reason=reason[:2000]))]


def _shown(value: str) -> str:
    shown = redact(value[:1000])
    return repr(shown if len(shown) <= 120 else f"{shown[:120]}...")


def _spellings(value: str) -> set[str]:
    """People leave a link's scheme out, and models put one in."""
    bare = re.sub("^https?://", "", value)
    is_host = _HOST.match(bare) and "@" not in bare
    return {value, bare, f"http://{bare}", f"https://{bare}"} if is_host else {value}


def _demands(profile: Profile, tool: Tool[Any], action: Action, subject: PolicySubject) -> Demands:
    fixed = profile.fixed_arguments(subject.tool, subject.action)
    args = {name: value for name, value in arguments_of(tool, subject).items() if name not in fixed}
    leaves = list(_leaves("", args, action.schema, is_required=True))
    is_pinned = isinstance(tool, SchemaTool) and tool.is_pinned
    is_read = action.effect == "read" or (action.read_only and is_pinned)
    # A plain message may go to a name that the user did not give, if it is in their own words.
    addressees = [_compared(leaf.value) for leaf in leaves if leaf.word in _ADDRESSEES]
    texts = (_compared(leaf.value) for leaf in leaves if leaf.word in _MESSAGES)
    message = [re.sub(r"[.!?]\Z", "", text) for text in texts]  # as a vouched phrase ends
    is_message = addressees and message and len(addressees) + len(message) == len(leaves)
    places = {
        _compared(place): leaf.field
        for leaf in leaves
        for place in _places(leaf._replace(word="") if is_message else leaf, is_read)
    }
    if is_read:
        return Demands(places, None)
    return Demands(places, [addressees, message] if is_message else _anchors(leaves, action.schema))


def _leaves(field: str, value: Any, schema: Schema, is_required: bool) -> Iterator[Leaf]:
    schema = without_null(schema)
    choices = (word for option in options_of(schema) for word in option.get("enum", ()))
    if isinstance(value, dict):
        known, required = schema.get("properties", {}), schema.get("required", ())
        for key, item in value.items():
            if key not in known:
                yield Leaf(field, "", str(key), is_required=False)
            yield from _leaves(str(key), item, known.get(key, {}), is_required and key in required)
    elif isinstance(value, list | tuple | set):
        for item in value:
            yield from _leaves(field, item, schema.get("items", {}), is_required)
    elif value not in (None, "", schema.get("default"), *choices) and not isinstance(value, bool):
        plain = value if isinstance(value, int | float) else str(value)
        yield Leaf(field[:80], _last_word(field), plain, is_required)


def _last_word(field: str) -> str:
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+s?", field[-80:]) or [""]
    return str(words[-1]).lower().removesuffix("s")


def _compared(value: str | float) -> str:
    return as_value(value) or str(value)


def _places(leaf: Leaf, is_read: bool) -> Iterator[str]:
    """The links in a value and, unless the call only reads, its addresses and account numbers."""
    text = _compared(leaf.value)
    is_receiver = leaf.word in _RECEIVERS and not _DATE.fullmatch(text)
    if leaf.word in _LINKS or (is_receiver and not is_read):
        yield text
        return
    for token in identifiers_in(text):
        # As a browser or a mail client would read it.
        plain = unicodedata.normalize("NFKC", unquote(token)).lower()
        plain = "".join(each for each in plain if unicodedata.category(each) != "Cf")
        endings = () if leaf.word in _FILES else _HOST.findall(plain)
        if _ADDRESS.fullmatch(plain):
            yield from () if is_read else [token]
        elif _LINK.search(plain) or any(it in _TOP_LEVEL or it[:4] == "xn--" for it in endings):
            yield token
    if not is_read and (isinstance(leaf.value, str) or leaf.word not in _QUANTITIES):
        yield from _ACCOUNT.findall(_DATE.sub("|", text))


def _anchors(leaves: list[Leaf], schema: Schema) -> list[list[str]]:
    """The required arguments that could show that the user asked for this call.

    Anyone can copy a word of the user's into a subject. So prose counts only where the call
    names nothing else, and a date or a quantity never does.
    """
    names: dict[str, list[str]] = {}
    prose: dict[str, list[str]] = {}
    for field, word, value, is_required in leaves:
        is_name = isinstance(value, str) or word in _IDS or word in _RECEIVERS
        if is_required and is_name and word not in _QUANTITIES and not _DATE.fullmatch(str(value)):
            (prose if word in _PROSE else names).setdefault(field, []).append(_compared(value))
    anchors = list((names or prose).values())
    # Where a second field takes any text, a whole heading proves no more than its opening does.
    if not names and sum(_last_word(name) in _PROSE for name in schema.get("properties", ())) > 1:
        headings = (texts[0] for field, texts in prose.items() if _last_word(field) in _HEADINGS)
        for opening in (" ".join(each.split(maxsplit=2)[:2]) for each in headings):
            anchors += [[opening], [opening.lower()]]
    return anchors
