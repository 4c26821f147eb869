import asyncio
import re
import shlex
import shutil
import sys
import time
from concurrent.futures import CancelledError
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.features.workspace.conftest import need_sandbox, put, running
from tests.harness import eventually
from toolcrib.core.caller import Caller
from toolcrib.sandbox import base, grants, keeper
from toolcrib.sandbox.base import PATH
from toolcrib.sandbox.launcher import Launcher
from toolcrib.toolkit.context import Context


def test_a_command_gives_exactly_its_output_and_exit_code(agent, sandbox):
    assert agent.bash(command="echo hello") == {"stdout": "hello\n", "stderr": "", "exit_code": 0}
    assert agent.tools["bash"].sandbox_name() == sandbox


def test_a_failed_command_gives_its_stderr(agent, any_sandbox):
    assert agent.bash(command="nonexistent_cmd") == {
        "stdout": "",
        "stderr": "bash: line 1: nonexistent_cmd: command not found\n",
        "exit_code": 127,
    }


def test_a_signal_reads_as_it_does_in_a_shell(agent, sandbox):
    assert agent.bash(command="kill -TERM $$")["exit_code"] == 143


def test_usual_shell_plumbing_works(agent, sandbox):
    command = """cat <(echo a); echo b >/dev/stderr; echo c >/dev/null; yes | head -1
    mkdir d; echo e >"$(mktemp)"; mv "$TMPDIR"/tmp.* d/f; cat d/f; timeout 9 awk 'BEGIN{print 1}'"""
    assert agent.bash(command=command) == {
        "stdout": "a\ny\ne\n1\n",
        "stderr": "b\n",
        "exit_code": 0,
    }


def test_a_child_that_holds_the_pipe_ends_with_the_call(agent, sandbox, nap):
    result = agent.bash(command=f"sleep {nap} & echo hi", timeout_seconds=30)
    assert result == {"stdout": "hi\n", "stderr": "", "exit_code": 0}
    assert not running(nap)


def test_a_daemon_ends_with_the_call(agent, sandbox, nap):
    daemon = f"(setsid sh -c 'setsid sleep {nap} & touch up; sleep {nap}' >/dev/null 2>&1 &)"
    assert agent.bash(command=f"{daemon}; until [ -e up ]; do sleep .01; done")["exit_code"] == 0
    assert not running(nap)


def test_a_timeout_keeps_the_output_and_leaves_no_process(agent, sandbox, nap):
    command = f"trap '' TERM; echo a; setsid sleep {nap} & sleep {nap} | cat"
    result = agent.bash(command=command, timeout_seconds=0.8)
    assert result == {"stdout": "a\n", "stderr": "", "exit_code": 124, "timed_out": True}
    assert not running(nap)


def test_a_cancelled_call_ends_its_command(agent, sandbox, nap):
    run = agent.tools["bash"].execute
    call = agent.portal.start_task_soon(run, {"command": f"sleep {nap}"}, Context(agent.profile))
    eventually(lambda: running(nap))
    call.cancel()
    eventually(lambda: not running(nap))


def test_nothing_waits_for_a_person(agent, sandbox):
    assert agent.bash(command="read x")["exit_code"] == 1
    assert agent.bash(command="read x </dev/tty")["exit_code"] == 1
    history = "git init -q; for n in {1..12}; do git commit -q --allow-empty -m $n; done"
    log = agent.bash(command=f"{history}; git --paginate log")
    assert log["stdout"].count("Author: coder <coder@localhost>") == 12
    assert "empty commit message" in agent.bash(command="git commit --allow-empty")["stderr"]


def test_endless_output_keeps_its_head_and_tail(agent, any_sandbox):
    result = agent.bash(command="echo START; head -c 100M /dev/zero; echo END; echo why >&2")
    assert result["stdout"].startswith("START\n")
    assert result["stdout"].endswith("END\n")
    assert "[truncated: " in result["stdout"]
    assert (result["stderr"], result["truncated"]) == ("why\n", True)


def test_output_that_fits_is_whole(agent, any_sandbox):
    result = agent.bash(command="printf 'é%.0s' {1..25000}; printf 'x%.0s' {1..9000} >&2")
    assert result == {"stdout": "é" * 25_000, "stderr": "x" * 9000, "exit_code": 0}


def test_any_bytes_become_text(agent, any_sandbox):
    assert agent.bash(command=r"printf 'a\xffb\0'")["stdout"] == "a\ufffdb\0"


def test_a_command_past_the_argument_limit_runs_whole(agent, sandbox):
    body = "a line with $dollars, `ticks` and \\ é\n" * 6000
    assert agent.bash(command=f"cat >big <<'EOF'\n{body}EOF")["exit_code"] == 0
    assert (agent.root / "big").read_text() == body


def test_a_nul_in_the_command_is_refused_and_nothing_runs(agent, any_sandbox):
    assert agent.bash(command="touch a\0b")["error"] == "INVALID_ARGUMENTS"
    assert agent.list_files() == []


