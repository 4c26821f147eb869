"""What a command may reach, the choice of a sandbox, and the launch that is made of both."""

import os
import shutil
import stat
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import ClassVar, Literal

from pydantic import Field

from toolcrib.core.config import StrictModel
from toolcrib.core.errors import ToolError
from toolcrib.core.profile import Network
from toolcrib.sandbox.grants import Access, Grants, lineage
from toolcrib.sandbox.launch import PROXY, Launch
from toolcrib.sandbox.proxy import lists_loopback

MB = 1024 * 1024
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store"]
SYSTEM += ["/sys/devices/system/cpu", "/etc/resolv.conf"]

_ALWAYS = {"LANG": "C.UTF-8", "PAGER": "cat", "GIT_PAGER": "cat", "PYTHONUNBUFFERED": "1"}
# Nobody is there to edit, or to type a password.
_UNATTENDED = {"TERM": "dumb", "EDITOR": "true", "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0"}
_TERMINAL = {"TERM": "xterm", "PYTHON_BASIC_REPL": "1"}

Route = Literal["none", "proxy", "all"]
SandboxName = Literal["auto", "bubblewrap", "landlock", "none"]


class BashSettings(StrictModel):
    sandbox: SandboxName = "auto"
    """`auto` takes bubblewrap or else Landlock, and never `none`, which runs unconfined."""
    unix_sockets: bool = False
    """Lets commands open Unix sockets, and so reach local services that listen on one."""
    max_jobs: int = Field(8, ge=1)
    """Background jobs that each owner may run at once."""
    max_processes: int = Field(1024, ge=1, le=10**7)
    """Processes and threads for a command."""
    max_memory_mb: int = Field(8192, ge=16, le=10**9)
    """Data memory of each process. Linux only."""
    max_file_mb: int = Field(4096, ge=1, le=10**9)
    """Size of each file that a command writes, or that is uploaded or downloaded."""
    max_stored_mb: int | None = Field(None, ge=1, le=10**9)
    """What an owner may keep in its workspace, HOME and TMPDIR. With `per_user`, unset is 10240."""


@dataclass(frozen=True)
class SandboxSpec:
    """What one command may reach. All paths are real ones."""

    grants: Grants
    cwd: str
    home: str = ""
    tmp: str = ""
    network: Network = False
    env: dict[str, str] = field(default_factory=dict)
    """These win over the standard variables. None comes from the service's own."""
    links: list[str] = field(default_factory=list)
    """The symlinks on the way to the granted folders."""
    aliases: dict[str, set[str]] = field(default_factory=dict)
    """The folders such as /tmp that stand for `tmp`, each with the names that stay the host's."""
    tty: bool = False
    per_user: bool = False
    browser: bool = False
    """Whether it may start Chromium, which must listen on a Unix socket, and list /proc."""
    private_hosts: Sequence[str] = ()
    """The address guard's exceptions, which a `public` network reaches too."""


class Sandbox:
    """A way to confine commands. Where it cannot work, making one raises OSError with the fix."""

    name: ClassVar[str]
    why_no_proxy: str | None = None
    """Why it cannot keep commands to a list of hosts."""
    gaps: Sequence[str] = ()
    """Warnings for `doctor`: the protections that this machine lacks."""

    def confine(self, launch: Launch, spec: SandboxSpec, *, unix_sockets: bool) -> Launch:
        """Turn the launch of a plain bash into one that is held to the spec."""
        raise NotImplementedError

    def route(self, network: Network) -> Route:
        """How it gives this network. Where it cannot hold a command to the proxy, it gives none."""
        if network is True:
            return "all"
        return "proxy" if network and not self.why_no_proxy else "none"

    def withheld(self, grants: Grants) -> dict[str, str]:
        """The granted folders that it cannot give to commands, each with the reason."""
        return {}


class Unconfined(Sandbox):
    name = "none"
    why_no_proxy = 'with "sandbox": "none", nothing holds commands to a list'
    gaps = ("Commands can read and change all that the service can, its keys included.",)

    def __init__(self) -> None:
        if not find_program("bash"):
            raise OSError("bash is not on the PATH. Install it")

    def confine(self, launch: Launch, spec: SandboxSpec, *, unix_sockets: bool) -> Launch:
        # Windows programs do not start without SYSTEMROOT.
        needed = {name: value for name, value in os.environ.items() if name == "SYSTEMROOT"}
        return launch._replace(env=needed | launch.env)


