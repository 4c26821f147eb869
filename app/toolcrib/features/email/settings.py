"""`tool_config.email`: the accounts, and which of them a profile may use."""

from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, computed_field, field_validator, model_validator

from toolcrib.api.gate import is_loopback
from toolcrib.core.config import StrictModel
from toolcrib.core.errors import ToolError
from toolcrib.core.profile import Names
from toolcrib.core.settings import NAME
from toolcrib.features.email.address import Mailbox

WHERE = f"{NAME} -> tool_config.email"
TIMEOUT = 600
"""Of a call. It outlasts the wait for a server, whose error says whether the mail left."""

Security = Literal["tls", "starttls", "none"]


class OAuth(StrictModel, frozen=True):
    """With a refresh token, that grant is used, and else the client credentials grant."""

    token_url: str
    """The provider's token endpoint."""
    client_id: str
    """The application's id at the provider."""
    client_secret: str = Field("", repr=False)
    """Alone, it logs in as the application."""
    refresh_token: str = Field("", repr=False)
    """Logs in as the person who granted it. Its successors are stored encrypted."""
    scope: str = ""
    """Sent with each request for a token."""

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if not (self.client_secret or self.refresh_token):
            raise ValueError("Give client_secret, refresh_token, or both")
        url = urlsplit(self.token_url)
        if url.scheme != "https" and not (url.scheme == "http" and is_loopback(url.hostname or "")):
            raise ValueError("token_url must start with https://")
        return self


class Account(StrictModel):
    """No dump of it holds the password, so one is safe to show, and must not be saved back."""

    id: str = Field(max_length=100)
    """What a call's `account_id` names."""
    label: str = ""
    """A description, for people and agents."""
    email: str
    """The address, or `Name <address>`."""
    smtp_server: str = ""
    """The host that sends its mail."""
    smtp_port: int = Field(587, ge=1, le=65_535)
    """With `security: tls`, the default is 465."""
    security: Security = "starttls"
    """How SMTP is encrypted: `tls` on port 465. `none` exposes the password too."""
    imap_server: str = ""
    """The host from which its mail is read."""
    imap_port: int = Field(993, ge=1, le=65_535)
    """Without `imap_security: tls`, the default is 143."""
    imap_security: Security = "tls"
    """How IMAP is encrypted: `starttls` on port 143."""
    readers: Names = []
    """The profiles that may read its mail. With none, nobody does."""
    adds_authentication_results: bool = False
    """Trust a mail's topmost `Authentication-Results`. Only if the server always adds one."""
    ca_file: str = ""
    """The full path of a PEM file to trust instead of the system's authorities."""
    username: str = ""
    """The name to log in with, if that is not the address."""
    password: SecretStr = Field(SecretStr(""), exclude=True)
    """With no password, SMTP has no login. Nothing shows it again."""
    password_env: str = ""
    """An environment variable that holds the password. It wins over `password`."""
    oauth: OAuth | None = None
    """Logs in by XOAUTH2 instead of a password."""
    signature: str = ""
    """Added to each mail."""
    is_default: bool = False
    """Used by profiles that have no account of their own."""
    is_user_email: bool = False
    """What the recipient `user` stands for, except with `per_user`. It needs no server."""
    agent_default: str = ""
    """The profile whose default it is. No other sends from it, unless `is_default`."""

    @model_validator(mode="before")
    @classmethod
    def _empty_is_absent(cls, data: Any) -> Any:
        """Forms, and older settings files, leave an empty string in a field that is not used."""
        return {k: v for k, v in data.items() if v != ""} if isinstance(data, dict) else data

    @field_validator("email")
    @classmethod
    def _is_an_address(cls, text: str) -> str:
        Mailbox.parse(text)
        return text.strip()

    @field_validator("smtp_server", "imap_server")
    @classmethod
    def _is_a_host(cls, text: str) -> str:
        host = text.strip()
        if not host.isprintable() or host.count(":") == 1 or set(host) & set(" /@"):
            raise ValueError("Give the host alone, as mail.example.com, and its port apart")
        return host

    @field_validator("security", "imap_security", mode="before")
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return value.strip().lower() if isinstance(value, str) else value

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not (self.has_server or self.is_user_email):
            raise ValueError("Add smtp_server or imap_server, or mark it as is_user_email")
        if self.readers and not self.imap_server:
            raise ValueError("Add imap_server, from which its readers get the mail")
        if "imap_security" not in self.model_fields_set and self.imap_port == 143:
            self.imap_security = "starttls"
        elif "imap_port" not in self.model_fields_set and self.imap_security != "tls":
            self.imap_port = 143
        if "security" not in self.model_fields_set and self.smtp_port == 465:
            self.security = "tls"
        elif "smtp_port" not in self.model_fields_set and self.security == "tls":
            self.smtp_port = 465
        return self

    @computed_field  # type: ignore[prop-decorator]
    @property
    def has_password(self) -> bool:
        return bool(self.password or self.password_env)

    @property
    def mailbox(self) -> Mailbox:
        return Mailbox.parse(self.email)

    @property
    def has_server(self) -> bool:
        return bool(self.smtp_server or self.imap_server)

    @property
    def login_name(self) -> str:
        return self.username or self.mailbox.address

    def is_open_to(self, profile: str) -> bool:
        return self.is_default or self.agent_default in ("", profile)

    def sign(self, body: str) -> str:
        signature = self.signature.strip("\r\n").removeprefix("-- \n")
        return f"{body.rstrip()}\n\n-- \n{signature}" if signature.strip() else body


