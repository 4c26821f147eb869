"""Which sandbox a setting means on this machine."""

import sys
from functools import cache
from typing import Literal

from toolcrib.core.errors import ToolError
from toolcrib.features.workspace.sandbox.base import Sandbox, Unconfined

SandboxName = Literal["auto", "bubblewrap", "landlock", "none"]


def choose(setting: SandboxName) -> Sandbox:
    """Raises ToolError. `auto` never means `none`."""
    faults = []
    for name in ("bubblewrap", "landlock") if setting == "auto" else (setting,):
        if isinstance(found := _try(name), Sandbox):
            return found
        faults.append(f"{name}: {found}.")
    raise ToolError(
        "UNAVAILABLE",
        f"bash has no sandbox. {' '.join(faults)} In config/settings.json, tool_config.bash.sandbox"
        ' is "auto", "bubblewrap", "landlock", or "none" to run commands unconfined.',
    )


def has_mounts(setting: SandboxName) -> bool:
    """Whether commands get mounts of their own, and so a /tmp."""
    return setting in ("auto", "bubblewrap") and isinstance(_try("bubblewrap"), Sandbox)


@cache
def _try(name: str) -> Sandbox | str:
    """The sandbox, or why there is none."""
    sandbox: Sandbox = Unconfined()
    if name != "none":
        if sys.platform != "linux":
            return "it needs Linux"
        try:
            import pyseccomp  # noqa: F401
        except RuntimeError:
            return "it needs libseccomp. Install the package libseccomp2"
        from toolcrib.features.workspace.sandbox.bubblewrap import Bubblewrap
        from toolcrib.features.workspace.sandbox.landlock import Landlock

        sandbox = Bubblewrap() if name == "bubblewrap" else Landlock()
    return sandbox.fault() or sandbox
