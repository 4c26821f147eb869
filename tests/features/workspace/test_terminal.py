"""Jobs on a terminal, and output as a terminal shows it."""

import random
import re
import shutil
import signal

import pytest

from tests.features.workspace.conftest import put, running
from tests.harness import eventually, need
from toolcrib.features.workspace.jobs import Input, Run
from toolcrib.sandbox.base import PATH
from toolcrib.sandbox.output import Terminal

pytestmark = pytest.mark.slow


class Job:
    def __init__(self, agent, command, until, **options):
        self.agent = agent
        self.id = agent.bash(command=command, background=True, **{"tty": True, **options})["job_id"]
        self.first = agent.bash_job(action="output", job_id=self.id, until=until, wait_seconds=30)

    def type(self, text, until):
        return self.agent.bash_job(
            action="input", job_id=self.id, text=text, until=until, wait_seconds=30
        )


def shown(*chunks, tty=False):
    parts = []
    terminal = Terminal(parts.append, tty=tty)
    for chunk in chunks:
        terminal.feed(chunk)
    terminal.flush()
    return "".join(parts)


SCREENS = [
    ("a\r\nb\n\n\tc\0", "a\r\nb\n\n\tc\0"),
    ("10%\r100%\r\ndone\n", "100%\r\ndone\n"),
    ("long frame\rshort\n", "shortframe\n"),
    ("long frame\r\x1b[Kshort\n", "short\n"),
    ("wait |\b/\b-\bok", "wait ok"),
    ("\x1b[1;31mred\x1b(B\x1b[m \x1b]0;title\x07\x1b[?25lplain", "red plain"),
    ("a 1\nb 1\n\x1b[2A\x1b[2Ka 2\n\x1b[2Kb 2\nend\n", "a 2\nb 2\nend\n"),
    ("one\ntwo\n\x1b[1F\x1b[Jnew\n", "one\nnew\n"),
    ("$ vi\n\x1b[?1049h\x1b[Hfile\x1b[?1049l$ ", "$ vi\n$ "),
    ("x\n" * 200 + "1\r2\n", "x\n" * 200 + "2\n"),
    ("\x1b[2;3Hb\x1b[1;1Ha", "a\n  b"),
    ("a\nb\nc\nbar\x1b[1;3r\x1b[3;1H\nd", "b\nc\nd\nbar"),
    ("a\nb\nc\x1b[2;1H\x1b[M", "a\nc"),
]


@pytest.mark.parametrize(("written", "expected"), SCREENS)
def test_redraws_are_applied_however_the_bytes_arrive(written, expected):
    assert shown(written) == shown(*written) == expected


def test_no_control_sequence_breaks_the_screen():
    chance = random.Random(1)
    keys = ["\r", "\n", "\b", "text", "\x1b", "\x1b7", "\x1b8", "\x1bM", "\x1b[?1049h", "\x1b[?47l"]
    keys += [f"\x1b[{n}{end}" for n in ("", "2", "99999", "3;7") for end in "ABCDEFGHJKLMPSTX@drsu"]
    for _ in range(300):
        assert "\x1b[" not in shown(*chance.choices(keys, k=80), tty=chance.random() < 0.5)


@pytest.mark.parametrize("background", [False, True])
def test_redraws_do_not_push_out_a_warning(agent, sandbox, background):
    frame = r"printf '\r\e[32mstep %d of 20000\e[0m' $n"
    command = f"for n in {{1..20000}}; do {frame}; [ $n = 9000 ] && printf '\\nwarning\\n'; done; :"
    if background:
        text = Job(agent, command, "exit", tty=False).first["output"]
    else:
        text = agent.bash(command=command)["stdout"]
    assert text == "step 9000 of 20000\nwarning\nstep 20000 of 20000"


def test_a_question_is_answered_from_another_worker(agent, sandbox):
    job = Job(agent, "read -p 'Sure? ' a; read -s b </dev/tty; echo $a $b >/dev/stderr", r"\? $")
    assert job.first["output"] == "Sure? "
    agent.tools["bash_job"] = agent.new_worker()["bash_job"]
    assert job.type("yes\n", "yes")["output"] == "yes\n"
    reply = job.type("hidden\n", "exit")
    assert (reply["output"].splitlines()[-1], reply["exit_code"]) == ("yes hidden", 0)
    assert job.type("more\n", "exit")["error"] == "CONFLICT"


