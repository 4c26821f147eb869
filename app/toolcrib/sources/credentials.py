"""What a mount is sent for one caller: its headers and variables, with that user's credentials."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from toolcrib.auth.settings import public_url
from toolcrib.auth.vault import Vault
from toolcrib.core.background import import_late
from toolcrib.core.caller import Caller
from toolcrib.core.errors import NEEDS_LOGIN, ToolError
from toolcrib.core.placeholders import fill_for_mount
from toolcrib.core.secrets import Secrets
from toolcrib.core.settings import SettingsFile
from toolcrib.sources.settings import MountSettings, ServerSettings


@dataclass(frozen=True, repr=False)
class Access:
    """A mount's `headers` and `env`, filled. Never fill them again."""

    settings: MountSettings
    headers: dict[str, str]
    env: dict[str, str]
    secrets: dict[str, str] = field(default_factory=dict)
    """The user's, by name."""
    token: str | None = None
    """That of the user's login, or of the exchange. It is in `headers`, and changes over time."""
    is_renewed: bool = False

    def without_secrets(self, value: Any) -> Any:
        """A JSON value without the user's secrets and the mount's."""
        return self.settings.without_secrets(self._own.blank(value))

    def without_values(self, text: str) -> str:
        return self.settings.without_values(self._own.blank(text))

    @cached_property
    def _own(self) -> Secrets:
        values = [*self.secrets.values(), self.token or ""]
        return Secrets([*values, *(value.removeprefix("Bearer ") for value in values)])


class Credentials:
    def __init__(self, vault: Vault, settings: SettingsFile) -> None:
        self.vault = vault
        self._settings = settings

    async def of(
        self,
        name: str,
        settings: MountSettings,
        caller: Caller | None,
        refused: Access | None = None,
    ) -> Access:
        """What to send to this mount for a call. Raises ToolError, such as NEEDS_LOGIN.

        With no caller, it has only the values that need none. If the mount answers 401 to an
        access with a `token`, pass that as `refused`, and send again: it is renewed once.
        """
        secrets, token = {}, None
        if caller and (settings.secret_names or settings.has_users_token):
            if caller.user is None:
                message = f"'{name}' takes each user's own login. Name one in Toolcrib-User."
                raise ToolError(NEEDS_LOGIN, message, mount=name)
            secrets = await self._secrets(name, settings, caller.profile, caller.user)
            if settings.has_users_token:
                login = await import_late("toolcrib.sources.login")
                token = await login.token_for(self, name, settings, caller, refused)
        headers = fill_for_mount(settings.headers, caller, secrets)
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        env = settings.env if isinstance(settings, ServerSettings) else {}
        env = fill_for_mount(env, caller, secrets)
        return Access(settings, headers, env, secrets, token, is_renewed=refused is not None)

    def login_page(self, name: str) -> str:
        """Where a user logs in to the mount. It is the same for all, so it gives nothing away."""
        if url := public_url(self._settings):
            return f"{url}/logins/{name}"
        problem = f"Users cannot log in to '{name}' until the settings have a public_url."
        raise ToolError("UNAVAILABLE", problem, retryable=True)

    async def _secrets(
        self, name: str, settings: MountSettings, profile: str, user: str
    ) -> dict[str, str]:
        found = {}
        for secret in settings.secret_names:
            value = await self.vault.secret(user, secret)
            if value is None or (settings.headers and not _fits_a_header(value)):
                why = "is not stored" if value is None else "must be ASCII, with no space around it"
                message = (
                    f"'{name}' needs this user's secret {secret}, which {why}. The user sets it in "
                    f"their application, or with PUT /profiles/{profile}/secrets/{secret}, "
                    "and must not give it to you. Then call again."
                )
                raise ToolError(NEEDS_LOGIN, message, mount=name, secret=secret)
            found[secret] = value
        return found


def _fits_a_header(value: str) -> bool:
    return value.isascii() and value == value.strip()
