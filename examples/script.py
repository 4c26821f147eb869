"""Run a job of many calls in one turn, and leave a watch that wakes no model for nothing.

First add `run_script` to `allowed_tools` in profiles/assistant.yaml. A model can then write such
scripts by itself.
"""

import os

import httpx

URL = os.environ.get("TOOLCRIB_URL", "http://127.0.0.1:8000")
crib = httpx.Client(
    base_url=f"{URL}/profiles/assistant/tools",
    headers={"Authorization": f"Bearer {os.environ['TOOLCRIB_KEY']}"},
    timeout=600,
)

JOB = """
for plant in ("beans", "leeks", "peas"):
    task_inbox(action="add", task=f"Water the {plant}")
[task["task"] for task in task_inbox(action="list", status="pending")["tasks"]]
"""
WATCH = """
[note["text"] for note in memory(action="search", query="frost")["memories"]]
"""

print(crib.post("/run_script", json={"code": JOB}).raise_for_status().json()["result"])
watch = {"action": "add", "task": "News of frost.", "script": WATCH, "repeat": "0 * * * *"}
print(crib.post("/task_inbox", json=watch).raise_for_status().json()["result"]["status"])
