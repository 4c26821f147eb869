"""The interface of a sandbox, the parts of the system that it shows, and the choice of one."""

import os
import shutil
import stat
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, Literal

from toolcrib.core.errors import ToolError
from toolcrib.sandbox.grants import Access, Grants
from toolcrib.sandbox.launch import Confinement

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store"]
SYSTEM += ["/sys/devices/system/cpu", "/etc/resolv.conf"]

Network = Literal["none", "proxy", "all"]
SandboxName = Literal["auto", "bubblewrap", "landlock", "none"]


@dataclass(frozen=True)
class SandboxSpec:
    """What one command may reach."""

    grants: Grants
    links: list[str]
    cwd: str
    tmp: str | None
    env: dict[str, str]
    aliases: dict[str, set[str]]
    """The folders such as /tmp that stand for `tmp`, each with the names that stay the host's."""
    network: Network = "none"
    unix_sockets: bool = False
    tty: bool = False
    per_user: bool = False


class Sandbox:
    name: ClassVar[str]

    def fault(self) -> str | None:
        """Why it cannot work on this machine, and the fix."""
        return None

    def confine(self, spec: SandboxSpec) -> Confinement:
        raise NotImplementedError

    def withheld(self, grants: Grants) -> dict[str, str]:
        """The granted folders that it cannot give to commands, each with a protected path in it."""
        return {}

    def why_no_proxy(self) -> str | None:
        """Why it cannot keep commands to a list of hosts."""
        return None

    def gaps(self) -> list[str]:
        """Warnings for `doctor`: the protections that this machine lacks."""
        return []


class Unconfined(Sandbox):
    name = "none"

    def fault(self) -> str | None:
        return None if shutil.which("bash") else "bash is not on the PATH. Install it"

    def confine(self, spec: SandboxSpec) -> Confinement:
        # Windows programs do not start without SYSTEMROOT.
        needed = {name: value for name, value in os.environ.items() if name == "SYSTEMROOT"}
        return Confinement([find_bash()], needed | spec.env)

    def why_no_proxy(self) -> str | None:
        return 'with "sandbox": "none", nothing holds commands to a list'

    def gaps(self) -> list[str]:
        return ["Commands can read and change all that the service can, its keys included."]


@cache
def find_bash() -> str:
    return shutil.which("bash", path=PATH) or shutil.which("bash") or "bash"


def with_system(grants: Grants) -> Grants:
    """The grants, and read access to the installed programs and their settings."""
    system, secrets = _system()
    merged = Grants({path: Access.READ for path in system if not grants.at(path)} | grants)
    merged.update({path: Access.NONE for path in secrets if not grants.at(path)})
    return merged


def private_in(top: str) -> Iterator[str]:
    """What the service may read there though other users may not, such as /etc/shadow for root."""
    for folder, folders, files in os.walk(top):
        for name in [*folders, *files]:
            path = f"{folder}/{name}"
            if os.access(path, os.R_OK) and not os.lstat(path).st_mode & stat.S_IROTH:
                folders[:] = [each for each in folders if each != name]
                if os.listdir(path) if os.path.isdir(path) else os.path.getsize(path):
                    yield path  # Each costs every command a mount, so the empty ones stay.


@cache
def _system() -> tuple[list[str], list[str]]:
    present = [os.path.realpath(path) for path in SYSTEM if os.path.exists(path)]
    return present, list(private_in("/etc"))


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
        from toolcrib.sandbox.bubblewrap import Bubblewrap
        from toolcrib.sandbox.landlock import Landlock

        sandbox = Bubblewrap() if name == "bubblewrap" else Landlock()
    return sandbox.fault() or sandbox
