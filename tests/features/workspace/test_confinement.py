"""What a command cannot reach. Every target is a file, socket or process that the test made."""

import shutil
import socket
import subprocess
import sys
import tempfile

import pytest

from tests.features.workspace.conftest import PRIVATE, SECRET, need_sandbox, put
from tests.harness import need
from toolcrib.features.workspace.trusted import ServiceFiles
from toolcrib.sandbox import base
from toolcrib.sandbox.base import choose


def python(agent, code):
    need(shutil.which("python3", path=base.PATH), "the system's python3")
    return agent.bash(command=f"python3 -S - <<'EOF'\n{code}\nEOF")


@pytest.mark.parametrize("granted", [False, True])
def test_the_homes_own_files_are_out_of_reach(agent, sandbox, granted):
    agent.grant(write=[agent.outer] if granted else [])
    for path in (agent.home.root / name for name in PRIVATE):
        result = agent.bash(command=f"cat {path}; ln {path} link; echo x >>{path}; rm -f {path}")
        assert SECRET not in result["stdout"]
        assert path.read_text() == SECRET
        assert agent.read_file(path=path)["error"] == "PERMISSION_DENIED"
        assert agent.write_file(path=path, content="x")["error"] == "PERMISSION_DENIED"
    assert agent.bash(command=f"touch {agent.home.tools}/new.py")["exit_code"] == 1
    assert agent.list_files() == []
    assert agent.bash(command="touch mine")["exit_code"] == 0


def test_bash_and_the_file_tools_agree_on_each_grant(agent, sandbox):
    files = {name: put(agent.outer / name / "f", name) for name in ("read", "write", "neither")}
    agent.grant(read=[files["read"].parent], write=[files["write"].parent])
    for name, path in files.items():
        by_bash = [agent.bash(command=c)["exit_code"] == 0 for c in (f"cat {path}", f": >{path}")]
        by_tools = [agent.read_file(path=path), agent.write_file(path=path, content="")]
        expected = [name != "neither", name == "write"]
        assert by_bash == ["error" not in result for result in by_tools] == expected


def test_landlock_withholds_a_grant_that_holds_the_home_and_doctor_says_so(agent, sandbox):
    agent.grant(write=[agent.outer], root=agent.outer / "repo")
    assert agent.bash(command="touch here")["exit_code"] == 0
    wrote = agent.bash(command=f"touch {agent.outer}/new")["exit_code"] == 0
    warned = any(f"does not get {agent.outer}." in each.detail for each in agent.diagnose("bash"))
    assert (wrote, warned) == (sandbox == "bubblewrap", sandbox == "landlock")


def test_the_home_cannot_be_moved_from_under_its_cover(agent, sandbox):
    agent.grant(write=[agent.outer])
    rename = f"import os; os.rename('{agent.outer}/srv', '{agent.outer}/moved')"
    assert python(agent, rename)["exit_code"] == 1
    assert agent.home.operator_key.exists()
    assert agent.bash(command="unshare -U true")["exit_code"] == 1


def test_a_home_inside_a_system_folder_is_hidden(agent, sandbox, monkeypatch):
    system, secrets = base._system()
    program = put(agent.outer / "bin" / "program", "installed")
    password = put(agent.outer / "bin" / "password", SECRET)
    password.chmod(0o600)
    secrets = [*secrets, *base.private_in(str(program.parent))]
    monkeypatch.setattr(base, "_system", lambda: ([*system, str(agent.outer)], secrets))
    result = agent.bash(command=f"cat {program} {password} {agent.home.operator_key}")
    assert result["stdout"] == "installed"


def test_a_grant_that_the_agent_turns_into_a_link_grants_nothing(agent, sandbox):
    outside, scratch = put(agent.outer / "outside" / "f", SECRET), agent.outer / "scratch"
    scratch.mkdir()
    agent.grant(write=[scratch, scratch / "cache"])
    assert agent.bash(command=f"ln -s {outside.parent} {scratch}/cache")["exit_code"] == 0
    assert agent.bash(command=f"cat {scratch}/cache/f {outside}")["stdout"] == ""
    assert agent.read_file(path=scratch / "cache/f")["error"] == "PERMISSION_DENIED"
    assert "passes a symlink" in agent.diagnose("bash")[-1].detail


def test_the_services_own_code_is_never_writable(agent, sandbox, monkeypatch):
    module = put(agent.outer / "apps" / "venv" / "module.py", "code")
    monkeypatch.setattr(sys, "prefix", str(module.parent))
    monkeypatch.setattr(agent.workspaces, "_files", ServiceFiles(agent.home))
    agent.grant(write=[agent.outer / "apps"])
    assert agent.bash(command=f"echo x >{module}")["exit_code"] == 1
    assert agent.write_file(path=module, content="x")["error"] == "PERMISSION_DENIED"


def test_a_root_that_is_a_symlink_works_by_either_spelling(agent, sandbox):
    real = put(agent.outer / "real" / "f", "x")
    (link := agent.outer / "link").symlink_to(real.parent)
    agent.grant(root=link)
    assert [agent.read_file(path=path) for path in ("f", real, link / "f")] == ["x"] * 3
    assert agent.bash(command=f"cat f {real} {link}/f")["stdout"] == "xxx"


