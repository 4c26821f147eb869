"""A started server's program: its folders, its sandbox, and what it was not granted."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from toolcrib.core.caller import Owner, user_folder
from toolcrib.core.errors import ToolcribError, ToolError
from toolcrib.core.home import NOT_EXPORTED, Home
from toolcrib.db.rows import digest
from toolcrib.net.addresses import AddressGuard
from toolcrib.sandbox.base import BashSettings, SandboxSpec, choose, prepare, with_system
from toolcrib.sandbox.grants import Access, lineage, trace, within
from toolcrib.sandbox.launch import Launch
from toolcrib.sandbox.launcher import Launcher
from toolcrib.sandbox.proxy import Proxy
from toolcrib.sources.settings import MOUNTED_BY, SandboxSettings, ServerSettings

_PATH = re.compile(r"(?<![\w.~:/])(?:file://)?(/[^\s'\"`:,;()<>]+)")
_DENIED = re.compile(r"EACCES|EROFS|permission denied|read-only file system", re.IGNORECASE)
_MISSING = re.compile(r"ENOENT|no such file|not exist", re.IGNORECASE)
_OFFLINE = re.compile(
    r"ECONNREFUSED|ENETUNREACH|ENOTFOUND|EAI_AGAIN|EPERM|fetch failed|connection (refused|attempt)"
    r"|unreachable|name resolution|resolve host|name or service|not permitted",
    re.IGNORECASE,
)


class PathPolicy(Protocol):
    """The rules for bash's folders, which keep the service's and other owners' files hidden."""

    settings: Callable[[], BashSettings]

    def for_program(
        self, home: str, tmp: str, user: str | None, read: list[str], write: list[str]
    ) -> SandboxSpec:
        """Raises ValueError if a grant cannot be given."""


@dataclass
class Programs:
    """What all started servers use."""

    home: Home
    paths: PathPolicy
    guard: Callable[[], AddressGuard]
    launcher: Launcher = field(default_factory=Launcher)


class Folder:
    """An instance's HOME and TMPDIR. A user's lie where export and erasure look."""

    def __init__(self, home: Home, mount: str, owner: Owner | None) -> None:
        self._spaces = Path(os.path.realpath(home.workspaces))
        self.path = self._spaces / ".servers" / mount / (owner.profile if owner else ".shared")
        if owner and owner.user is not None:
            self.path = self._spaces / ".users" / user_folder(owner.user) / owner.profile
            self.path /= f"servers/{mount}"
        self.home, self.tmp = self.path / "home", self.path / "tmp"
        self._made: tuple[int, int] | None = None

    def make(self) -> None:
        self._spaces.mkdir(0o700, exist_ok=True)
        for folder in (self.home, self.tmp):
            folder.mkdir(parents=True, exist_ok=True)
        (self.path / ".made").open("a").close()
        self._made = self._mark()

    def was_erased(self) -> bool:
        """By any worker, and also if the same id has come back since."""
        return self._made is not None and self._mark() != self._made

    def clear_if_erased(self) -> None:
        """A program may write its state once more as it ends."""
        if self._made and not self._mark():
            shutil.rmtree(self.path, ignore_errors=True)
            for folder in self.path.parents[:3]:
                with suppress(OSError):
                    folder.rmdir()

    def _mark(self) -> tuple[int, int] | None:
        with suppress(OSError):
            found = (self.path / ".made").stat()
            return found.st_ino, found.st_mtime_ns
        return None


def group_owner(profile: str, group: str) -> str:
    """The folder's name for a group's calls that name no user."""
    return f"{profile}.{digest(group)}"


def erase_group(home: Home, group: str) -> int:
    """Delete the group's folders, and count them. Each worker then ends the group's instances."""
    folders = [*home.workspaces.glob(f".servers/*/{group_owner('*', group)}")]
    for folder in folders:
        shutil.rmtree(folder)
    return len(folders)


