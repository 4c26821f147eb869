"""Changing the mail accounts in the settings file."""

from toolcrib.core.errors import RequestError, did_you_mean
from toolcrib.core.settings_editor import (
    Data,
    SettingsEditor,
    invalid,
    mask,
    merge,
    under,
    unmask,
    valid,
)
from toolcrib.features.email.settings import Account, EmailSettings

_EMAIL = ("tool_config", "email")
_SECRET = ("password", "oauth")


class AccountEditor(SettingsEditor):
    def email(self) -> EmailSettings:
        return self._file.document(now=True).section(EmailSettings, *_EMAIL)

    def accounts(self, profile: str | None = None) -> list[Data]:
        accounts = self.email().accounts
        return [mask(a.model_dump()) for a in accounts if profile is None or a.is_open_to(profile)]

    async def put_account(self, account_id: str, given: Data) -> None:
        """It keeps its password and oauth unless they are given, and keys that we do not know."""
        fields = Account.model_fields
        if unknown := next((key for key in given if key not in (*fields, "has_password")), None):
            raise invalid(f"An account has no '{unknown[:80]}'.{did_you_mean(unknown, fields)}")
        if str(given.get("id", account_id)) != account_id:
            raise invalid("id: it differs from the id in the path. Leave it out.")

        def put(data: Data) -> None:
            accounts = _accounts(data)
            if (stored := _find(accounts, account_id)) is None:
                accounts.append(stored := {})
            kept = {k: v for k, v in stored.items() if k not in fields or k in _SECRET}
            new = {k: v for k, v in unmask(given, stored).items() if k in fields}
            stored.clear()
            whole = {"id": account_id, **new, **{k: v for k, v in kept.items() if k not in new}}
            stored.update({k: v for k, v in whole.items() if v not in (None, "")})
            account = valid(Account, stored, "")
            for role in ("is_default", "is_user_email"):
                for other in accounts:
                    if other is not stored and getattr(account, role):
                        other.pop(role, None)

        await self.save(put)

    async def remove_account(self, account_id: str) -> None:
        def remove(data: Data) -> None:
            accounts = _accounts(data)
            if (stored := _find(accounts, account_id)) is None:
                raise no_account(account_id)
            accounts.remove(stored)

        await self.save(remove)


def no_account(account_id: str) -> RequestError:
    return RequestError(404, "NOT_FOUND", f"There is no email account '{account_id[:80]}'.")


def _accounts(data: Data) -> list[Data]:
    merge(data, {"tool_config": {"email": {}}})
    email = under(data, _EMAIL)
    accounts: list[Data] = valid(list[Data], email.get("accounts") or [], "In the accounts, ")
    email["accounts"] = accounts
    return accounts


def _find(accounts: list[Data], account_id: str) -> Data | None:
    return next((each for each in accounts if str(each.get("id")) == account_id), None)
