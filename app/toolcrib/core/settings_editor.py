"""Changing the settings file: what is saved is valid, and no secret is lost or shown."""

import asyncio
import copy
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from toolcrib.core.errors import RequestError, did_you_mean
from toolcrib.core.masking import mask, unmask
from toolcrib.core.settings import Document, SettingsFile
from toolcrib.features.email.settings import Account, EmailSettings
from toolcrib.toolkit.tool import explain

Data = dict[str, Any]
Sections = Mapping[tuple[str, ...], Any]
"""The model of each part of the file, by the keys that lead to it."""

_EMAIL = ("tool_config", "email")
# Here null says "none", which is not the default.
_NULLABLE = {"embedding_model"}


class SettingsEditor:
    def __init__(self, file: SettingsFile, sections: Sections) -> None:
        self._file = file
        self._sections = sections

    def shown(self) -> Data:
        shown: Data = mask(self._file.document(now=True).data)
        return shown

    def email(self) -> EmailSettings:
        return self._file.document(now=True).section(EmailSettings, *_EMAIL)

    def accounts(self, profile: str | None = None) -> list[Data]:
        accounts = self.email().accounts
        return [mask(a.model_dump()) for a in accounts if profile is None or a.is_open_to(profile)]

    async def patch(self, patch: Data) -> None:
        await self._save(lambda data: _merge(data, unmask(patch, data)))

    async def put_account(self, account_id: str, given: Data) -> None:
        """It keeps its password unless one is given, and any keys that we do not know."""
        fields = Account.model_fields
        if unknown := next((key for key in given if key not in (*fields, "has_password")), None):
            raise _invalid(f"An account has no '{unknown[:80]}'.{did_you_mean(unknown, fields)}")
        if str(given.get("id", account_id)) != account_id:
            raise _invalid("id: it differs from the id in the path. Leave it out.")

        def put(data: Data) -> None:
            accounts = _accounts(data)
            if (stored := _find(accounts, account_id)) is None:
                accounts.append(stored := {})
            kept = {k: v for k, v in stored.items() if k not in fields or k == "password"}
            new = {k: v for k, v in unmask(given, stored).items() if k in fields}
            stored.clear()
            whole = {"id": account_id, **new, **{k: v for k, v in kept.items() if k not in new}}
            stored.update({k: v for k, v in whole.items() if v not in (None, "")})
            account = _valid(Account, stored, "")
            for role in ("is_default", "is_user_email"):
                for other in accounts:
                    if other is not stored and getattr(account, role):
                        other.pop(role, None)

        await self._save(put)

    async def remove_account(self, account_id: str) -> None:
        def remove(data: Data) -> None:
            accounts = _accounts(data)
            if (stored := _find(accounts, account_id)) is None:
                raise no_account(account_id)
            accounts.remove(stored)

        await self._save(remove)

    async def _save(self, change: Callable[[Data], None]) -> None:
        def checked(draft: Document) -> None:
            before = copy.deepcopy(draft.data)
            change(draft.data)
            # Only what changed: a fault elsewhere must not stand in the way of a repair.
            for where, model in self._sections.items():
                if (part := _under(draft.data, where)) != _under(before, where):
                    _valid(model, {} if part is None else part, f"In {'.'.join(where)}, ")

        try:
            await asyncio.to_thread(self._file.update, checked)
        except OSError as error:
            message = f"Nothing was saved: {error.strerror}. Let the service write to config/."
            raise RequestError(503, "UNAVAILABLE", message, retry_after=2) from None


def no_account(account_id: str) -> RequestError:
    return RequestError(404, "NOT_FOUND", f"There is no email account '{account_id[:80]}'.")


def _merge(data: Data, patch: Data) -> None:
    """JSON Merge Patch (RFC 7396)."""
    for key, value in patch.items():
        if isinstance(value, dict):
            if not isinstance(data.get(key), dict):
                data[key] = {}
            _merge(data[key], value)
        elif value is not None or key in _NULLABLE:
            data[key] = value
        elif data.get(key) is not None:
            del data[key]


def _under(data: Any, where: tuple[str, ...]) -> Any:
    for key in where:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def _accounts(data: Data) -> list[Data]:
    _merge(data, {"tool_config": {"email": {}}})
    email = _under(data, _EMAIL)
    accounts: list[Data] = _valid(list[Data], email.get("accounts") or [], "In the accounts, ")
    email["accounts"] = accounts
    return accounts


def _find(accounts: list[Data], account_id: str) -> Data | None:
    return next((each for each in accounts if str(each.get("id")) == account_id), None)


def _valid(model: Any, value: Any, place: str) -> Any:
    try:
        return TypeAdapter(model).validate_python(value)
    except ValidationError as error:
        raise _invalid(place + explain(error)) from None


def _invalid(message: str) -> RequestError:
    return RequestError(422, "INVALID_ARGUMENTS", message)
