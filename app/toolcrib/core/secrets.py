"""Blanking secrets: by their form or their name with `redact`, and known values with `Secrets`."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import regex

from toolcrib.core.jsontext import map_strings

BLANK = "[redacted]"
LONG_CHARS = 100_000
"""The search of a longer text gives up the GIL. For a result, to wait for it again costs more."""

# After an escape, such as \n or %3D, a word starts although a letter or digit stands before it.
_WORD_START = r"(?:(?<![A-Za-z\d])|(?<=\\[nrt])|(?<=%[\dA-F]{2}))"
_BY_FORM = regex.compile(
    r"""
    # Only what can be part of the key, so that no command hides behind its first line.
    (?P<private_key>
        -----BEGIN\ [A-Z ]{0,20}PRIVATE\ KEY(?:\ BLOCK)?-----
        (?:(?:\s|\\[rn])++(?:[A-Za-z0-9+/=]{20,}+|(?:Proc-Type|DEK-Info):\ [\w,-]++))*+
        (?:(?:(?:\s|\\[rn])++[A-Za-z0-9+/=]++){0,2}(?:\s|\\[rn])*+-----END[A-Z ]{0,40}-----)?)
    | (?:(?<![\w-])|(?<=\\[nrt]))(?:
        (?P<API_key>
            sk-(?=[\w-]{0,200}[A-Za-z0-9]{16})[\w-]{20,}  # OpenAI, Anthropic and their like
          | [sr]k_(?:live|test)_\w{16,}                   # Stripe
          | gh[pousr]_\w{30,} | github_pat_\w{30,} | glpat-[\w-]{20,}
          | xox[abeprs]-[\w-]{10,}                        # Slack
          | (?:AKIA|ASIA)[A-Z0-9]{16}\b                   # AWS
          | AIza[\w-]{35}                                 # Google
          | (?:hf|gsk|npm)_[A-Za-z0-9]{30,} | xai-[A-Za-z0-9]{30,}
          | tc_[0-9a-f]{8}_[\w-]{30,}                     # our own
        )
      | (?P<signed_token>eyJ[\w-]{8,}+(?:\.[\w-]*+){2,4})  # a JWT
      # By the issuers' prefixes and lengths, as one number in ten passes Luhn by chance.
      | (?P<card_number>(?<!\d\.)(?:
            (?:4\d{3}|5[1-5]\d\d|2[2-7]\d\d|6[0245]\d\d|35\d\d)(?:[ -]?\d{4}){3}
          | 3[47]\d\d[ -]?\d{6}[ -]?\d{5}
        )(?![\w-]))
    )""",
    regex.VERBOSE | regex.ASCII,
)
# Each match is the secret alone. What stands before it is only looked at.
_BY_PLACE = regex.compile(
    r"""
      ://[^\s/:@]{0,200}+:\K[^\s/]{1,500}(?=@)
    | (?i:authorization)\W{1,5}(?i:bearer|basic|token)\ +\K[\w.~+/=-]++
    | Bearer\ \K[\w.~+/=-]{16,}+
    | (?:hooks\.slack\.com/services|discord\.com/api/webhooks)/\K[\w/-]++
    | \ (?:-u|--user)\ ["']?[A-Za-z][\w.@-]{0,200}+:\K[^\s"']++""",
    regex.VERBOSE | regex.ASCII,
)
# A name and what leads to its value, as in a .env file, JSON, YAML, a header or a command.
# It starts at the sign, and looks back for the name, which is ten times as fast.
_NAME = regex.compile(
    r"""[:=](?<=(?P<name>[\w-]{3,60})\\?["']?[ \t]{0,9}.)(?![:=])[ \t]*+
    | -(?<![\w-]-)-(?P<name>[\w-]{3,60}+)\ (?!-)""",
    regex.VERBOSE | regex.ASCII,
)
_VALUE = regex.compile(
    r"""(?P<quote>\\?["'])\K(?:(?!(?P=quote))(?:\\.|.))++
    | (?:Bearer\ |Basic\ )?+\K(?:[^\s"']{1,200}+(?=\r?$)|[^\s"'`;&|,]++)""",
    regex.VERBOSE | regex.MULTILINE,
)

_PASSWORD_NAME = re.compile(r"(?:password|passwd|passphrase|secret)s?$|[_-](?:pwd|pass)$")
_TOKEN_NAME = re.compile(
    r"(?:credential|authorization|cookie|(?:api|private|secret|access|license)[_-]?key)s?$"
    r"|(?<!page_)(?<!next_)token$|(?:^|[_-])(?:pass|auth|dsn|pat)$"
)
# As in DB_PASSWORD_PROD, unless the last word says that the value is only about a secret.
_SECRET_VARIABLE = re.compile(
    r"(?:SECRET|PASSWORD|(?<!PAGE_)TOKEN|(?:API|PRIVATE|ACCESS)_KEY)_"
    r"(?!\w*(?:UR[LI]|ENDPOINT|FILE|PATH|DIR|NAME|ID|ARN|ENV|HEADER|TYPE|TTL)$)"
)
_NO_VALUE = re.compile(r"(?i)|true|false|none|null|[{\[|>]|\$\{?\w+\}?(?-i:(?<=[A-Z_}]))")
_WORD = re.compile(r"(?:[A-Za-z][a-z]{0,14}|[A-Z]{1,15}|\d{1,9})[.,]?")
_WORDS = re.compile(r"[A-Za-z_ ,.-]{1,19}|\d{1,9}")
_LIKE_A_KEY = re.compile(r"[\w+=-]*?(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16}[\w+=-]*")