class Program:
    """One start of a server's command. Making it blocks, and raises ToolcribError."""

    def __init__(
        self,
        programs: Programs,
        settings: ServerSettings,
        env: dict[str, str],
        folder: Folder,
        owner: Owner | None,
    ) -> None:
        self._programs = programs
        root = programs.home.root
        self.cwd = root / Path(settings.cwd).expanduser()
        if not self.cwd.is_dir():
            raise ToolcribError(f'Its "cwd", {self.cwd}, is not a folder')
        self.argv = [_find(settings.command, self.cwd, env.get("PATH")), *settings.args]
        self.env = {**env, MOUNTED_BY: str(root)}
        self.launch: Launch | None = None
        self.proxy: Proxy | None = None
        self._refused: dict[str, str] = {}
        is_own = owner is not None or settings.is_personal
        sandbox = settings.sandbox
        if sandbox is None and is_own:
            sandbox = SandboxSettings(network="public")
        if sandbox or is_own:
            if owner is None:  # a user's is made once, so that no restart undoes an erasure
                folder.make()
            if settings.has_secrets:  # it may save them, as npm logs its arguments
                (folder.path / NOT_EXPORTED).touch()
            own = {"HOME": str(folder.home), "TMPDIR": str(folder.tmp)}
            self.env = own | {"PATH": os.environ.get("PATH", os.defpath)} | self.env
            self.cwd = self.cwd if settings.cwd else folder.home
        if sandbox:
            try:
                self._confine(sandbox, folder, owner.user if owner else None)
            except (OSError, ValueError, ToolError) as error:
                raise SandboxError(str(error)) from None

    def _confine(self, sandbox: SandboxSettings, folder: Folder, user: str | None) -> None:
        paths, guard = self._programs.paths, self._programs.guard
        bash = paths.settings()
        try:
            kind = choose(bash.sandbox)
        except ToolError:
            kind = None
        if kind is None or kind.name == "none":
            fix = 'See tool_config.bash.sandbox, or give the entry "sandbox": false'
            raise ValueError(f"It must run in a sandbox, and this machine has none. {fix}")
        own = str(folder.home), str(folder.tmp), user
        given = paths.for_program(*own, sandbox.read, sandbox.write).grants
        code = [*_installation(self.argv[0]), *_script(self.argv[1:], self.cwd)]
        lacking = [each for each in code if not with_system(given).at(os.path.realpath(each))]
        spec = paths.for_program(*own, [*sandbox.read, *lacking], sandbox.write)
        self._grants = with_system(spec.grants)
        for why in kind.withheld(spec.grants).values():
            raise ValueError(why)
        if not self._grants.at(cwd := os.path.realpath(self.cwd)):
            raise ValueError(f'Its "cwd", {cwd}, is not granted. Add it to "sandbox.write"')
        # Chromium needs Unix sockets, with which a program could reach one in a granted folder.
        others = [p for p in given if given[p] and not within(p, str(folder.path))]
        has_data = any(not any(within(path, each) for each in code) for path in others)
        spec = replace(
            spec,
            cwd=cwd,
            network=sandbox.network,
            env=self.env,
            per_user=user is not None,
            browser=sandbox.network is not True and (bash.unix_sockets or not has_data),
            private_hosts=guard().allow_private_hosts if sandbox.network == "public" else (),
        )
        self._has_network = kind.route(sandbox.network) != "none"
        self.launch = prepare(f"exec {shlex.join(self.argv)}", spec, bash)
        self.proxy = Proxy(sandbox.network, '"sandbox.network"', guard, self._refused.__setitem__)

    def why_it_failed(self, printed: str) -> str:
        """The grants that it may have lacked to start: for what its entry or its stderr names."""
        if self.launch is None:
            return ""
        named = [*self.argv[1:], *(v for k, v in self.env.items() if k not in ("PATH", MOUNTED_BY))]
        paths = dict.fromkeys(_PATH.findall("\n".join([*named, printed])))
        hidden = [p for p in paths if os.access(p, os.F_OK) and not self._may_read(p)]
        said = [f'Add {path} to "sandbox.read" or "sandbox.write".' for path in hidden[:3]]
        said.append(self.refusals(printed, at_start=True))
        return " ".join(filter(None, ["It runs in a sandbox.", *said]))

    def refusals(self, said: str, *, at_start: bool = False) -> str:
        """What the sandbox has refused since this was last asked, given the server's error."""
        if self.launch is None:
            return ""
        notes = [f"{host} was refused. {fix}" for host, fix in [*self._refused.items()][-3:]]
        self._refused.clear()
        # Under bubblewrap, what is not granted is not there.
        is_hidden = _MISSING.search(said) and not all(map(self._may_read, _PATH.findall(said)[:9]))
        if is_hidden or _DENIED.search(said):
            notes.append('Its sandbox grants only "sandbox.read" and "sandbox.write".')
        if not self._has_network and (at_start or _OFFLINE.search(said)):
            notes.append('It has no network: see "sandbox.network".')
        return " ".join(notes)

    def _may_read(self, path: str) -> bool:
        real = os.path.realpath(path)
        return self._grants.at(real) > Access.NONE or real.startswith(("/dev/", "/proc/"))


class SandboxError(ToolcribError):
    """A program cannot be confined as its entry says. A caller may hear why."""


def _find(command: str, cwd: Path, path: str | None) -> str:
    name = str(cwd / Path(command).expanduser()) if "/" in command else command
    if found := shutil.which(name, path=path):
        return str(Path(found).absolute())
    # The first word alone: a whole command line, pasted here, may hold a secret.
    word, more, _ = command.partition(" ")
    fix = 'Put its arguments in "args"' if more else "Install it, or give its full path"
    raise ToolcribError(f"There is no program '{word}{' ...' if more else ''}'. {fix}")


def _installation(program: str) -> Iterator[str]:
    """The files of a program: its `node_modules`, or its `bin` and the `lib` beside that."""
    real, links = trace(program)
    for path in [*(link for link in links if Path(link).is_file()), real]:
        folder = Path(path).parent
        if modules := [each for each in lineage(path) if each.endswith("/node_modules")]:
            yield modules[-1]
        elif folder.name == "bin":
            parts = (folder.with_name(name) for name in ("bin", "lib", "lib64", "pyvenv.cfg"))
            yield from map(str, filter(Path.exists, parts))
            if folder.with_name("pyvenv.cfg").exists() and program != f"{folder}/python":
                yield from _installation(f"{folder}/python")
        else:
            yield path


def _script(args: list[str], cwd: Path) -> Iterator[str]:
    """The files of the script that an interpreter is given as its first argument."""
    if args and os.path.isfile(script := cwd / args[0]):  # noqa: PTH113 (any text may be too long)
        yield from _installation(str(script))
