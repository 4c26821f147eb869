"""The variables that a command starts with. None comes from the service's own."""

import os
import sys

from toolcrib.core.errors import ToolError
from toolcrib.core.profile import Profile
from toolcrib.features.workspace.workspace import Workspace
from toolcrib.sandbox.base import PATH, Network
from toolcrib.sandbox.launch import PROXY
from toolcrib.sandbox.proxy import parse_entry

_ALWAYS = {"LANG": "C.UTF-8", "PAGER": "cat", "GIT_PAGER": "cat", "PYTHONUNBUFFERED": "1"}
# Nobody is there to edit, or to type a password.
_UNATTENDED = {"TERM": "dumb", "EDITOR": "true", "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0"}
_TERMINAL = {"TERM": "xterm", "PYTHON_BASIC_REPL": "1"}


def environment(
    profile: Profile, workspace: Workspace, sandbox: str, network: Network, tty: bool
) -> dict[str, str]:
    # Other systems have no standard place for programs, and no sandbox to limit them to it.
    path = PATH if sys.platform == "linux" else os.environ.get("PATH", PATH)
    env = {"PATH": path, "HOME": workspace.home, "USER": profile.id}
    env |= dict.fromkeys(["TMPDIR", "TMP", "TEMP"], workspace.tmp)
    env |= _ALWAYS | (_TERMINAL if tty else _UNATTENDED)
    # Java reads none of the usual variables. Under bubblewrap, mounts put it right.
    java = {"java.io.tmpdir": workspace.tmp, "user.home": workspace.home}
    java = java if sandbox == "landlock" else {}
    if network == "proxy":
        for scheme in ("http", "https"):
            names = [f"{scheme}_proxy", f"{scheme.upper()}_PROXY"]
            env |= dict.fromkeys(names, f"http://{PROXY[0]}:{PROXY[1]}")
            java |= {f"{scheme}.proxyHost": PROXY[0], f"{scheme}.proxyPort": str(PROXY[1])}
        env["NODE_USE_ENV_PROXY"] = "1"
        if sandbox == "bubblewrap" and not _lists_loopback(profile):
            env |= dict.fromkeys(["no_proxy", "NO_PROXY"], "localhost,127.0.0.1,::1")
        else:
            java["http.nonProxyHosts"] = ""
    if java:
        env["JAVA_TOOL_OPTIONS"] = " ".join(f'-D{name}="{value}"' for name, value in java.items())
    env |= profile.workspace.env
    if any("\0" in name + value or "=" in name or not name for name, value in env.items()):
        fix = f"Fix workspace.env in profiles/{profile.id}.yaml"
        raise ToolError("UNAVAILABLE", f"{fix}: no name holds '=', and nothing a NUL.")
    return env | {"PATH": env["PATH"].replace("${PATH}", path).replace("$PATH", path)}


def listed_hosts(profile: Profile) -> list[str]:
    network = profile.workspace.network
    return network if isinstance(network, list) else []


def _lists_loopback(profile: Profile) -> bool:
    hosts = (host for host, _ in filter(None, map(parse_entry, listed_hosts(profile))))
    return any(host.endswith("localhost") or host.startswith(("127.", "::1")) for host in hosts)
