"""Changing the settings file: what is saved is valid, and no secret is lost or shown."""

import asyncio
import copy
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from toolcrib.core.errors import RequestError, explain
from toolcrib.core.masking import mask, unmask
from toolcrib.core.settings import Document, SettingsFile

Data = dict[str, Any]
Sections = Mapping[tuple[str, ...], Any]
"""The model of each part of the file, by the keys that lead to it."""

# For these keys null is a value, and does not remove the key.
_NULLABLE = {"embedding_model"}


class SettingsEditor:
    def __init__(self, file: SettingsFile, sections: Sections) -> None:
        self._file = file
        self._sections = sections

    def shown(self) -> Data:
        shown: Data = mask(self._file.document(now=True).data)
        return shown

    async def patch(self, patch: Data) -> None:
        await self.save(lambda data: merge(data, unmask(patch, data)))

    async def save(self, change: Callable[[Data], None]) -> None:
        def checked(draft: Document) -> None:
            before = copy.deepcopy(draft.data)
            change(draft.data)
            # Only what changed: a fault elsewhere must not stand in the way of a repair.
            for where, model in self._sections.items():
                if (part := under(draft.data, where)) != under(before, where):
                    valid(model, {} if part is None else part, f"In {'.'.join(where)}, ")

        try:
            await asyncio.to_thread(self._file.update, checked)
        except OSError as error:
            message = f"Nothing was saved: {error.strerror}. Let the service write to config/."
            raise RequestError(503, "UNAVAILABLE", message, retry_after=2) from None


def merge(data: Data, patch: Data) -> None:
    """JSON Merge Patch (RFC 7396)."""
    for key, value in patch.items():
        if isinstance(value, dict):
            if not isinstance(data.get(key), dict):
                data[key] = {}
            merge(data[key], value)
        elif value is not None or key in _NULLABLE:
            data[key] = value
        elif data.get(key) is not None:
            del data[key]


def under(data: Any, where: tuple[str, ...]) -> Any:
    for key in where:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def valid(model: Any, value: Any, place: str) -> Any:
    try:
        return TypeAdapter(model).validate_python(value)
    except ValidationError as error:
        raise invalid(place + explain(error)) from None


def invalid(message: str) -> RequestError:
    return RequestError(422, "INVALID_ARGUMENTS", message)
