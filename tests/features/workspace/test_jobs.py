import os

from tests.features.workspace.conftest import running
from tests.harness import eventually
from toolcrib.features.workspace.jobs import Jobs
from toolcrib.sandbox.launch import SEGMENT_BYTES


def start(agent, command):
    started = agent.bash(command=command, background=True)
    assert started.keys() == {"status", "job_id"}
    return started["job_id"]


def follow(agent, job):
    text, offset = "", 0
    while True:
        reply = agent.bash_job(action="output", job_id=job, offset=offset, wait_seconds=20)
        text, offset = text + reply["output"], reply["next_offset"]
        if not reply["running"] and not reply["output"]:
            return text, reply["exit_code"]


def test_a_job_gives_its_output_as_it_comes_and_then_its_exit_code(agent, any_sandbox):
    job = start(agent, "echo one; until [ -e go ]; do sleep .02; done; echo two >&2; exit 3")
    first = agent.bash_job(action="output", job_id=job, wait_seconds=20)
    assert first == {"running": True, "exit_code": None, "output": "one\n", "next_offset": 4}
    (agent.root / "go").touch()
    assert follow(agent, job) == ("one\ntwo\n", 3)


def test_stop_ends_every_process_and_may_be_repeated(agent, sandbox, nap):
    job = start(agent, f"setsid sleep {nap} & sleep {nap}")
    eventually(lambda: len(running(nap)) == 2)
    for _ in range(2):
        assert agent.bash_job(action="stop", job_id=job)["exit_code"] == 137
        assert not running(nap)


def test_pages_split_no_character(agent, any_sandbox):
    job = start(agent, "printf x; printf '東%.0s' {1..50000}")
    assert follow(agent, job) == ("x" + "東" * 50_000, 0)


def test_only_the_newest_output_is_kept(agent, any_sandbox):
    job = start(agent, "yes | head -c 20M; echo END")
    folder = Jobs(agent.home).get(agent.ctx.owner, job)
    eventually(lambda: not folder.state()["running"])
    assert sum(path.stat().st_size for path in folder.path.iterdir()) < 2.1 * SEGMENT_BYTES
    assert "older bytes were dropped" in agent.bash_job(action="output", job_id=job)["output"]
    assert agent.bash_job(action="output", job_id=job, offset=20 * 2**20)["output"] == "END\n"


def test_jobs_are_limited_in_number(agent, any_sandbox, nap):
    agent.configure(max_jobs=1)
    job = start(agent, f"sleep {nap}")
    assert job in agent.bash(command="true", background=True)["message"]
    agent.bash_job(action="stop", job_id=job)
    assert follow(agent, start(agent, "echo next")) == ("next\n", 0)
    listed = agent.bash_job(action="list")["jobs"]
    assert [each["command"] for each in listed] == ["echo next", f"sleep {nap}"]


def test_another_profile_sees_none_of_them(agent, any_sandbox):
    job = start(agent, "true")
    agent.grant("coder-2")
    assert agent.bash_job(action="list")["jobs"] == []
    for job_id in (job, f"../coder/{job}", "\0", "x" * 5000):
        assert agent.bash_job(action="stop", job_id=job_id)["error"] == "NOT_FOUND"


def test_a_job_whose_machine_went_down_reads_as_ended(agent):
    job = Jobs(agent.home).create(agent.ctx.owner, "make", most=1)
    os.utime(job.path / "alive", (0, 0))
    reply = agent.bash_job(action="output", job_id=job.path.name)
    assert (reply["running"], reply["exit_code"]) == (False, None)


def test_old_jobs_are_pruned(agent):
    jobs = Jobs(agent.home)
    for number in range(25):
        jobs.create(agent.ctx.owner, str(number), most=1).finish(0)
    assert [job["command"] for job in jobs.list(agent.ctx.owner)] == [
        str(n) for n in range(24, 3, -1)
    ]
