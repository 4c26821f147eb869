"""What `toolcrib doctor` checks of sandboxes and workspaces."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from toolcrib.core.caller import Caller
from toolcrib.core.errors import ToolError
from toolcrib.core.profile import Profile
from toolcrib.features.workspace.commands import Commands, network_of, why_withheld
from toolcrib.features.workspace.environment import listed_hosts
from toolcrib.features.workspace.policy import Workspaces
from toolcrib.features.workspace.workspace import Workspace
from toolcrib.sandbox.base import Sandbox, choose, with_system
from toolcrib.sandbox.grants import Access, lineage, within
from toolcrib.sandbox.launch import PROXY
from toolcrib.sandbox.proxy import parse_entry
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.tool import Finding

# Whom a per_user profile is tried as. No real user's id is so long.
TRIAL_USER = "doctor" * 40
_TOOLCHAINS = "python3 uv node bun deno cargo go java mvn gradle ruby dotnet"
# Version managers that find their installs by a variable, or else under HOME.
_ROOT_VARIABLES = {
    ".pyenv": "PYENV_ROOT",
    ".rbenv": "RBENV_ROOT",
    ".asdf": "ASDF_DATA_DIR",
    ".rustup": "RUSTUP_HOME",
}
_BETWEEN_USERS = (
    "Under Landlock, a user's command can learn the size and times of another's files by name,"
    " and use up the processes that another's needs. Use bubblewrap."
)


def check_workspace(workspaces: Workspaces, profile: Profile) -> list[Finding]:
    subject = f"workspace of {profile.id}"
    try:
        workspace = workspaces.of(_trial(profile), create=False)
    except ToolError as error:
        return [Finding(subject, "failure", str(error))]
    notes = [f"{why}. So it is not granted." for why in workspace.refused]
    if profile.per_user and (shared := ", ".join(profile.workspace.write)):
        notes.append(f"All of its users share what is in workspace.write: {shared}.")
    return [Finding(subject, "warning", note) for note in notes]


async def check_commands(commands: Commands, profiles: Sequence[Profile]) -> list[Finding]:
    findings = []
    try:
        sandbox = choose(commands.workspaces.settings().sandbox)
    except ToolError as error:
        findings.append(Finding("sandbox", "failure" if profiles else "warning", str(error)))
    else:
        findings.append(Finding("sandbox", "ok", sandbox.name))
        findings += [Finding("sandbox", "warning", gap) for gap in sandbox.gaps()]
        for profile in profiles:
            findings += await _try_out(commands, profile, sandbox)
    for profile in profiles:
        findings += check_workspace(commands.workspaces, profile)
    return findings


def _trial(profile: Profile) -> Context:
    return Context(profile, caller=Caller(profile.id, TRIAL_USER))


async def _try_out(commands: Commands, profile: Profile, sandbox: Sandbox) -> list[Finding]:
    subject, ctx = f"bash for {profile.id}", _trial(profile)
    try:
        workspace = commands.workspaces.of(ctx)
    except ToolError:
        return []  # `check_workspace` says why.
    has_proxy = network_of(profile, sandbox) == "proxy"
    command = f": </dev/tcp/{PROXY[0]}/{PROXY[1]} || exit 99" if has_proxy else ":"
    try:
        outcome, _ = await commands.run(ctx, command, ".", 60)
    except (ToolError, OSError) as error:
        return [Finding(subject, "failure", str(error))]
    why = "no listener can be put in the sandbox" if outcome.exit_code == 99 else None
    if outcome.exit_code and not why:
        said = outcome.stderr.text(2000).strip()
        return [Finding(subject, "failure", f"{said}. Check `workspace`.")]
    notes = [why_withheld(*each) for each in sandbox.withheld(workspace.grants).items()]
    notes += _network_notes(profile, sandbox, why or sandbox.why_no_proxy())
    if profile.per_user and sandbox.name == "landlock":
        notes.append(_BETWEEN_USERS)
    hints: list[str] = []
    if sandbox.name != "none":
        notes += _git_notes(workspace)
        hints += _toolchain_hints(profile, workspace)
    return [
        *(Finding(subject, "ok", hint) for hint in hints),
        *(Finding(subject, "warning", note) for note in notes),
    ]


def _network_notes(profile: Profile, sandbox: Sandbox, why_no_proxy: str | None) -> Iterator[str]:
    hosts = listed_hosts(profile)
    for entry in hosts:
        if parse_entry(entry) is None:
            yield f"workspace.network: '{entry}' allows nothing. Write host, host:port or *.domain."
    if hosts and why_no_proxy:
        has = "the whole" if sandbox.name == "none" else "no"
        yield f"Its commands have {has} network: {why_no_proxy}. Use bubblewrap."
    if profile.per_user and profile.workspace.network is True:
        yield "With network: true, users reach each other's servers on loopback. List hosts."


def _git_notes(workspace: Workspace) -> Iterator[str]:
    """A worktree, a submodule and a repository's subfolder keep their git data outside the root."""
    for folder in lineage(workspace.root):
        if workspace.grants.get(folder) == Access.NONE:
            return
        if os.path.exists(data := Path(folder, ".git")):
            break
    else:
        return
    with suppress(OSError, ValueError):
        if data.is_file():
            data = data.parent / _first_line(data).removeprefix("gitdir: ")
        if (data / "commondir").is_file():
            data /= _first_line(data / "commondir")
        # The agent may have written these files, so only a real repository is named.
        real = os.path.realpath(data)
        if (data / "objects").is_dir() and workspace.grants.at(real) < Access.WRITE:
            needed = [real] if folder == workspace.root else [folder]
            yield (
                f"git needs {real}, outside the root. If that is this project's repository, add"
                f" to workspace: write: {json.dumps(needed)}"
            )


