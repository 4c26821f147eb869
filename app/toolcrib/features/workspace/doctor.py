"""What `toolcrib doctor` checks of sandboxes and workspaces."""

from collections.abc import Iterator, Sequence

from toolcrib.core.caller import Caller
from toolcrib.core.errors import ToolError
from toolcrib.core.profile import Profile
from toolcrib.features.workspace.commands import Commands, listed_hosts, network_of, why_withheld
from toolcrib.features.workspace.policy import Workspaces
from toolcrib.sandbox.base import Sandbox, choose
from toolcrib.sandbox.launch import PROXY
from toolcrib.sandbox.proxy import parse_entry
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.tool import Finding

# Whom a per_user profile is tried as. No real user's id is so long.
TRIAL_USER = "doctor" * 40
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
    return [Finding(subject, "warning", note) for note in notes]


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