def test_ctrl_c_interrupts_and_ctrl_d_ends_the_input(agent, sandbox):
    need(shutil.which("python3", path=PATH), "the system's python3")
    job = Job(agent, "python3 -q", ">>> $")
    job.type("import time; print('in' + 'side'); time.sleep(99)\n", "inside")
    assert job.type("\x03", r"KeyboardInterrupt\n>>> ")["running"]
    assert job.type("6 * 7\n", ">>> $")["output"] == "6 * 7\n42\n>>> "
    assert job.type("\x04", "exit")["exit_code"] == 0
    assert Job(agent, "echo up; sleep 99", "up").type("\x03", "exit")["exit_code"] == 130


def test_stop_ends_a_shell_and_its_jobs(agent, sandbox, nap):
    job = Job(agent, "PS1='> ' bash --norc -i", "> $")
    assert "job control" not in job.first["output"]
    job.type(f"sleep {nap} &\n", "> $")
    eventually(lambda: running(nap))
    agent.bash_job(action="stop", job_id=job.id)
    assert not running(nap)


def test_git_opens_its_editor(agent, sandbox):
    editor = 'read -p step: step; sed -i "$step"'
    history = "git init -q; for n in 1 2 3; do touch $n; git add .; git commit -qm $n; done"
    agent.bash(command=f"{history}; git config core.editor '{editor}'")
    job = Job(agent, "git rebase -i HEAD~2", ":$")
    assert job.type("1d\n", "exit")["exit_code"] == 0
    assert agent.bash(command="git log --format=%s")["stdout"] == "3\n1\n"


def test_a_full_screen_program_is_shown_whole_after_each_key(agent, sandbox):
    draw = r"stty -echo; printf '\e[?1049h\e[Hone\ntwo'; read; printf '\e[1;1HONE'; read"
    assert Job(agent, draw, "two").type("\n", "ONE")["output"] == "ONE\ntwo"


def test_waiting_for_the_end_gives_the_end_and_a_way_to_the_rest(agent, sandbox):
    job = Job(agent, "seq 40000; sleep .3; echo built; exit 2", "exit", tty=False)
    assert job.first["output"].endswith("40000\nbuilt\n")
    assert (job.first["exit_code"], job.first["truncated"]) == (2, True)
    offset = re.search(r"offset=(\d+)", job.first["output"])[1]
    assert agent.bash_job(action="output", job_id=job.id, offset=offset)["output"][:4] == "1\n2\n"


def test_a_wait_that_runs_out_says_so_and_bad_input_is_refused(agent, sandbox):
    job = Job(agent, "echo up; sleep 99", "^up$", tty=False)
    reply = agent.bash_job(action="output", job_id=job.id, until="never", wait_seconds=0.2)
    assert (reply["running"], reply["timed_out"]) == (True, True)
    assert agent.bash_job(action="output", job_id=job.id, until="(")["message"].startswith("until:")
    assert "tty: true" in job.type("x", "")["message"]


def test_rules_see_input_as_a_command_and_cwd_resolved(agent):
    typed = Input(job_id="job_0", text="rm -rf x\n")
    acts = agent.portal.call(agent.tools["bash_job"].subjects, "input", typed, agent.ctx)
    assert [act[:2] for act in acts] == [("bash_job", "input"), ("bash", "")]
    assert acts[1].args["command"] == "rm -rf x\n"
    put(agent.root / "a" / "f", "")
    run = Run(command="ls", cwd=f"{agent.root}/b/../a")
    [act] = agent.portal.call(agent.tools["bash"].subjects, "", run, agent.ctx)
    assert (act.args["cwd"], act.args.keys()) == ("a", acts[1].args.keys())


def test_a_service_started_in_the_background_passes_on_no_ignored_signal(new_site, sandbox):
    site = new_site(settings={"tool_config": {"bash": {"sandbox": sandbox}}})
    site.start(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN))
    assert site.agent().ok("bash", command="kill -INT $$; echo deaf")["stdout"] == ""