def _first_line(path: Path) -> str:
    with path.open("rb") as file:
        return os.fsdecode(file.readline(4096)).strip()


def _toolchain_hints(profile: Profile, workspace: Workspace) -> Iterator[str]:
    """The lines that give commands the programs on the operator's PATH."""
    grants, own = with_system(workspace.grants), os.path.expanduser("~")
    names, read, bins, env = [], [], [], {}
    # The service's own virtual environment is no toolchain.
    folders = [f for f in os.get_exec_path() if not os.path.exists(f"{f}/../pyvenv.cfg")]
    for name in _TOOLCHAINS.split():
        found = shutil.which(name, path=os.pathsep.join(folders))
        if not found or grants.at(real := os.path.realpath(found)):
            continue
        names.append(name)
        bins.append(os.path.dirname(found))
        read += [bins[-1], _install_of(real, own)]
        rustup = os.getenv("RUSTUP_HOME", f"{own}/.rustup")
        read += [rustup] if name == "cargo" and os.path.isdir(rustup) else []
    read = [f for f in dict.fromkeys(read) if not any(f != g and within(f, g) for g in read)]
    for folder in read:
        if variable := _ROOT_VARIABLES.get("." + os.path.basename(folder).lstrip(".")):
            env[variable] = folder
    if names:
        path = profile.workspace.env.get("PATH", "$PATH")
        env["PATH"] = ":".join([*dict.fromkeys(bins), path])
        lines = f"read: {json.dumps([*profile.workspace.read, *read])}, env: {json.dumps(env)}"
        yield f"Your {', '.join(names)} lie outside its grants. Add to its workspace: {lines}"


def _install_of(program: str, own: str) -> str:
    """The folder that a program needs, and none such as ~/.cargo that holds credentials."""
    folder = os.path.dirname(program)
    above = os.path.dirname(folder)
    is_shared = above in (own, f"{own}/.local", "/") or above.endswith("cargo")
    return above if os.path.basename(folder) in ("bin", "shims") and not is_shared else folder