@pytest.mark.parametrize("network", [False, True])
@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM], ids=["tcp", "udp"])
def test_only_a_profile_with_a_network_reaches_a_port(agent, sandbox, network, kind):
    agent.grant(network=network)
    with socket.socket(type=kind) as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(10 if network else 0.1)
        if kind == socket.SOCK_STREAM:
            server.listen()
        protocol = "tcp" if kind == socket.SOCK_STREAM else "udp"
        agent.bash(command=f"echo hi >/dev/{protocol}/127.0.0.1/{server.getsockname()[1]}")
        try:
            server.accept()[0].close() if protocol == "tcp" else server.recv(9)
            reached = True
        except TimeoutError:
            reached = False
    assert reached == network


def test_a_unix_socket_in_a_granted_folder_needs_its_setting(agent, sandbox):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, 2) as server:
        server.bind(path := f"{folder}/s")
        agent.grant(write=[folder], network=True)
        makers = ["socket(AF_UNIX, SOCK_DGRAM)", "socketpair(AF_UNIX, SOCK_DGRAM)[0]"]
        sends = [f"from socket import *; {made}.sendto(b'x', '{path}')" for made in makers]
        assert ["PermissionError" in python(agent, send)["stderr"] for send in sends] == [True] * 2
        agent.configure(unix_sockets=True)
        assert [python(agent, send)["exit_code"] for send in sends] == [0, 0]


def test_threads_subprocesses_and_asyncio_still_work(agent, sandbox):
    code = "import asyncio, subprocess as s; asyncio.run(asyncio.to_thread(s.run, ['echo', 'hi']))"
    assert python(agent, code) == {"stdout": "hi\n", "stderr": "", "exit_code": 0}


def test_another_process_cannot_be_seen_signalled_or_limited(agent, sandbox):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"KEY": SECRET}) as other:
        assert agent.bash(command=f"cat /proc/{other.pid}/environ")["stdout"] == ""
        assert agent.bash(command=f"prlimit --pid {other.pid} --nofile=5")["exit_code"] == 1
        can_signal = agent.bash(command=f"kill -0 {other.pid}")["exit_code"] == 0
        assert can_signal == any("signal" in gap for gap in choose(sandbox).gaps)


def test_a_command_holds_no_descriptor_but_its_own_three(agent, sandbox):
    command = "for n in {3..40}; do [ -e /dev/fd/$n ] && echo $n; done"
    assert agent.bash(command=command)["stdout"] == ""


def test_modes_change_only_in_writable_folders(agent, sandbox):
    if any("chmod" in gap for gap in choose(sandbox).gaps):
        pytest.skip("This machine lets no keeper answer for its command.")
    key, readable = agent.home.operator_key, put(agent.outer / "read" / "f", "x")
    agent.grant(read=[readable.parent])
    before = key.stat().st_mode, readable.stat().st_mode
    assert agent.bash(command=f"ln -s {key} link; chmod 0 {key} link {readable}")["exit_code"] == 1
    for call in ("chmod('link', 0)", f"fchmod(os.open('{readable}', 0), 0)"):
        assert python(agent, f"import os; os.{call}")["exit_code"] == 1
    assert python(agent, f"import os; os.setxattr('{readable}', 'user.a', b'')")["exit_code"] == 1
    assert (key.stat().st_mode, readable.stat().st_mode) == before

    copy = "mkdir d; cd d; touch a; chmod 751 a; cp -a a b; tar cf t a; rm a; tar xpf t"
    assert agent.bash(command=copy) == {"stdout": "", "stderr": "", "exit_code": 0}
    python(
        agent, "import os, shutil; shutil.copy2('d/a', 'd/c'); os.fchmod(os.open('d/t', 0), 0o640)"
    )
    assert agent.bash(command="stat -c %a d/*")["stdout"].split() == ["751", "751", "751", "640"]


def test_root_has_no_capabilities(agent, sandbox):
    put(agent.root / "f", "x").chmod(0o444)
    assert agent.bash(command="echo y >f")["exit_code"] == 1


def test_where_landlock_is_too_old_to_govern_truncation_seccomp_does(agent, monkeypatch):
    need_sandbox("landlock")
    agent.configure(sandbox="landlock")
    monkeypatch.setattr(choose("landlock"), "version", 2)
    put(agent.root / "f", "x")
    for call in ("os.truncate('f', 0)", "os.open('f', os.O_RDONLY | os.O_TRUNC)"):
        assert "PermissionError" in python(agent, f"import os; {call}")["stderr"]
    assert agent.bash(command="echo y >f; cat f")["stdout"] == "y\n"


def test_another_process_keeps_its_priority_and_its_cores(agent, sandbox):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        for change in ("renice 19 -p", "taskset -p 1", "ionice -c 3 -p", "chrt --idle -p 0"):
            assert agent.bash(command=f"{change} {other.pid}")["exit_code"] == 1
    assert agent.bash(command="nice -n 5 ionice -c 3 true")["stderr"] == ""


def test_a_user_cannot_watch_the_names_in_anothers_folder(agent, sandbox):
    agent.grant(user="ann")
    theirs = agent.workspaces.of(agent.ctx).root
    agent.grant(user="bob")
    watch = f"c.inotify_add_watch(c.inotify_init(), b'{theirs}', 256)"
    assert (
        python(agent, f"import ctypes; c = ctypes.CDLL(None); print({watch})")["stdout"] == "-1\n"
    )
