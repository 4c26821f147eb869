"""What an action returns: a value for the model, and files beside it."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class File:
    """Return one from a tool: alone, or in a list or a dict with other values."""

    data: bytes = field(repr=False)
    media_type: str = "application/octet-stream"
    name: str = "file"

    def __post_init__(self) -> None:
        if not isinstance(self.data, bytes | bytearray):
            raise TypeError(f"A File's data must be bytes, not {type(self.data).__name__}.")
        if not isinstance(self.name, str):
            raise TypeError(f"A File's name must be text, not {type(self.name).__name__}.")

    def reference(self) -> dict[str, Any]:
        """What stands for the file in a result and in the log."""
        return {"file": self.name, "media_type": self.media_type, "bytes": len(self.data)}

    def as_json(self) -> dict[str, str]:
        data = b64encode(self.data).decode()
        return {"name": self.name, "media_type": self.media_type, "data": data}


@dataclass(frozen=True)
class Result:
    value: Any
    files: Sequence[File] = ()
    structured: Any = None
    """A mounted server's result in MCP's own form, less its files' bytes."""

    @classmethod
    def of(cls, returned: Any) -> "Result":
        """Take the files out of what an action returned, and leave a reference to each."""
        if isinstance(returned, Result):
            return returned
        files: list[File] = []
        value = _without_files(returned, files)
        return cls(value if files else returned, files)


def _without_files(value: Any, files: list[File]) -> Any:
    if isinstance(value, File):
        files.append(value)
        return value.reference()
    if isinstance(value, dict):
        return {key: _without_files(item, files) for key, item in value.items()}
    return [_without_files(it, files) for it in value] if isinstance(value, list | tuple) else value