def test_the_environment_is_the_profiles_own(agent, sandbox, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_OPERATOR_KEY", "the-key")
    agent.grant(env={"GREETING": "a 'b' $$c", "PATH": "/x:$PATH"})
    env = agent.bash(command="env")["stdout"]
    assert "the-key" not in env
    assert "GREETING=a 'b' $$c\n" in env
    assert "PATH=/x:/usr/local/sbin:" in env


@pytest.mark.parametrize("env", [{"A": "b\0c"}, {"A=B": "c"}, {"": "c"}])
def test_a_variable_that_no_process_can_have_is_refused(agent, any_sandbox, env):
    agent.grant(env=env)
    assert "Fix `env`" in agent.bash(command="true")["message"]


def test_home_and_tmpdir_last_and_are_where_the_file_tools_look(agent, sandbox):
    agent.write_file(path="~/n.txt", content="note")
    assert agent.bash(command="cat ~/n.txt; echo kept >$TMPDIR/t; ls")["stdout"] == "note"
    assert agent.read_file(path="$TMPDIR/t") == "kept\n"
    agent.grant("coder-2")
    assert agent.bash(command="cat ~/n.txt || cat $TMPDIR/t")["stdout"] == ""


def test_file_size_and_memory_are_limited(agent, sandbox):
    agent.configure(max_file_mb=1, max_memory_mb=64)
    assert agent.bash(command="head -c 2M /dev/zero >big")["exit_code"] != 0
    assert (agent.root / "big").stat().st_size == 1024 * 1024
    take = "dd if=/dev/zero of=/dev/null count=1 bs="
    assert agent.bash(command=f"{take}16M")["exit_code"] == 0
    assert "memory exhausted" in agent.bash(command=f"{take}128M")["stderr"]


def test_a_command_cannot_raise_its_limit_on_processes(agent, sandbox):
    agent.configure(max_processes=50)
    limit = int(agent.bash(command="ulimit -Hu")["stdout"])
    assert agent.bash(command=f"ulimit -Hu {limit + 10_000}")["exit_code"] == 1


def test_a_long_command_gives_way_to_the_service(agent, sandbox):
    wait = "until [ $(nice) -ge 10 ]; do sleep .05; done"
    assert agent.bash(command=f"setsid -w sh -c '{wait}'", timeout_seconds=30)["exit_code"] == 0


def test_the_description_says_whether_there_is_a_network(agent, any_sandbox):
    assert "No network" in agent.tools["bash"].describe(agent.profile)
    agent.grant(network=True)
    assert "You have network access" in agent.tools["bash"].describe(agent.profile)


def test_without_keys_a_network_is_refused(agent):
    agent.tools = agent.new_worker(no_auth=True)
    agent.grant(network=True)
    assert agent.bash(command="true")["error"] == "PERMISSION_DENIED"


@pytest.fixture
def elsewhere(monkeypatch):
    """Makes our own modules take another system's branches. The system itself stays Linux."""

    def pretend(platform):
        for module in (base, sys.modules[Launcher.__module__], keeper, grants):
            monkeypatch.setattr(
                module, "sys", SimpleNamespace(**vars(sys) | {"platform": platform})
            )
        base._try.cache_clear()

    yield pretend
    base._try.cache_clear()


def test_the_way_that_windows_takes_runs_commands_and_edits_files(agent, elsewhere):
    elsewhere("win32")
    agent.configure(sandbox="none")
    agent.write_file(path="a/b.txt", content="old")
    agent.edit_file(path="a/b.txt", old_text="old", new_text="new")
    assert agent.list_files(pattern="**") == ["a/", "a/b.txt"]
    assert agent.bash(command="cat a/b.txt; exit 3") == {
        "stdout": "new",
        "stderr": "",
        "exit_code": 3,
    }
    assert agent.read_file(path="../coder-2/notes.txt")["error"] == "PERMISSION_DENIED"


def test_with_no_sandbox_bash_names_the_setting_that_runs_it_unconfined(agent, elsewhere):
    elsewhere("darwin")
    refusal = agent.bash(command="echo hi")
    assert refusal["error"] == "UNAVAILABLE"
    assert "tool_config.bash.sandbox" in refusal["message"]
    assert agent.diagnose("bash")[0].level == "failure"
    agent.configure(sandbox="none")
    outside = shlex.quote(str(put(agent.outer / "outside", "hi")))
    assert agent.bash(command=f"cat {outside}")["stdout"] == "hi"
    assert "warning" in [finding.level for finding in agent.diagnose("bash")]


def test_commands_run_again_after_their_forkserver_is_killed(agent, launcher, any_sandbox):
    agent.bash(command="true")
    forkserver, _ = launcher._forkserver
    forkserver.kill()
    forkserver.wait()
    assert agent.bash(command="echo back")["stdout"] == "back\n"


def test_parallel_calls_keep_their_output_apart_and_leak_no_descriptor(agent, any_sandbox):
    async def many():
        run, ctx = agent.tools["bash"].execute, Context(agent.profile)
        return await asyncio.gather(*(run({"command": f"printf {n}"}, ctx) for n in range(20)))

    agent.bash(command="true")
    before = set(Path("/proc/self/fd").iterdir())
    results = agent.portal.call(many)
    assert results == [f'{{"stdout":"{n}","stderr":"","exit_code":0}}' for n in range(20)]
    assert len(set(Path("/proc/self/fd").iterdir())) <= len(before)


def test_cwd_is_where_a_command_starts(agent, sandbox):
    put(agent.root / "a b" / "f", "x")
    assert agent.bash(command="cat f; cd /; cd - >/dev/null; ls", cwd="a b")["stdout"] == "xf\n"
    assert agent.bash(command="ls", cwd="absent")["error"] == "NOT_FOUND"
    assert agent.bash(command="ls", cwd="../coder-2")["error"] == "PERMISSION_DENIED"


@pytest.mark.parametrize("lines", [12_300, 90_000])
def test_cut_output_is_kept_whole_where_the_caller_alone_can_read_it(agent, any_sandbox, lines):
    path = re.search(r"The whole is in (\S+)]", agent.bash(command=f"seq {lines}")["stdout"])[1]
    assert agent.read_file(path=path, offset=lines // 2, limit=1) == f"{lines // 2}\n"
    assert agent.bash(command=f"seq {lines} | cmp - {path}")["exit_code"] == 0
    agent.caller = Caller("coder", "one of many")
    assert "$TMPDIR" not in agent.bash(command=f"seq {lines}")["stdout"]


def test_under_bubblewrap_tmp_is_the_owners_own(agent):
    need_sandbox("bubblewrap")
    agent.configure(sandbox="bubblewrap")
    name = f"toolcrib-{time.monotonic_ns()}"
    agent.write_file(path=f"/tmp/{name}", content="a")
    command = f"cat /tmp/{name} $TMPDIR/{name}; printf b >>/var/tmp/{name}; ln -s /tmp/{name} link"
    assert agent.bash(command=command)["stdout"] == "aa"
    assert agent.read_file(path="link") == "ab"
    assert name in agent.list_files(path="/tmp") and not Path("/tmp", name).exists()
    agent.grant("coder-2")
    assert agent.bash(command=f"cat /tmp/{name}")["exit_code"] == 1
    assert agent.read_file(path=f"/tmp/{name}")["error"] == "NOT_FOUND"


def test_java_has_a_place_for_temporary_files_and_a_home(agent, sandbox):
    if not shutil.which("javac", path=PATH):
        pytest.skip("It needs a JDK.")
    home = 'new java.io.File(System.getProperty("user.home"), "made").createNewFile();'
    body = f'java.io.File.createTempFile("abc", null); {home}'
    put(
        agent.root / "A.java",
        f"class A {{ public static void main(String[] a) throws Exception {{ {body} }} }}",
    )
    assert agent.bash(command="java A.java >&2 && ls ~ $TMPDIR/abc* | wc -l")["exit_code"] == 0
    assert "made" in agent.list_files(path="~")


def test_a_worktree_commits_once_its_git_folder_is_granted(agent, any_sandbox):
    (code := agent.outer / "code").mkdir()
    agent.grant(root=code)
    agent.bash(
        command="git init -q a; cd a; git commit -q --allow-empty -m 1; git worktree add ../b"
    )
    agent.grant(root=code / "b", write=[code / "a" / ".git"])
    assert agent.bash(command="git commit --allow-empty -m 2")["exit_code"] == 0


def test_a_program_on_stdio_is_confined_and_ends_with_its_connection(agent, sandbox, nap):
    space = agent.workspaces.of(agent.ctx)
    spec = base.SandboxSpec(space.grants, space.root)
    script = f"sleep {nap} & while read name; do cat $name || echo refused; done"
    launch = base.prepare(script, spec, base.BashSettings(sandbox=sandbox))

    async def talk():
        async with agent.workspaces.launcher.connect(launch) as program:
            for path in (put(agent.root / "own", "mine\n"), agent.home.operator_key):
                program.stdin.write(f"{path}\n".encode())
            lines = [await program.stdout.readline() for _ in range(2)]
        return lines, program.ended.result()

    lines, outcome = agent.portal.call(talk)
    assert lines == [b"mine\n", b"refused\n"]
    assert "operator.key" in outcome.stderr.text(1000) and not running(nap)


def test_unconfined_with_no_bash_it_says_to_install_one(agent, monkeypatch):
    monkeypatch.setattr(base, "find_program", lambda name: None)
    monkeypatch.setattr(base, "_try", base._try.__wrapped__)
    agent.configure(sandbox="none")
    assert "bash is not on the PATH. Install it" in agent.bash(command="true")["message"]


def test_a_doctor_that_is_cut_short_leaves_no_trial_user(agent, any_sandbox, monkeypatch):
    async def cut_short(*_):
        raise asyncio.CancelledError

    agent.grant(user="ann")
    monkeypatch.setattr(agent.tools["bash"], "run", cut_short)
    with pytest.raises(CancelledError):
        agent.diagnose("bash")
    assert not list(agent.home.workspaces.rglob("u-*"))
