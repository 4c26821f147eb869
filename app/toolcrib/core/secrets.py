"""Evident secrets: kept out of memories, and blanked in the call log."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

BLANK = "[redacted]"
_PIECE_CHARS = 16_000

_SECRET = re.compile(
    r"""
    # Only what can be part of the key: whoever approves a call must see all the rest of it.
    (?P<private_key>
        -----BEGIN\ [A-Z ]{0,20}PRIVATE\ KEY(?:\ BLOCK)?-----
        (?:(?:\s|\\[rn])++(?:[A-Za-z0-9+/=]{20,}+|(?:Proc-Type|DEK-Info):\ [\w,-]++))*+
        (?:(?:(?:\s|\\[rn])++[A-Za-z0-9+/=]++){0,2}(?:\s|\\[rn])*+-----END[A-Z ]{0,40}-----)?)
    | (?:(?<![A-Za-z0-9_-])|(?<=\\[nrt]))(?:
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
      # By the issuers' prefixes and lengths, as one number in ten passes Luhn by chance.
      | (?P<card_number>(?<!\d\.)(?:
            (?:4\d{3}|5[1-5]\d\d|2[2-7]\d\d|6[0245]\d\d|35\d\d)(?:[ -]?\d{4}){3}
          | 3[47]\d\d[ -]?\d{6}[ -]?\d{5}
        )(?![\w-]))
    )""",
    re.VERBOSE | re.ASCII,
)
_SECRET_NAME = re.compile(
    r"(?:password|passwd|passphrase|secret|credential|authorization|cookie)s?$"
    r"|(?:api|private|secret|access|license)[_-]?keys?$"
    r"|(?<!page_)(?<!next_)token$|(?:^|[_-])(?:pass|pwd|auth|dsn|pat)$"
)
_FIELD = re.compile(r'"([\w-]{3,60})"(\s{0,9}:\s{0,9})"(?:\\.|[^"\\]){1,500}+')


@lru_cache(maxsize=1024)
def is_secret_name(name: str, *, or_key: bool = False) -> bool:
    """In settings, any `key` is a secret. In a call's arguments, most are not."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return bool(_SECRET_NAME.search(name) or (or_key and re.search("keys?$", name)))


def _luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _is_secret(match: re.Match[str]) -> bool:
    return match.lastgroup != "card_number" or _luhn(match[0])


def _candidates(text: str) -> Iterator[re.Match[str]]:
    """As `finditer`, but a piece at a time: one search of a long text would hold the GIL."""
    start = 0
    while start < len(text):
        end = start + _PIECE_CHARS
        # Any secret is told by its first few hundred characters, though it may go on past them.
        found = _SECRET.search(text, start, end + 1000)
        if found and found.start() < end and (whole := _SECRET.match(text, found.start())):
            yield whole
            start = whole.end()
        else:
            start = end


def secret_in(text: str) -> str | None:
    """What kind of secret the text holds, if any."""
    match = next(filter(_is_secret, _candidates(text)), None)
    return match and str(match.lastgroup).replace("_", " ")


def redact(value: Any) -> Any:
    """A JSON value, less its evident secrets and any field that is named as one."""
    if isinstance(value, str):
        return _blanked(value)
    if isinstance(value, dict):
        return {
            _shown_key(key, at): BLANK if is_secret_name(str(key)[-60:]) else redact(item)
            for at, (key, item) in enumerate(value.items())
        }
    if isinstance(value, list):
        return [redact(item) for item in value]
    return value


def redact_fields(text: str) -> str:
    """For JSON that could not be parsed, so that its fields are known only by their look."""
    return _FIELD.sub(lambda m: f'"{m[1]}"{m[2]}"{BLANK}' if is_secret_name(m[1]) else m[0], text)


def _shown_key(key: Any, at: int) -> Any:
    """A key may be a secret too. Blanked, it is numbered, so that it hides no other."""
    shown = redact(key)
    return key if shown == key else f"{shown} {at}"


def _blanked(text: str) -> str:
    kept, start = [], 0
    for secret in filter(_is_secret, _candidates(text)):
        kept.append(text[start : secret.start()])
        start = secret.end()
    return BLANK.join([*kept, text[start:]])