def prepare(command: str, spec: SandboxSpec, settings: BashSettings) -> Launch:
    """The launch of a bash command in the sandbox, for a `Launcher`. Blocks; raises ToolError."""
    sandbox = choose(settings.sandbox)
    grant = next((folder for folder in lineage(spec.cwd) if folder in spec.grants), "")
    if why := sandbox.withheld(spec.grants).get(grant):
        raise ToolError("UNAVAILABLE", why)
    launch = Launch(
        command,
        spec.cwd,
        [find_program("bash") or "bash"],
        _environment(sandbox, spec),
        processes=settings.max_processes,
        memory_bytes=settings.max_memory_mb * MB,
        file_bytes=settings.max_file_mb * MB,
        proxied=sandbox.route(spec.network) == "proxy",
        tty=spec.tty,
    )
    return sandbox.confine(launch, spec, unix_sockets=settings.unix_sockets)


def _environment(sandbox: Sandbox, spec: SandboxSpec) -> dict[str, str]:
    # Other systems have no standard place for programs, and no sandbox to limit them to it.
    path = PATH if sys.platform == "linux" else os.environ.get("PATH", PATH)
    env = {"PATH": path} | _ALWAYS | (_TERMINAL if spec.tty else _UNATTENDED)
    # Java reads none of the usual variables. Under bubblewrap, mounts put its folders right.
    java: dict[str, str] = {}
    if spec.home and spec.tmp:
        env |= {"HOME": spec.home} | dict.fromkeys(["TMPDIR", "TMP", "TEMP"], spec.tmp)
        if sandbox.name == "landlock":
            java |= {"java.io.tmpdir": spec.tmp, "user.home": spec.home}
    if sandbox.route(spec.network) == "proxy":
        for scheme in ("http", "https"):
            names = [f"{scheme}_proxy", f"{scheme.upper()}_PROXY"]
            env |= dict.fromkeys(names, f"http://{PROXY[0]}:{PROXY[1]}")
            java |= {f"{scheme}.proxyHost": PROXY[0], f"{scheme}.proxyPort": str(PROXY[1])}
        env["NODE_USE_ENV_PROXY"] = "1"
        hosts = spec.network if isinstance(spec.network, list) else spec.private_hosts
        if sandbox.name == "bubblewrap" and not lists_loopback(hosts):
            env |= dict.fromkeys(["no_proxy", "NO_PROXY"], "localhost,127.0.0.1,::1")
        else:
            java["http.nonProxyHosts"] = ""
    if java:
        env["JAVA_TOOL_OPTIONS"] = " ".join(f'-D{name}="{value}"' for name, value in java.items())
    env |= spec.env
    if any("\0" in name + value or "=" in name or not name for name, value in env.items()):
        raise ToolError("UNAVAILABLE", "Fix `env`: no name may hold '=', and nothing a NUL.")
    return env | {"PATH": env["PATH"].replace("${PATH}", path).replace("$PATH", path)}


def find_program(name: str) -> str | None:
    """Its path: the system's own, or else one on the service's PATH."""
    return shutil.which(name, path=PATH) or shutil.which(name)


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


def tmp_aliases(setting: SandboxName, grants: Grants, also: list[str]) -> dict[str, set[str]]:
    """`SandboxSpec.aliases`, for these grants and further paths. Only bubblewrap can mount so."""
    if setting not in ("auto", "bubblewrap") or not isinstance(_try("bubblewrap"), Sandbox):
        return {}
    paths = [*(path for path in grants if grants[path]), *also]
    return {
        folder: {p[len(folder) :].split("/")[1] for p in paths if p.startswith(f"{folder}/")}
        for folder in ("/tmp", "/var/tmp")
        if not grants.at(folder) and not os.path.islink(folder)
    }


@cache
def _try(name: str) -> Sandbox | str:
    """The sandbox, or why there is none."""
    try:
        if name == "none":
            return Unconfined()
        if sys.platform != "linux":
            return "it needs Linux"
        from toolcrib.sandbox.linux import Bubblewrap, Landlock

        return Bubblewrap() if name == "bubblewrap" else Landlock()
    except RuntimeError:  # From pyseccomp.
        return "it needs libseccomp. Install the package libseccomp2"
    except OSError as error:
        return str(error)
