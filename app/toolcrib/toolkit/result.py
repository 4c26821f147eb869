"""What an action returns: a value for the model, and files beside it."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class File:
    """Return one from a tool, alone or in a list with other values."""

    data: bytes = field(repr=False)
    media_type: str = "application/octet-stream"
    name: str = "file"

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
    """What an MCP client gets as `structuredContent`."""

    @classmethod
    def of(cls, returned: Any) -> "Result":
        """Take the files out of what an action returned, and leave a reference to each."""
        if isinstance(returned, Result):
            return returned
        if isinstance(returned, File):
            return cls(returned.reference(), [returned])
        if isinstance(returned, list | tuple):
            value = [item.reference() if isinstance(item, File) else item for item in returned]
            return cls(value, [item for item in returned if isinstance(item, File)])
        return cls(returned)