class EmailSettings(StrictModel):
    timeout: float = Field(30, gt=0, le=TIMEOUT // 2)
    """Seconds to wait for each answer of a server."""
    require_confirmation: bool = True
    """A mail is first previewed, and leaves when the agent confirms it."""
    accounts: list[Account] = []
    """The mailboxes that agents send from and read."""

    @field_validator("accounts")
    @classmethod
    def _ids_differ(cls, accounts: list[Account]) -> list[Account]:
        ids = [account.id for account in accounts]
        if twice := next((each for each in ids if ids.count(each) > 1), None):
            raise ValueError(f"Two accounts have the id '{twice}'. Give each its own")
        return accounts

    @property
    def user(self) -> Mailbox | None:
        return next((account.mailbox for account in self.accounts if account.is_user_email), None)

    def readable(self, profile: str) -> list[Account]:
        return [each for each in self._default_first(profile) if profile in each.readers]

    def senders(self, profile: str) -> list[Account]:
        return [a for a in self._default_first(profile) if a.smtp_server and a.is_open_to(profile)]

    def usable(self, profile: str) -> list[Account]:
        """The accounts that a profile may send from, and then those that it may only read."""
        senders = self.senders(profile)
        return senders + [each for each in self.readable(profile) if each not in senders]

    def _default_first(self, profile: str) -> list[Account]:
        return sorted(self.accounts, key=lambda a: (a.agent_default != profile, not a.is_default))

    def sender(self, profile: str, named: str | None = None) -> Account:
        usable = self.senders(profile)
        if chosen := next((each for each in usable if named in (None, each.id)), None):
            return chosen
        add = f"The operator adds accounts in the console, or in {WHERE}.accounts."
        if named is None:
            raise ToolError("UNAVAILABLE", f"'{profile}' has no mail account to send from. {add}")
        yours = f"Yours: {', '.join(each.id for each in usable)}." if usable else add
        if any(each.id == named and not each.is_open_to(profile) for each in self.accounts):
            raise ToolError("PERMISSION_DENIED", f"Account '{named}' is another agent's. {yours}")
        raise ToolError("NOT_FOUND", f"There is no account '{named[:80]}' to send from. {yours}")
