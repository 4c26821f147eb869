import json
import subprocess
import sys

from tests.clients import need_library
from tests.examples.model import ScriptedModel
from tests.harness import ROOT, eventually


def test_the_loop_wakes_for_a_reminder_and_for_the_operators_answer(new_site, tmp_path):
    need_library("openai")
    site = new_site().start()
    ann = site.agent("assistant", per_user=True).as_user("ann é")
    key = site.new_key(profile="assistant")["Authorization"].split()[1]

    def ask(results):
        task = json.loads(results[0])["task"]
        question = {"action": "send", "subject": task["task"], "body": "May I?"}
        return [
            ("creator_inbox", question),
            ("task_inbox", {"action": "ack", "task_id": task["id"]}),
        ]

    with ScriptedModel(
        lambda results: [("task_inbox", {"action": "next"})],
        ask,
        lambda results: "Asked.",
        lambda results: [("creator_inbox", {"action": "replies"})],
        lambda results: json.loads(results[0])["replies"][0]["body"],
    ) as model:
        env, printed = (
            {**model.env, "TOOLCRIB_URL": site.url, "TOOLCRIB_KEY": key},
            tmp_path / "out",
        )
        command = [sys.executable, ROOT / "examples/always_on.py"]
        with (
            printed.open("w") as output,
            subprocess.Popen(command, env=env, cwd=tmp_path, stdout=output) as loop,
        ):
            try:
                ann.ok("task_inbox.add", task="Water the beans", in_seconds=1)
                (message,) = eventually(lambda: site.get("/operator/inbox")["items"], 120)
                site.http.post(f"/operator/inbox/{message['id']}/reply", json={"body": "Do."})
                eventually(lambda: printed.read_text() == "Asked.\nDo.\n")
            finally:
                loop.kill()
    assert (message["subject"], message["user"]) == ("Water the beans", "ann é")
    assert ann.ok("task_inbox.list")["tasks"][0]["status"] == "acknowledged"
