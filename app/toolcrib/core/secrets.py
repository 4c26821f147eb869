"""Evident secrets: kept out of memories, and blanked in the call log."""

import re
from collections.abc import Iterator
from typing import Any

BLANK = "[redacted]"

_SECRET = re.compile(
    r"""
    (?P<private_key>
        -----BEGIN\ [A-Z ]{0,20}PRIVATE\ KEY(?:\ BLOCK)?-----(?s:.*?)(?:-----END[A-Z ]+-----|\Z))
    | (?<![A-Za-z0-9_-])(?:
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
    r"(?i)(?:^|[_-])(?:password|passwd|secret|api[_-]?key|authorization"
    r"|(?:access|auth|api|refresh)[_-]?token)$|^token$"
)


def _luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _found(text: str) -> Iterator[re.Match[str]]:
    return (m for m in _SECRET.finditer(text) if m.lastgroup != "card_number" or _luhn(m[0]))


def secret_in(text: str) -> str | None:
    """What kind of secret the text holds, if any."""
    return next((str(match.lastgroup).replace("_", " ") for match in _found(text)), None)


def redact(value: Any) -> Any:
    """A JSON value, less its evident secrets and any field that is named as one."""
    if isinstance(value, str):
        for match in reversed(list(_found(value))) if _SECRET.search(value) else ():
            value = value[: match.start()] + BLANK + value[match.end() :]
        return value
    if isinstance(value, dict):
        return {k: BLANK if _SECRET_NAME.search(str(k)) else redact(v) for k, v in value.items()}
    if isinstance(value, list):
        return [redact(item) for item in value]
    return value
