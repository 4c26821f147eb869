"""The variables that a command starts with. None comes from the service's own."""

import os
import sys

from toolcrib.sandbox.base import PATH
from toolcrib.sandbox.launch import PROXY
from toolcrib.sandbox.proxy import parse_entry

_ALWAYS = {"LANG": "C.UTF-8", "PAGER": "cat", "GIT_PAGER": "cat", "PYTHONUNBUFFERED": "1"}
# Nobody is there to edit, or to type a password.
_UNATTENDED = {"TERM": "dumb", "EDITOR": "true", "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0"}
_TERMINAL = {"TERM": "xterm", "PYTHON_BASIC_REPL": "1"}


def environment(
    sandbox: str, home: str, tmp: str, hosts: list[str], tty: bool, own: dict[str, str]
) -> dict[str, str]:
    """`hosts` are those that the proxy serves, if there is one. `own` variables win."""
    # Other systems have no standard place for programs, and no sandbox to limit them to it.
    path = PATH if sys.platform == "linux" else os.environ.get("PATH", PATH)
    env = {"PATH": path, "HOME": home, "TMPDIR": tmp, "TMP": tmp, "TEMP": tmp}
    env |= _ALWAYS | (_TERMINAL if tty else _UNATTENDED)
    # Java reads none of the usual variables. Under bubblewrap, mounts put it right.
    java = {"java.io.tmpdir": tmp, "user.home": home} if sandbox == "landlock" else {}
    if hosts:
        for scheme in ("http", "https"):
            names = [f"{scheme}_proxy", f"{scheme.upper()}_PROXY"]
            env |= dict.fromkeys(names, f"http://{PROXY[0]}:{PROXY[1]}")
            java |= {f"{scheme}.proxyHost": PROXY[0], f"{scheme}.proxyPort": str(PROXY[1])}
        env["NODE_USE_ENV_PROXY"] = "1"
        if sandbox == "bubblewrap" and not _lists_loopback(hosts):
            env |= dict.fromkeys(["no_proxy", "NO_PROXY"], "localhost,127.0.0.1,::1")
        else:
            java["http.nonProxyHosts"] = ""
    if java:
        env["JAVA_TOOL_OPTIONS"] = " ".join(f'-D{name}="{value}"' for name, value in java.items())
    env |= own
    return env | {"PATH": env["PATH"].replace("${PATH}", path).replace("$PATH", path)}


def _lists_loopback(entries: list[str]) -> bool:
    hosts = (host for host, _ in filter(None, map(parse_entry, entries)))
    return any(host.endswith("localhost") or host.startswith(("127.", "::1")) for host in hosts)