def redact(value: Any) -> Any:
    """A JSON value, less its evident secrets and the fields that are named as secrets."""
    if isinstance(value, dict):
        return {
            _shown_key(key, at): BLANK if is_secret(str(key)[-60:], item) else redact(item)
            for at, (key, item) in enumerate(value.items())
        }
    if isinstance(value, list):
        return [redact(item) for item in value]
    # Most texts are names and short words, which none of the patterns can match.
    if not isinstance(value, str) or (len(value) < 15 and value.isidentifier()):
        return value
    is_long = len(value) > LONG_CHARS
    text = _BY_FORM.sub(lambda m: BLANK if _is_real(m) else m[0], value, concurrent=is_long)
    return _without_named_values(_BY_PLACE.sub(BLANK, text, concurrent=is_long))


def secret_in(text: str) -> str | None:
    """What kind of secret the text holds, if its form alone shows one."""
    match = next(filter(_is_real, _BY_FORM.finditer(text, concurrent=False)), None)
    return str(match.lastgroup).replace("_", " ") if match else None


def is_secret(name: str, value: Any) -> bool:
    """Whether a value of this name is a secret. A plain word is none, unless it is a password."""
    if (harmless := _harmless_values(name)) is None:
        return False
    return not (_NO_VALUE.fullmatch(text := str(value)) or harmless.fullmatch(text))


def is_secret_name(name: str) -> bool:
    """Whether a setting of this name may hold a secret."""
    return _harmless_values(name) is not None or name.lower().endswith(("key", "keys"))


@lru_cache(maxsize=1024)
def _harmless_values(name: str) -> re.Pattern[str] | None:
    """The values that are no secrets under this name. None if it names no secret at all."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    if _PASSWORD_NAME.search(words):
        return _NO_VALUE
    if _TOKEN_NAME.search(words):
        return _WORD
    # Most fields that are called a key are ids. Most such variables are secrets.
    return _WORDS if name.endswith(("KEY", "KEYS")) or _SECRET_VARIABLE.search(name) else None


def _is_real(match: "regex.Match[str]") -> bool:
    """A card's number must pass Luhn's check."""
    if match.lastgroup != "card_number":
        return True
    digits = [int(digit) for digit in reversed(match[0]) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _without_named_values(text: str) -> str:
    kept, start = [], 0
    for named in _NAME.finditer(text, concurrent=len(text) > LONG_CHARS):
        if named.start() >= start and _harmless_values(named["name"]):
            value = _VALUE.match(text, named.end(), concurrent=False)
            if value and is_secret(named["name"], value[0]):
                kept.append(text[start : value.start()])
                start = value.end()
    return BLANK.join([*kept, text[start:]])


def _shown_key(key: Any, at: int) -> Any:
    """A key may be a secret too. Blanked, it is numbered, so that it hides no other."""
    shown = redact(key)
    return key if shown == key else f"{shown} {at}"


class Secrets:
    """Known values to blank, as they are and as JSON or a URL would spell them."""

    def __init__(self, values: Iterable[str]) -> None:
        forms = {
            form
            for value in values
            for form in (value, json.dumps(value)[1:-1], quote(value, safe=""), unquote(value))
        }
        kept = (form for form in forms if len(form) >= 4 and not _NO_VALUE.fullmatch(form))
        self._longest_first = sorted(kept, key=len, reverse=True)

    @classmethod
    def among(cls, named: Iterable[tuple[str, str]]) -> "Secrets":
        """Those of a server's headers, variables and URLs that are secrets by name or by look."""
        parts = (part for name, value in named for part in _parts(name, value))
        return cls(v for name, v in parts if is_secret(name.upper(), v) or _LIKE_A_KEY.fullmatch(v))

    def blank(self, value: Any) -> Any:
        """A JSON value without them. One that is a word or a number stays inside a longer one."""
        return map_strings(value, self._blank_text) if self._longest_first else value

    def _blank_text(self, text: str) -> str:
        for secret in self._longest_first:
            if secret in text and _WORD.fullmatch(secret):
                text = re.sub(rf"{_WORD_START}{re.escape(secret)}(?![A-Za-z\d])", BLANK, text)
            else:
                text = text.replace(secret, BLANK)
        return text


def _parts(name: str, value: str) -> Iterator[tuple[str, str]]:
    """The value, and the parts of it that could turn up alone, each with a name."""
    yield name, value
    if name.lower().endswith("authorization"):
        yield "password", value.rpartition(" ")[2]
    with suppress(ValueError):
        if (url := urlsplit(value)).netloc:
            # As in postgres://postgres:postgres@db, a password that the URL shows anyway is
            # hidden only in its place.
            is_shown = url.password in (url.scheme, url.username, url.hostname)
            yield "password", f":{url.password}@" if is_shown else url.password or ""
            yield from parse_qsl(url.query)
            yield from (("", step) for step in [url.username or "", *url.path.split("/")])
