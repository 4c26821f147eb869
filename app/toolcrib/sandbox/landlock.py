"""Landlock: rules on paths that need no privilege, so they work inside an ordinary container."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from toolcrib.sandbox import kernel
from toolcrib.sandbox.base import Sandbox, SandboxSpec, with_system
from toolcrib.sandbox.grants import Access, Grants, lineage
from toolcrib.sandbox.launch import Launch, Ruleset
from toolcrib.sandbox.seccomp import SUPERVISED, seccomp_filter

_RIGHTS = {
    Access.READ: kernel.EXECUTE | kernel.READ_FILE | kernel.READ_DIR,
    Access.WRITE: ~(kernel.MAKE_CHAR | kernel.MAKE_BLOCK | kernel.IOCTL_DEV),
}
_ALWAYS = {f"/dev/{name}": kernel.DEVICE for name in ("null", "zero", "full", "random", "urandom")}
# Never all of /proc: it shows the service's command line, and more.
_ALWAYS |= {f"/proc/{name}": kernel.READ_FILE for name in ("cpuinfo", "meminfo", "stat", "loadavg")}


class Landlock(Sandbox):
    name = "landlock"

    def __init__(self) -> None:
        self.version = kernel.landlock_version()
        self.supervises = _can_supervise()

    def fault(self) -> str | None:
        return None if self.version else "this kernel lacks it. It needs Linux 5.13, and not gVisor"

    def confine(self, launch: Launch, spec: SandboxSpec, *, unix_sockets: bool) -> Launch:
        withheld = self.withheld(spec.grants)
        grants = with_system(Grants({p: a for p, a in spec.grants.items() if p not in withheld}))
        rules = {
            part: _RIGHTS[access]
            for path, access in grants.items()
            if access
            for part in _around(path, grants.exceptions(path))
        }
        seccomp = seccomp_filter(
            network=self.route(spec.network),
            # Any program's socket might lead out: the system's resolver has one.
            unix=unix_sockets and not launch.proxied,
            namespaced=False,
            truncate=self.version >= kernel.TRUNCATE_SINCE,
            chmod=not self.supervises,
            watch=not spec.per_user,
            idle_listeners=spec.browser and launch.proxied,
        )
        rules |= {"/proc": kernel.READ_DIR} if spec.browser else {}
        ruleset = Ruleset(rules | _ALWAYS, seccomp, SUPERVISED if self.supervises else {})
        return launch._replace(landlock=ruleset)

    def withheld(self, grants: Grants) -> dict[str, str]:
        # Rules only add up, so nothing inside a granted folder can be taken out again.
        return {
            path: f"Landlock cannot protect {min(inside)} inside {path}, so bash does not get"
            f" {path}. Move one out of the other, or use bubblewrap."
            for path in grants
            if (inside := grants.exceptions(path))
        }

    def why_no_proxy(self) -> str | None:
        return None if self.supervises else "this machine lets no keeper supervise its command"

    def gaps(self) -> list[str]:
        closed = {
            "Commands can signal the service. Use bubblewrap, or Linux 6.12 or later.": (
                self.version >= kernel.SCOPES_SINCE
            ),
            "Commands can chmod the service's files. Use bubblewrap.": self.supervises,
        }
        return [gap for gap, is_closed in closed.items() if not is_closed]


def _can_supervise() -> bool:
    """A keeper must read its command's memory, and a container may have taken the one listener."""
    with suppress(OSError):
        if int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text()) > 1:
            return False
    program = seccomp_filter(network="none", unix=False, namespaced=False, chmod=False)
    # A filter binds only its own thread, and goes with it.
    with ThreadPoolExecutor(1) as thread, suppress(OSError, KeyError):
        os.close(thread.submit(kernel.install_filter, program, listen=True).result())
        return True
    return False


def _around(top: str, holes: list[str]) -> Iterator[str]:
    """A system folder as the largest parts that hold none of the holes."""
    split, ahead = {above for hole in holes for above in lineage(hole)}, [top]
    while ahead:
        if (path := ahead.pop()) not in split:
            yield path
        elif path not in holes:
            with suppress(OSError), os.scandir(path) as children:
                ahead += [child.path for child in children if not child.is_symlink()]
