"""One mail address, read strictly: the address that is checked is the one that gets the mail.

`email.utils.parseaddr` makes some address of nearly any text, and `email-validator` refuses the
domains of private relays (`localhost`, `corp.local`), so neither will do.
"""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache

import idna

# No quotes, and no `%` or `!`: with those a relay passes mail on to a domain in the local part.
_ATOM = r"(?:[\w#$&'*+/=?^`{|}~-]|[^\x00-\x7f])+"
_ADDRESS = re.compile(rf"(?P<local>{_ATOM}(?:\.{_ATOM})*)@(?P<domain>[^@\s]+)")
_NAMED = re.compile(r'(?:"(?P<quoted>(?:[^"\\]|\\.)*)"\s*|(?P<plain>[^"<>@]*))<(?P<address>.*)>')
_CONTROL = re.compile(r"[\x00-\x08\n-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
MAX_CHARS = 500


def one_line(text: str) -> str:
    """Text that is fit for a header. Raises ValueError."""
    if _CONTROL.search(text := text.strip()):
        raise ValueError("This must be one line, with no control characters")
    return text


def lower(text: str) -> str:
    """Lower case that merges no look-alikes, as `str.lower` does with the Kelvin sign and K."""
    return "".join(c.lower() if c.lower().upper() == c else c for c in text)


@dataclass(frozen=True)
class Mailbox:
    address: str
    """With its domain in lower-case ASCII."""
    name: str = ""

    @classmethod
    def parse(cls, text: str) -> "Mailbox":
        """Read `a@example.com` or `Name <a@example.com>`. Raises ValueError."""
        if len(text) > MAX_CHARS:
            raise ValueError(f"An address with its name has at most {MAX_CHARS} characters")
        name, address = "", one_line(text)
        if named := _NAMED.fullmatch(address):
            name = named["plain"] or re.sub(r"\\(.)", r"\1", named["quoted"] or "")
            address = named["address"].strip()
        parts = _ADDRESS.fullmatch(address)
        domain = _ascii_domain(parts["domain"]) if parts else None
        # Mail programs decode `=?...?=`, and would show another address than the real one.
        if not (parts and domain and address.isprintable()) or "=?" in address:
            raise ValueError("This must be one address, as a@example.com or Ann <a@example.com>")
        return cls(f"{parts['local']}@{domain}", name.strip())

    @property
    def domain(self) -> str:
        return self.address.rpartition("@")[2]

    def matches(self, pattern: str) -> bool:
        """Whether a pattern such as `*@example.com` covers the whole address, in any case."""
        local, at, domain = lower(pattern).rpartition("@")
        domain = ".".join(_ascii_domain(label) or label for label in domain.split("."))
        return fnmatchcase(lower(self.address), local + at + domain)

    def __str__(self) -> str:
        quoted = re.sub(r'["\\]', r"\\\g<0>", self.name)
        return f'"{quoted}" <{self.address}>' if self.name else self.address


@lru_cache(maxsize=1024)  # IDNA is slow, and a call parses each address at several steps.
def _ascii_domain(domain: str) -> str | None:
    try:
        return idna.encode(domain.removesuffix("."), uts46=True).decode()
    except UnicodeError:
        return None
